<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Cache\TagSet as BaseTagSet;

/** Laravel's own class keeps a version of each tag in the cache. Here the server does that. */
final class TagSet extends BaseTagSet
{
    public function resetTag(mixed $name): string
    {
        $this->flushTag($name);
        return $this->tagId($name);
    }

    public function flushTag(mixed $name): void
    {
        $this->store->tags([$name])->getStore()->flush();
    }

    public function tagId(mixed $name): string
    {
        return (string) $name;
    }
}
