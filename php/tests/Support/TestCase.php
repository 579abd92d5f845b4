<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use Throwable;

abstract class TestCase extends \PHPUnit\Framework\TestCase
{
    /** A name that no other test uses on the shared server. */
    protected static function unique(): string
    {
        return bin2hex(random_bytes(6));
    }

    protected static function noLoad(): never
    {
        self::fail('The loader ran');
    }

    protected static function thrownBy(callable $action): Throwable
    {
        try {
            $action();
        } catch (Throwable $error) {
            return $error;
        }
        self::fail('Nothing was thrown');
    }
}
