<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Seawall\Wire\Servers;

/**
 * @internal Frees a request's leases even when its shutdown functions don't run.
 *
 * A fatal error skips destructors, and an `exit` or an error in one shutdown function skips the rest. But PHP always
 * closes the streams that a request left open. So this class is a stream, which is opened and never used.
 */
final class RequestEnd
{
    /** @var ?resource Set by PHP on every stream wrapper. */
    public $context;

    /** @var resource|false|null */
    private static $stream = null;

    public static function watch(): void
    {
        if (self::$stream === null) {
            stream_wrapper_register('seawall-request', self::class);
            self::$stream = fopen('seawall-request://', 'r');
        }
    }

    // phpcs:disable PSR1.Methods.CamelCapsMethodName -- PHP chooses these names.

    public function stream_open(): bool
    {
        return true;
    }

    public function stream_close(): void
    {
        foreach (Servers::connections() as $connection) {
            $connection->quitIfInUse();
        }
    }
}
