<?php

declare(strict_types=1);

namespace Seawall\Symfony;

use Psr\Cache\CacheItemInterface;
use Psr\Log\LoggerAwareInterface;
use Psr\Log\LoggerAwareTrait;
use Seawall\Client;
use Seawall\Load;
use Seawall\Loading\ActiveLoads;
use Seawall\Unavailable;
use Symfony\Component\Cache\Adapter\TagAwareAdapterInterface;
use Symfony\Component\Cache\CacheItem;
use Symfony\Component\Cache\Exception\InvalidArgumentException;
use Symfony\Component\Cache\ResettableInterface;
use Symfony\Contracts\Cache\TagAwareCacheInterface;

/**
 * A Symfony cache pool. `get` is a protected load, and PSR-6's `save` sets a value.
 *
 * For PSR-16, wrap it in Symfony's `Psr16Cache`. Keys are `mixed` so that the methods fit every version of PSR-6.
 */
final class SeawallAdapter implements
    TagAwareAdapterInterface,
    TagAwareCacheInterface,
    LoggerAwareInterface,
    ResettableInterface
{
    use LoggerAwareTrait;

    /** Every item depends on this tag, so `clear` is one invalidation. */
    private readonly string $poolTag;
    /** @var array<string, CacheItem> */
    private array $deferred = [];

    /**
     * @param int $defaultLifetime In seconds. With 0, items don't expire.
     * @param int $stale For this many seconds past its expiry, `get` serves a value while one caller refreshes it.
     */
    public function __construct(
        private readonly Client $client,
        private readonly string $namespace = '',
        private readonly int $defaultLifetime = 0,
        private readonly int $stale = 0,
    ) {
        $this->poolTag = 'symfony/' . rawurlencode($namespace);
    }

    /**
     * @param ?float $beta `INF` loads the value again. Others change nothing, as the server times early refreshes.
     * @param ?array<mixed> $metadata
     * @throws Unavailable
     */
    public function get(string $key, callable $callback, ?float $beta = null, ?array &$metadata = null): mixed
    {
        if ($beta !== null && $beta < 0) {
            throw new InvalidArgumentException("Argument \"\$beta\" must be a positive number, $beta given.");
        }
        $id = $this->id($key);
        if ($this->deferred !== []) {
            $this->commit();
        }
        // A callback may get its own key, and would wait for itself.
        if (ActiveLoads::has($id)) {
            $save = true;
            return $callback(Items::create($key, null), $save);
        }
        if ($beta === INF) {
            $this->deleteItem($key);
        }
        $entry = $this->client->remember($id, null, function (Load $load) use ($key, $callback): array {
            [$item, $save, $start] = [Items::create($key, null), true, microtime(true)];
            $item->set($callback($item, $save));
            $entry = Items::entry($item);
            $entry[1][CacheItem::METADATA_CTIME] = (int) ceil((microtime(true) - $start) * 1000);
            $load->expiresAfter($this->lifetime($entry));
            $load->dependsOn(...$this->dependencies($entry));
            if (!$save || !$this->canSerialize($key, $entry)) {
                $load->dontStore();
            }
            return $entry;
        }, $this->stale);
        $metadata = $entry[1];
        return $entry[0];
    }

    public function getItem(mixed $key): CacheItem
    {
        $id = $this->id($key);
        return Items::create($key, $this->fetch([$id])[$id] ?? null);
    }

    /**
     * @param array<mixed> $keys
     * @return \Generator<string, CacheItem>
     */
    public function getItems(array $keys = []): iterable
    {
        $ids = array_map($this->id(...), $keys);
        $entries = $this->fetch($ids);
        // An array would turn a key such as '42' into an integer.
        return (static function () use ($keys, $ids, $entries): \Generator {
            foreach (array_unique($keys) as $index => $key) {
                yield $key => Items::create($key, $entries[$ids[$index]] ?? null);
            }
        })();
    }

    public function hasItem(mixed $key): bool
    {
        return $this->getItem($key)->isHit();
    }

    public function save(CacheItemInterface $item): bool
    {
        return $this->saveDeferred($item) && $this->commit();
    }

    public function saveDeferred(CacheItemInterface $item): bool
    {
        if ($item instanceof CacheItem) {
            $this->deferred[$this->id($item->getKey())] = clone $item;
        }
        return $item instanceof CacheItem;
    }

    /** As PSR-6 asks, a failure is logged and gives false. */
    public function commit(): bool
    {
        [$items, $this->deferred, $succeeded] = [$this->deferred, [], true];
        foreach ($items as $id => $item) {
            $entry = Items::entry($item);
            try {
                [$ttl, $tags] = [$this->lifetime($entry), $this->dependencies($entry)];
                $succeeded = $this->client->values()->set($id, $entry, $ttl, $tags) && $succeeded;
            } catch (\Exception $error) {
                $succeeded = false;
                $this->log('Failed to save key "{key}"', $error, $item->getKey());
            }
        }
        return $succeeded;
    }

    public function delete(string $key): bool
    {
        return $this->deleteItems([$key]);
    }

    public function deleteItem(mixed $key): bool
    {
        return $this->deleteItems([$key]);
    }

    /** @param array<mixed> $keys */
    public function deleteItems(array $keys): bool
    {
        $ids = array_map($this->id(...), array_values($keys));
        $this->deferred = array_diff_key($this->deferred, array_flip($ids));
        return self::invalidate(fn () => $this->client->invalidate(...$ids));
    }

    /** @param array<string> $tags */
    public function invalidateTags(array $tags): bool
    {
        $tags = array_map($this->tag(...), array_values($tags));
        $this->commit();
        return self::invalidate(fn () => $this->client->invalidateTags(...$tags));
    }

    /** Clears the whole pool whatever the prefix, as Symfony's Memcached adapter does. */
    public function clear(string $prefix = ''): bool
    {
        $this->deferred = [];
        return self::invalidate(fn () => $this->client->invalidateTags($this->poolTag));
    }

    public function reset(): void
    {
        $this->commit();
    }

    public function __destruct()
    {
        $this->commit();
    }

    /** Few callers look at the result of an invalidation, so one that failed throws. */
    private static function invalidate(\Closure $send): bool
    {
        try {
            $send();
            return true;
        } catch (Unavailable $error) {
            throw new InvalidationFailed($error->getMessage(), 0, $error);
        }
    }

    /**
     * @param array<string> $ids
     * @return array<string, ?array{mixed, array<string, mixed>}>
     */
    private function fetch(array $ids): array
    {
        $this->commit();
        try {
            return $this->client->values()->getMany($ids);
        } catch (Unavailable $error) {
            $this->log('Failed to fetch items', $error);
            return [];
        }
    }

    private function id(mixed $key): string
    {
        return "symfony:$this->namespace:" . CacheItem::validateKey($key);
    }

    private function tag(mixed $tag): string
    {
        return "$this->poolTag/" . CacheItem::validateKey($tag instanceof \Stringable ? (string) $tag : $tag);
    }

    /**
     * @param array{mixed, array<string, mixed>} $entry
     * @return list<string>
     */
    private function dependencies(array $entry): array
    {
        return [$this->poolTag, ...array_map($this->tag(...), array_values($entry[1][CacheItem::METADATA_TAGS] ?? []))];
    }

    /** @param array{mixed, array<string, mixed>} $entry */
    private function lifetime(array $entry): int|float
    {
        $expiry = $entry[1][CacheItem::METADATA_EXPIRY] ?? null;
        return $expiry === null ? ($this->defaultLifetime ?: INF) : $expiry - microtime(true);
    }

    /** Symfony's own pools return such a value, and log that they couldn't save it. */
    private function canSerialize(string $key, mixed $entry): bool
    {
        try {
            serialize($entry);
            return true;
        } catch (\Exception $error) {
            $this->log('Failed to save key "{key}"', $error, $key);
            return false;
        }
    }

    private function log(string $message, \Exception $error, ?string $key = null): void
    {
        $message = "$message: {$error->getMessage()}";
        $this->logger === null
            ? error_log('Seawall: ' . str_replace('{key}', rawurlencode((string) $key), $message))
            : $this->logger->warning($message, ['key' => $key, 'exception' => $error]);
    }
}
