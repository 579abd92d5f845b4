<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Cache\TaggedCache as BaseTaggedCache;

/** What `Cache::tags(…)` gives. Its store knows the tags, and puts them in its keys. */
final class TaggedCache extends BaseTaggedCache
{
    use Remembers;

    public function taggedItemKey(mixed $key): string
    {
        return (string) $key;
    }
}
