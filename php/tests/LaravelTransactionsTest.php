<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use Seawall\Client;
use Seawall\Load;
use Seawall\Tests\Support\LaravelTestCase;
use Seawall\Tests\Support\Postgres;
use Seawall\Tests\Support\Server;

final class LaravelTransactionsTest extends LaravelTestCase
{
    protected function setUp(): void
    {
        parent::setUp();
        config(['database.default' => 'pgsql', 'database.connections.pgsql' => [
            'driver' => 'pgsql',
            'host' => '127.0.0.1',
            'port' => Postgres::shared()->port,
            'database' => 'postgres',
            'username' => 'app',
        ]]);
        DB::statement('CREATE TEMPORARY TABLE notes (id int)');
    }

    public function testALoadIsStoredUntilItsTransactionWrites(): void
    {
        DB::beginTransaction();
        Cache::remember('before', 60, fn () => 1);
        Cache::remember('during', 60, fn () => DB::select('INSERT INTO notes VALUES (1) RETURNING id'));
        $leased = Cache::remember('after', 60, fn () => Server::shared()->explain("{$this->prefix}after")['loading']);
        self::assertSame([0, 1], [$leased, Cache::remember('before', 60, self::noLoad(...))]);
        DB::rollBack();

        self::assertSame([1, null, null], array_values(Cache::many(['before', 'during', 'after'])));
    }

    public function testALoadFromASnapshotIsNotStored(): void
    {
        DB::transaction(function (): void {
            DB::statement('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
            self::assertSame(1, Cache::remember('postgres', 60, fn () => 1));
        });
        DB::connection('sqlite')->transaction(fn () => Cache::remember('sqlite', 60, fn () => 1));

        self::assertSame(['postgres' => null, 'sqlite' => null], Cache::many(['postgres', 'sqlite']));
    }

    public function testAForgetActsAtOnceAndAgainAtTheCommit(): void
    {
        Cache::put('key', 'old', 60);
        DB::transaction(function () use (&$seenAfterCommit): void {
            Cache::forget('key');
            self::assertNull(Cache::get('key'));
            Cache::invalidateTags("{$this->prefix}tag");
            $this->loadInAnotherWorker('key');
            $this->loadInAnotherWorker('tagged', "{$this->prefix}tag");
            DB::afterCommit(function () use (&$seenAfterCommit): void {
                $seenAfterCommit = Cache::many(['key', 'tagged']);
            });
        });
        self::assertSame(['key' => null, 'tagged' => null], $seenAfterCommit);
    }

    public function testAForgetIsRepeatedAtTheOutermostCommitOfEachConnection(): void
    {
        DB::connection('sqlite')->beginTransaction();
        DB::beginTransaction();
        DB::beginTransaction();
        Cache::forget('key');
        DB::rollBack();
        foreach (['pgsql', 'sqlite'] as $connection) {
            $this->loadInAnotherWorker('key');
            DB::connection($connection)->commit();
            self::assertNull(Cache::get('key'), $connection);
        }
    }

    public function testTheCommitSparesAValueThatWasSetSince(): void
    {
        DB::transaction(function (): void {
            Cache::forget('key');
            Cache::put('key', 'new', 60);
        });
        self::assertSame('new', Cache::get('key'));
    }

    private function loadInAnotherWorker(string $key, string ...$tags): void
    {
        $loader = fn (Load $load) => $load->dependsOn(...$tags) ?? 'old';
        (new Client(Server::shared()->url))->remember("$this->prefix$key", 60, $loader);
        self::assertSame('old', Cache::get($key));
    }
}
