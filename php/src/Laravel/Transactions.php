<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Container\Container;
use Illuminate\Database\Connection;
use Illuminate\Database\Events\TransactionCommitted;
use Illuminate\Database\Events\TransactionRolledBack;
use Seawall\Client;

/** @internal Keeps what a database transaction sees out of the cache, and repeats its invalidations at its commit. */
final class Transactions
{
    /** @var array<string, string> */
    private array $keys = [];
    /** @var array<string, string> */
    private array $tags = [];
    private bool $isListening = false;

    public function __construct(private readonly Client $client)
    {
    }

    public function areOpen(): bool
    {
        return self::open() !== [];
    }

    /** False in a transaction that has written, or that reads from a snapshot: others must not see what it sees. */
    public function allowLoad(): bool
    {
        foreach (self::open() as $connection) {
            if (!self::seesOnlyLatestCommits($connection)) {
                return false;
            }
        }
        return true;
    }

    /**
     * The invalidation that is sent at once isn't enough:
     *
     * 1. A transaction changes a row, and forgets its key.
     * 2. Another worker misses, reads the old row, and caches it.
     * 3. The transaction commits.
     */
    public function invalidateAtCommit(string $key): void
    {
        if ($this->awaitCommit()) {
            $this->keys[$key] = $key;
        }
    }

    public function invalidateTagsAtCommit(string ...$tags): void
    {
        if ($this->awaitCommit()) {
            $this->tags += array_combine($tags, $tags);
        }
    }

    /** Tells whether there is a commit to wait for. */
    private function awaitCommit(): bool
    {
        $open = self::open();
        if ($open === []) {
            return false;
        }
        $app = Container::getInstance();
        // The event comes after the application's own `afterCommit` callbacks, and not at all if one of them throws.
        if ($this->keys === [] && $this->tags === [] && $app->bound('db.transactions')) {
            $open[0]->afterCommit($this->repeat(...));
        }
        // The callback is dropped with a savepoint that is rolled back, and knows of only one connection.
        if (!$this->isListening) {
            $this->isListening = true;
            $app->make('events')->listen(TransactionCommitted::class, function (TransactionCommitted $event): void {
                if ($event->connection->transactionLevel() === 0) {
                    $this->repeat();
                }
            });
            $app->make('events')->listen(TransactionRolledBack::class, $this->forgetUnlessOpen(...));
        }
        return true;
    }

    private function repeat(): void
    {
        $this->client->invalidateLoaded(...array_values($this->keys));
        $this->client->invalidateTags(...array_values($this->tags));
        $this->forgetUnlessOpen();
    }

    private function forgetUnlessOpen(): void
    {
        if (!$this->areOpen()) {
            $this->keys = $this->tags = [];
        }
    }

    /** @return list<Connection> */
    private static function open(): array
    {
        $app = Container::getInstance();
        $open = [];
        foreach ($app->resolved('db') ? $app->make('db')->getConnections() : [] as $connection) {
            if ($connection->transactionLevel() > 0) {
                $open[] = $connection;
            }
        }
        return $open;
    }

    private static function seesOnlyLatestCommits(Connection $connection): bool
    {
        if ($connection->getDriverName() === 'pgsql') {
            // PostgreSQL gives a transaction an id at its first write.
            return (bool) $connection->getPdo()->query(
                "SELECT current_setting('transaction_isolation') LIKE 'read %' AND txid_current_if_assigned() IS NULL",
            )->fetchColumn();
        }
        // The others don't tell an ordinary user. By default MySQL and SQLite read from a snapshot.
        return strtoupper((string) $connection->getConfig('isolation_level')) === 'READ COMMITTED'
            && !$connection->hasModifiedRecords();
    }
}
