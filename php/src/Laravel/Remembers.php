<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use BackedEnum;
use Closure;
use Illuminate\Cache\Events\CacheHit;
use Illuminate\Cache\Events\CacheMissed;
use Illuminate\Cache\Events\KeyWritten;
use Illuminate\Cache\Events\RetrievingKey;
use Illuminate\Cache\Events\WritingKey;
use Seawall\Load;
use Seawall\Loading\ActiveLoads;
use UnitEnum;

/**
 * @internal Replaces a repository's "get, and else put" with a protected load.
 *
 * @property Store $store
 */
trait Remembers
{
    public function remember(mixed $key, mixed $ttl, Closure $callback): mixed
    {
        return $this->read($key, $ttl, 0, $callback)[0];
    }

    /** @return array{mixed, bool} The value, and whether it was cached. */
    public function rememberWithWarmth(mixed $key, mixed $ttl, Closure $callback): array
    {
        return $this->read($key, $ttl, 0, $callback);
    }

    public function rememberForever(mixed $key, Closure $callback): mixed
    {
        return $this->read($key, null, 0, $callback)[0];
    }

    /**
     * The last two parameters are Laravel's, and are not needed: the lease is the lock, and a refresh always runs.
     *
     * @param array{mixed, mixed} $ttl How long the value is fresh, and how long it is served in all.
     */
    public function flexible(
        mixed $key,
        mixed $ttl,
        mixed $callback,
        mixed $lock = null,
        mixed $alwaysDefer = false,
    ): mixed {
        [$fresh, $total] = [$this->getSeconds($ttl[0]), $this->getSeconds($ttl[1])];
        $fresh = min($total, max($fresh, 0.001));
        return $this->read($key, $fresh, $total - $fresh, static fn (): mixed => value($callback))[0];
    }

    /** @return array{mixed, bool} */
    private function read(mixed $key, mixed $ttl, int|float $stale, Closure $callback): array
    {
        $key = (string) ($key instanceof UnitEnum ? ($key instanceof BackedEnum ? $key->value : $key->name) : $key);
        $store = $this->store;
        $wholeKey = $store->key($key);
        $this->announce(RetrievingKey::class, $key);

        $isLoaded = false;
        $loader = function (Load $load) use ($key, $ttl, $callback, $store, &$isLoaded): mixed {
            $isLoaded = true;
            $this->announce(CacheMissed::class, $key);
            $value = $callback();
            $ttl = $ttl instanceof Closure ? $ttl($value) : $ttl;
            $seconds = $ttl === null || is_float($ttl) ? $ttl : $this->getSeconds($ttl);
            $load->expiresAfter($seconds ?? INF);
            $load->dependsOn(...$store->dependencies());
            if (!$store->transactions->allowLoad()) {
                ActiveLoads::dontStoreAny();
            } elseif ($value === null) {
                $load->dontStore();
            } elseif ($load->isStorable()) {
                $this->announce(WritingKey::class, $key, $value, $seconds === null ? null : (int) $seconds);
                $this->announce(KeyWritten::class, $key, $value, $seconds === null ? null : (int) $seconds);
            }
            return $value;
        };

        // In a transaction a hit is still a hit, and the database is asked about the transaction only on a miss.
        $isInTransaction = $store->transactions->areOpen();
        $value = $isInTransaction ? $store->get($key) : null;
        $mayLease = $value === null && (!$isInTransaction || $store->transactions->allowLoad());
        // A callback may remember its own key, and would wait for itself.
        if ($mayLease && !ActiveLoads::has($wholeKey)) {
            $value = $store->client->remember($wholeKey, null, $loader, $stale);
        }
        if ($isLoaded) {
            return [$value, false];
        }
        if ($value === null) {
            $this->announce(CacheMissed::class, $key);
            ActiveLoads::innermost()?->dependsOn(...$store->dependencies());
            return [$callback(), false];
        }
        if ($value instanceof \__PHP_Incomplete_Class && method_exists($this, 'handleIncompleteClass')) {
            $value = $this->handleIncompleteClass($key, $value);
        }
        $this->announce(CacheHit::class, $key, $value);
        return [$value, true];
    }

    /** Laravel 11 added some of these events, and put the store's name ahead of every event's arguments. */
    private function announce(string $event, mixed ...$arguments): void
    {
        static $namesStore = null;
        $namesStore ??= property_exists(CacheHit::class, 'storeName');
        if ($namesStore) {
            $this->event(new $event($this->config['store'] ?? null, ...$arguments));
        } elseif ($event !== RetrievingKey::class && $event !== WritingKey::class) {
            $this->event(new $event(...$arguments));
        }
    }
}
