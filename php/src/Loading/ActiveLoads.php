<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Seawall\Load;

/** @internal The loaders that this process is inside, outermost first. */
final class ActiveLoads
{
    /** @var array<int, array{load: Load, keys: list<string>, token: ?string}> */
    private static array $loads = [];

    /**
     * @param list<string> $keys
     * @param ?string $token One of the load's leases, if it has any.
     * @return array<string, mixed>
     */
    public static function run(Call $call, array $keys, Load $load, ?string $token): array
    {
        self::$loads[spl_object_id($load)] = ['load' => $load, 'keys' => $keys, 'token' => $token];
        try {
            return $call->load($keys, $load);
        } finally {
            unset(self::$loads[spl_object_id($load)]);
        }
    }

    /**
     * The option that tells the server which load a read is nested in.
     *
     * @return list<string>
     */
    public static function within(): array
    {
        $within = [];
        foreach (self::$loads as ['token' => $token, 'load' => $load]) {
            if ($token !== null) {
                $within = $load->inherits() ? ['WITHIN', $token] : ['WITHIN', $token, 'NOINHERIT'];
            }
        }
        return $within;
    }

    public static function innermost(): ?Load
    {
        return self::$loads === [] ? null : end(self::$loads)['load'];
    }

    public static function has(string $key): bool
    {
        foreach (self::$loads as ['keys' => $keys]) {
            if (in_array($key, $keys, true)) {
                return true;
            }
        }
        return false;
    }

    /** For what a loader has read that the server can't account for. Every value that is built on it is affected. */
    public static function dontStoreAny(): void
    {
        foreach (self::$loads as ['load' => $load]) {
            $load->dontStore();
        }
    }

    /** A loader that called `exit` or died never returned, so it is still listed. */
    public static function forgetAll(): void
    {
        self::$loads = [];
    }
}
