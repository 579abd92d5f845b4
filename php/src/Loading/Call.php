<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Closure;
use Seawall\Load;

/** @internal What a `remember` or a `rememberMany` was given, apart from its keys. */
final class Call
{
    /** @param Closure(list<string>, Load): iterable<string, mixed> $loader */
    public function __construct(
        public readonly int|float|null $ttl,
        public readonly int|float $stale,
        private readonly Closure $loader,
    ) {
    }

    /**
     * Runs the loader, and gives a value or null for each key.
     *
     * @param list<string> $keys
     * @return array<string, mixed>
     */
    public function load(array $keys, Load $load): array
    {
        $found = ($this->loader)($keys, $load);
        $found = is_array($found) ? $found : iterator_to_array($found);
        $values = array_fill_keys($keys, null);
        // Rows that are indexed by position or by id would otherwise make every key absent, and that would be cached.
        if ($found !== [] && array_intersect_key($found, $values) === []) {
            throw new \UnexpectedValueException('The loader must index its values by the cache keys that it was given');
        }
        return array_replace($values, array_intersect_key($found, $values));
    }
}
