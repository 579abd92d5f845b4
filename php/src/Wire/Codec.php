<?php

declare(strict_types=1);

namespace Seawall\Wire;

use Throwable;
use UnexpectedValueException;

/** @internal Turns values into bytes and back. An integer is decimal text, so that the server can add to it. */
final class Codec
{
    /** @var array{allowed_classes?: list<class-string>} */
    private readonly array $options;

    /** @param ?list<class-string> $allowedClasses */
    public function __construct(?array $allowedClasses)
    {
        $this->options = $allowedClasses === null ? [] : ['allowed_classes' => $allowedClasses];
    }

    public function encode(mixed $value): string
    {
        return is_int($value) ? (string) $value : serialize($value);
    }

    /** Gives null for false, which is phpredis's nil, and `Unreadable::Value` for bytes that don't unserialize. */
    public function decode(string|false $bytes): mixed
    {
        if ($bytes === false) {
            return null;
        }
        if (($bytes[1] ?? '') !== ':' && $bytes === (string) (int) $bytes) {
            return (int) $bytes;
        }
        // Without a callback, an object whose class has gone would be returned as a `__PHP_Incomplete_Class`.
        $mayHoldObject = str_contains($bytes, 'O:') || str_contains($bytes, 'C:');
        $callback = $mayHoldObject ? ini_set('unserialize_callback_func', self::class . '::refuseClass') : false;
        try {
            $value = @unserialize($bytes, $this->options);
            return $value === false && $bytes !== 'b:0;' ? Unreadable::Value : $value;
        } catch (Throwable) {
            return Unreadable::Value;
        } finally {
            if ($callback !== false) {
                ini_set('unserialize_callback_func', $callback);
            }
        }
    }

    public static function refuseClass(string $class): never
    {
        throw new UnexpectedValueException("there is no class $class");
    }
}
