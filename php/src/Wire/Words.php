<?php

declare(strict_types=1);

namespace Seawall\Wire;

/** @internal Spells the arguments of commands, within the server's limits. */
final class Words
{
    public const MAX_VALUE = 16 << 20;
    private const MAX_KEY = 4096;
    /** The server takes 10,000 arguments, and a command's options need a few. */
    private const MAX_KEYS = 9_990;
    private const FIVE_YEARS = 5 * 365 * 86_400;

    /** A key goes by its digest if it is too long, or if `SW.MLEASE` would take it for an option. */
    public static function key(string $key): string
    {
        return strlen($key) <= self::MAX_KEY && $key !== 'WITHIN' ? $key : self::digest($key);
    }

    /** A tag must also be UTF-8. */
    public static function tag(string $tag): string
    {
        return strlen($tag) <= self::MAX_KEY && preg_match('//u', $tag) === 1 ? $tag : self::digest($tag);
    }

    /**
     * The distinct keys, in groups that each fit in a command.
     *
     * @param iterable<string|int> $keys PHP turns a key such as '42' into an integer once it has indexed an array.
     * @return list<non-empty-list<string>>
     */
    public static function batches(iterable $keys): array
    {
        $keys = is_array($keys) ? $keys : iterator_to_array($keys, false);
        return array_chunk(array_unique(array_map(strval(...), $keys)), self::MAX_KEYS);
    }

    /** @return list<string> */
    public static function ttl(int|float|null $seconds): array
    {
        return $seconds === null ? [] : ['PX', self::milliseconds($seconds)];
    }

    public static function milliseconds(int|float $seconds): string
    {
        return (string) (int) ceil(min($seconds, self::FIVE_YEARS) * 1000);
    }

    /**
     * @param list<string> $tags
     * @return list<string>
     */
    public static function tags(array $tags): array
    {
        return $tags === [] ? [] : ['TAGS', ...array_map(self::tag(...), $tags)];
    }

    private static function digest(string $name): string
    {
        return 'sha256/' . hash('sha256', $name);
    }
}
