<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Illuminate\Cache\Console\ClearCommand;
use Illuminate\Cache\Events\CacheEvent;
use Illuminate\Cache\RateLimiter;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\Event;
use Seawall\Tests\Support\LaravelTestCase;
use Seawall\Tests\Support\Process;
use Seawall\Tests\Support\Server;
use Seawall\Unavailable;
use Symfony\Component\Console\Input\ArrayInput;
use Symfony\Component\Console\Output\NullOutput;

final class LaravelTest extends LaravelTestCase
{
    public function testRememberLoadsOnceAndTakesEveryFormOfTtl(): void
    {
        $ttls = [60, '60', 60.5, new \DateInterval('PT1M'), new \DateTime('+1 minute'), fn (bool $value): int => 60];
        foreach ($ttls as $key => $ttl) {
            self::assertFalse(Cache::remember($key, $ttl, fn () => false));
            self::assertFalse(Cache::remember($key, $ttl, self::noLoad(...)));
            self::assertEqualsWithDelta(50_000, Server::shared()->explain("$this->prefix$key")['life_ms'], 11_000);
        }
        self::assertSame('a', Cache::rememberForever('forever', fn () => 'a'));
        self::assertSame('a', Cache::sear('forever', self::noLoad(...)));
        self::assertGreaterThan(1e11, Server::shared()->explain("{$this->prefix}forever")['life_ms']);
    }

    public function testRememberDoesNotCacheNullOrATtlThatHasPassed(): void
    {
        self::assertNull(Cache::remember('key', 60, fn () => null));
        self::assertSame(1, Cache::remember('key', -1, fn () => 1));
        Cache::put('key', null, 60);
        self::assertSame(2, Cache::remember('key', 60, fn () => 2));
        self::assertSame(2, Cache::get('key'));
    }

    public function testACallbackMayRememberItsOwnKey(): void
    {
        self::assertSame(2, Cache::remember('key', 60, fn () => 1 + Cache::remember('key', 60, fn () => 1)));
    }

    public function testAPutOrAForgetOrAFlushDuringALoadWins(): void
    {
        Cache::remember('put', 60, fn () => Cache::put('put', 'new', 60) ? 'old' : '');
        self::assertSame('new', Cache::get('put'));
        Cache::remember('forgotten', 60, fn () => [Cache::forget('forgotten')]);
        self::assertNull(Cache::get('forgotten'));
        Cache::tags('a')->remember('tagged', 60, fn () => Cache::tags('a')->flush());
        self::assertNull(Cache::tags('a')->get('tagged'));
        Cache::remember('flushed', 60, fn () => Cache::flush());
        self::assertNull(Cache::get('flushed'));
    }

    public function testFlexibleServesTheStaleValueUntilTheApplicationTerminates(): void
    {
        foreach (['new', null] as $new) {
            self::assertSame('old', Cache::flexible("key$new", [0, 60], fn () => 'old'));
            Server::shared()->waitUntil("{$this->prefix}key$new", 'stale');
            self::assertSame('old', Cache::flexible("key$new", [30, 60], fn () => $new));
            $this->app->terminate();
            self::assertSame($new ?? 'loaded', Cache::flexible("key$new", [30, 60], fn () => 'loaded'));
        }
    }

    public function testPlainOperations(): void
    {
        self::assertTrue(Cache::putMany(['a' => '007', 5 => 5, 'c' => false], 60));
        self::assertSame(['c' => false, 'none' => null, 5 => 5, 'a' => '007'], Cache::many(['c', 'none', '5', 'a']));
        self::assertSame([false, true], [Cache::add('a', 1, 60), Cache::add('b', 1, 60)]);
        self::assertSame([3, 2, -1], [Cache::increment('b', 2), Cache::decrement('b'), Cache::decrement('new')]);
        self::assertLessThanOrEqual(60_000, Server::shared()->explain("{$this->prefix}b")['life_ms']);
        self::assertFalse(Cache::increment('c'));
        self::assertSame([true, false], [Cache::touch('b', 600), Cache::touch('none', 600)]);
        self::assertGreaterThan(60_000, Server::shared()->explain("{$this->prefix}b")['life_ms']);
        self::assertSame(['007', null], [Cache::pull('a'), Cache::get('a')]);
        self::assertSame([true, null], [Cache::forget('b'), Cache::get('b')]);
    }

    public function testIncrementTakesARememberedNumberAndANumberInAString(): void
    {
        Cache::remember('remembered', 60, fn () => 5);
        Cache::put('string', '5', 60);
        self::assertSame('5', Cache::get('string'));
        foreach (['remembered', 'string'] as $key) {
            self::assertSame([6, 6], [Cache::increment($key), Cache::get($key)], $key);
            self::assertLessThanOrEqual(60_000, Server::shared()->explain("$this->prefix$key")['life_ms']);
        }
        Cache::flush();
        self::assertSame(['remembered' => null, 'string' => null], Cache::many(['remembered', 'string']));
    }

    public function testTags(): void
    {
        Cache::tags(['people', 'artists'])->put('john', 1, 60);
        Cache::tags('people', 'authors')->remember('anne', 60, fn () => 2);
        Cache::tags(['authors'])->increment('count');
        Cache::remember('page', 60, fn () => Cache::tags(['people', 'authors'])->get('anne'));
        self::assertSame([null, 2], [Cache::get('john'), Cache::get('page')]);

        Cache::tags('authors')->flush();
        self::assertSame(['john' => 1], Cache::tags(['people', 'artists'])->many(['john']));
        self::assertNull(Cache::tags(['people', 'authors'])->get('anne'));
        self::assertNull(Cache::tags(['authors'])->get('count'));
        self::assertNull(Cache::get('page'), 'It was built on a tagged value');

        Cache::tags('*')->flush();
        self::assertTrue(Cache::tags(['people', 'artists'])->has('john'));
        Cache::tags(['other', 'people'])->flush();
        self::assertFalse(Cache::tags(['people', 'artists'])->has('john'));
    }

