<?php

declare(strict_types=1);

namespace Seawall\Tests\Drills;

/** What a drill's visitors and its database saw. */
final class Outcome
{
    /** @param array<string, int> $answers How many reads gave each product name, or `failed`. */
    public function __construct(
        public readonly array $answers,
        public readonly int $queries,
        public readonly int $mostAtOnce,
        public readonly float $seconds,
    ) {
    }
}
