<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Contracts\Cache\LockProvider;
use Illuminate\Contracts\Cache\Store as StoreContract;
use Seawall\Client;
use Seawall\Loading\ActiveLoads;
use Seawall\Refused;
use Seawall\Unavailable;

/**
 * Laravel's cache operations on Seawall's set values.
 *
 * Each entry depends on a tag for the whole application, so `flush` is one invalidation. Sessions and locks have
 * no such tag, and stay. Parameters are `mixed` because the contract's have no types.
 */
final class Store implements StoreContract, LockProvider
{
    private const FOREVER = INF;

    /** @var list<string> The names that were given to `tags`. */
    private array $tagNames = [];
    private string $keyPrefix;
    private bool $holdsSessions = false;

    public function __construct(
        public readonly Client $client,
        private string $prefix,
        public readonly Transactions $transactions,
    ) {
        $this->keyPrefix = $prefix;
    }

    public function get(mixed $key): mixed
    {
        try {
            return $this->client->values()->get($this->key($key));
        } catch (Unavailable $error) {
            // An unread session would be replaced by an empty one.
            return $this->holdsSessions ? throw $error : null;
        }
    }

    /**
     * @param array<mixed> $keys
     * @return array<mixed>
     */
    public function many(array $keys): array
    {
        try {
            $found = $this->client->values()->getMany(array_map($this->key(...), $keys));
        } catch (Unavailable) {
            $found = [];
        }
        return array_combine($keys, array_map(fn (mixed $key): mixed => $found[$this->key($key)] ?? null, $keys));
    }

    public function put(mixed $key, mixed $value, mixed $seconds): bool
    {
        if ($value === null) {
            // Laravel reads a stored null as a miss.
            return $this->forget($key);
        }
        return $this->client->values()->set($this->key($key), $value, max(1, (float) $seconds), $this->dependencies());
    }

    /** @param array<mixed> $values */
    public function putMany(array $values, mixed $seconds): bool
    {
        $succeeded = $values !== [];
        foreach ($values as $key => $value) {
            $succeeded = $this->put($key, $value, $seconds) && $succeeded;
        }
        return $succeeded;
    }

    public function forever(mixed $key, mixed $value): bool
    {
        return $this->put($key, $value, self::FOREVER);
    }

    public function add(mixed $key, mixed $value, mixed $seconds): bool
    {
        return $this->client->values()->add($this->key($key), $value, max(1, (float) $seconds), $this->dependencies());
    }

    public function increment(mixed $key, mixed $value = 1): int|false
    {
        // A counter that the increment itself created would have no tags, and `flush` would miss it.
        $this->add($key, 0, self::FOREVER);
        try {
            return $this->client->values()->increment($this->key($key), (int) $value);
        } catch (Refused $error) {
            return str_contains($error->getMessage(), 'not an integer')
                ? $this->incrementString($key, (int) $value)
                : throw $error;
        }
    }

    public function decrement(mixed $key, mixed $value = 1): int|false
    {
        return $this->increment($key, -(int) $value);
    }

    public function touch(mixed $key, mixed $seconds): bool
    {
        return $this->client->values()->touch($this->key($key), max(1, (float) $seconds));
    }

    /** Like Laravel's database store, it gives true whether or not there was a value. */
    public function forget(mixed $key): bool
    {
        $this->transactions->invalidateAtCommit($this->key($key));
        $this->client->invalidate($this->key($key));
        return true;
    }

    /** Removes the entries that have one of this store's tags, or all of the application's if it has none. */
    public function flush(): bool
    {
        $this->invalidateTags(...($this->tagNames === [] ? [$this->applicationTag()] : $this->ownTags()));
        return true;
    }

    public function lock(mixed $name, mixed $seconds = 0, mixed $owner = null): Lock
    {
        return new Lock($this->client->values(), "laravel-lock:$this->prefix$name", (int) $seconds, $owner);
    }

    public function restoreLock(mixed $name, mixed $owner): Lock
    {
        return $this->lock($name, 0, $owner);
    }

    public function tags(mixed $names): TaggedCache
    {
        $store = clone $this;
        $store->tagNames = array_map(strval(...), array_values(is_array($names) ? $names : func_get_args()));
        // As with Laravel's own stores, an entry is found only through the same tags in the same order.
        $store->keyPrefix = $this->prefix . sha1(serialize($store->tagNames)) . ':';
        return new TaggedCache($store, new TagSet($store, $store->tagNames));
    }

    /** Inside a `remember` callback, ties its value to tags that all applications share, such as `products:42`. */
    public function dependsOn(string ...$tags): void
    {
        ActiveLoads::innermost()?->dependsOn(...$tags);
    }

    /** Invalidates what `dependsOn` has tied to these tags. */
    public function invalidateTags(string ...$tags): void
    {
        $this->transactions->invalidateTagsAtCommit(...$tags);
        $this->client->invalidateTags(...$tags);
    }

    public function getPrefix(): string
    {
        return $this->prefix;
    }

    public function setPrefix(mixed $prefix): void
    {
        $this->keyPrefix = ($this->holdsSessions ? 'laravel-session:' : '') . ($this->prefix = (string) $prefix);
    }

    /** Laravel calls this on the copy of a store that it keeps sessions in, to part them from the cache. */
    public function setConnection(mixed $name): void
    {
        $this->holdsSessions = true;
        $this->setPrefix($this->prefix);
    }

    /** @internal The key as the server sees it. */
    public function key(mixed $key): string
    {
        return $this->keyPrefix . $key;
    }

    /**
     * @internal The tags of every entry that this store writes.
     * @return list<string>
     */
    public function dependencies(): array
    {
        return $this->holdsSessions ? [] : [$this->applicationTag(), ...$this->ownTags()];
    }

    /** Laravel's own stores add to a number that was put as a string, such as '5'. */
    private function incrementString(mixed $key, int $by): int|false
    {
        [$values, $wholeKey] = [$this->client->values(), $this->key($key)];
        [$ttl, $old] = [$values->ttl($wholeKey), $values->get($wholeKey)];
        if (is_string($old) && $old === (string) (int) $old) {
            $isOurs = $values->deleteIf($wholeKey, $old);
            if ($isOurs && !$values->add($wholeKey, (int) $old, $ttl, $this->dependencies())) {
                // Another worker has started a new counter in the gap.
                $values->touch($wholeKey, $ttl);
                $by += (int) $old;
            }
        }
        try {
            return $values->increment($wholeKey, $by);
        } catch (Refused) {
            return false;
        }
    }

    /** The parts are escaped because `:` has a meaning in Seawall's tags, and Laravel's have none. */
    private function applicationTag(): string
    {
        return 'laravel/' . rawurlencode($this->prefix);
    }

    /** @return list<string> */
    private function ownTags(): array
    {
        $application = $this->applicationTag();
        return array_map(fn (string $name): string => "$application/" . rawurlencode($name), $this->tagNames);
    }
}