    public function testAValueCanDependOnARow(): void
    {
        Cache::remember('page', 60, fn () => Cache::dependsOn("{$this->prefix}42") ?? 'old');
        self::assertSame('old', Cache::get('page'));
        Cache::invalidateTags("{$this->prefix}42");
        self::assertNull(Cache::get('page'));
    }

    public function testALockHasOneOwner(): void
    {
        [$mine, $theirs] = [Cache::lock('job', 60), Cache::lock('job', 60)];
        self::assertSame([true, false, false], [$mine->get(), $theirs->get(), $theirs->release()]);
        self::assertSame([true, false], [$mine->refresh(600), $theirs->refresh(600)]);
        self::assertTrue(Cache::restoreLock('job', $mine->owner())->release());
        self::assertTrue($theirs->get());
        $mine->forceRelease();

        self::assertTrue(Cache::lock('job', 1)->get());
        self::assertSame('after it expired', $mine->block(30, fn () => 'after it expired'));
    }

    public function testCountersLocksAndTheRateLimiterHoldAcrossWorkers(): void
    {
        // Laravel's limiter can itself lose hits that race with a key's very first.
        $limiter = $this->app->make(RateLimiter::class);
        $limiter->hit('ip');
        $other = Server::onSocket(Server::shared()->store);
        $workers = array_map(fn (int $worker): Process => new Process(
            [PHP_BINARY, __DIR__ . '/scripts/laravel-counts.php', $this->app->basePath(), $this->prefix],
            ['SEAWALL_URL' => $worker % 2 === 0 ? Server::shared()->url : $other->url],
        ), range(1, 6));
        $winners = implode(array_map(fn (Process $worker): string => $worker->finish(), $workers));

        self::assertSame('won', $winners);
        self::assertSame(['counted' => 120, 'locked' => 120], Cache::many(['counted', 'locked']));
        self::assertSame([true, false], [$limiter->tooManyAttempts('ip', 121), $limiter->tooManyAttempts('ip', 122)]);
    }

    /**
     * @testWith [{"driver": "seawall"}]
     *           [{"driver": "redis", "store": "seawall"}]
     * @param array<string, string> $session
     */
    public function testCacheClearSparesSessionsLocksAndOtherApplications(array $session): void
    {
        config(['session' => $session + ['lifetime' => 120, 'cookie' => 'session']]);
        config(['cache.stores.other' => ['prefix' => "{$this->prefix}other:"] + config('cache.stores.seawall')]);
        $session = $this->app->make('session')->driver();
        $session->put('user', 7);
        $session->save();
        Cache::lock('job', 60)->get();
        Cache::store('other')->put('put', 1, 60);
        Cache::put('put', 1, 60);
        Cache::increment('counted');
        Cache::rememberForever('loaded', fn () => 1);
        Cache::tags('a')->forever('tagged', 1);

        $command = new ClearCommand($this->app->make('cache'), $this->app->make('files'));
        $command->setLaravel($this->app);
        $command->run(new ArrayInput([]), new NullOutput());

        self::assertSame([], array_filter(Cache::many(['put', 'counted', 'loaded'])));
        self::assertNull(Cache::tags('a')->get('tagged'));
        self::assertSame([1, false], [Cache::store('other')->get('put'), Cache::lock('job', 60)->get()]);
        $session->flush();
        $session->start();
        self::assertSame(7, $session->get('user'));
        $id = $session->getId();
        $session->invalidate();
        self::assertSame('', $session->getHandler()->read($id));
    }

    public function testRememberFiresLaravelsEvents(): void
    {
        $events = [];
        Event::listen('Illuminate\Cache\Events\*', function (string $name, array $payload) use (&$events): void {
            $event = $payload[0];
            if ($event instanceof CacheEvent && !str_contains($name, 'ingKey')) {
                $events[] = [class_basename($name), $event->key, $event->tags];
            }
        });
        Cache::tags('a')->remember('key', 60, fn () => 1);
        Cache::tags('a')->remember('key', 60, fn () => 1);
        $expected = [['CacheMissed', 'key', ['a']], ['KeyWritten', 'key', ['a']], ['CacheHit', 'key', ['a']]];
        self::assertSame($expected, $events);
    }

    public function testClassesThatTheConfigForbidsAreNotUnserialized(): void
    {
        config(['cache.serializable_classes' => false]);
        Cache::remember('key', 60, fn () => new \ArrayObject());
        self::assertInstanceOf(\__PHP_Incomplete_Class::class, Cache::remember('key', 60, self::noLoad(...)));
    }

    public function testWithNoServerReadsMissAndWritesThrow(): void
    {
        config(['cache.stores.seawall.url' => '127.0.0.1:' . Process::freePort()]);
        config(['session' => ['driver' => 'seawall', 'lifetime' => 120, 'cookie' => 'session']]);

        self::assertSame(1, Cache::remember('key', 60, fn () => 1));
        self::assertSame([null, ['key' => null]], [Cache::get('key'), Cache::many(['key'])]);
        $writes = [
            fn () => Cache::forget('key'),
            fn () => Cache::put('key', 1),
            fn () => Cache::tags('a')->flush(),
            fn () => Cache::lock('job')->get(),
            fn () => $this->app->make('session')->driver()->start(),
        ];
        foreach ($writes as $write) {
            self::assertInstanceOf(Unavailable::class, self::thrownBy($write));
        }
    }
}
