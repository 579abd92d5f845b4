<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use RuntimeException;

final class Wait
{
    /** @param callable(): bool $condition */
    public static function until(string $what, callable $condition): void
    {
        for ($deadline = time() + 30; clearstatcache() || !$condition(); usleep(5_000)) {
            time() < $deadline || throw new RuntimeException("Gave up waiting until $what");
        }
    }
}
