<?php

declare(strict_types=1);

namespace Seawall;

/** What a loader is given, to say more about the value that it returns. */
final class Load
{
    /** @var list<string> */
    private array $tags = [];
    /** @var array<string, list<string>> */
    private array $tagsByKey = [];
    private bool $isStorable = true;
    private bool $inherits = true;

    /** @internal */
    public function __construct(private int|float|null $ttl)
    {
    }

    /** Ties the value to tags, for `invalidateTags`. They may be named before or after the data is read. */
    public function dependsOn(string ...$tags): void
    {
        array_push($this->tags, ...array_values($tags));
    }

    /** The same for one key of a `rememberMany`. */
    public function dependsOnFor(string $key, string ...$tags): void
    {
        $this->tagsByKey[$key] = [...$this->tagsByKey[$key] ?? [], ...array_values($tags)];
    }

    /** The value won't depend on the tags of the cached values that the loader reads from now on. */
    public function dontInherit(): void
    {
        $this->inherits = false;
    }

    /** Replaces the call's TTL. */
    public function expiresAfter(int|float|null $seconds): void
    {
        $this->ttl = $seconds;
    }

    /** The caller gets the value, and nobody else does. */
    public function dontStore(): void
    {
        $this->isStorable = false;
    }

    /** @internal */
    public function isStorable(): bool
    {
        return $this->isStorable && ($this->ttl === null || $this->ttl > 0);
    }

    /** @internal */
    public function inherits(): bool
    {
        return $this->inherits;
    }

    /** @internal */
    public function ttl(): int|float|null
    {
        return $this->ttl;
    }

    /**
     * @internal
     * @return list<string>
     */
    public function tagsOf(string $key): array
    {
        return array_values(array_unique([...$this->tags, ...$this->tagsByKey[$key] ?? []]));
    }
}
