<?php

declare(strict_types=1);

namespace Seawall\Symfony;

use Closure;
use Symfony\Component\Cache\CacheItem;

/**
 * @internal Converts between Symfony's items and what is cached: an entry of the value and its metadata.
 *
 * An adapter must use `CacheItem`, which has no constructor. So this reaches into it, as Symfony's adapters do.
 */
final class Items
{
    /** @param ?array{mixed, array<string, mixed>} $entry Null for a miss. */
    public static function create(string $key, ?array $entry): CacheItem
    {
        return Closure::bind(static function () use ($key, $entry): CacheItem {
            $item = new CacheItem();
            [$item->key, $item->isHit, $item->isTaggable] = [$key, $entry !== null, true];
            [$item->value, $item->metadata] = $entry ?? [null, []];
            return $item;
        }, null, CacheItem::class)();
    }

    /** @return array{mixed, array<string, mixed>} */
    public static function entry(CacheItem $item): array
    {
        return Closure::bind(static function () use ($item): array {
            // Symfony's wrappers use an expiry of 0 for "never".
            $expiry = $item->expiry === 0 ? INF : $item->expiry;
            $metadata = $expiry === null ? [] : [CacheItem::METADATA_EXPIRY => $expiry];
            return [$item->value, $metadata + $item->newMetadata];
        }, null, CacheItem::class)();
    }
}
