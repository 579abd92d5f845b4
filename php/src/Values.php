<?php

declare(strict_types=1);

namespace Seawall;

use Seawall\Loading\ActiveLoads;
use Seawall\Wire\Codec;
use Seawall\Wire\Servers;
use Seawall\Wire\Unreadable;
use Seawall\Wire\Words;

/**
 * Values that the application sets. They behave as on Redis: atomic, with an exact TTL, or five years without one.
 *
 * Every method throws `Unavailable` when no server answers.
 */
final class Values
{
    /** @internal */
    public function __construct(private readonly Servers $servers, private readonly Codec $codec)
    {
    }

    /** Gives a value that was set or loaded, or null. It never loads. */
    public function get(string $key): mixed
    {
        $within = ActiveLoads::within();
        return $this->decode($this->servers->send([$within === [] ? 'GET' : 'SW.GET', Words::key($key), ...$within]));
    }

    /**
     * @param iterable<string> $keys
     * @return array<string, mixed>
     */
    public function getMany(iterable $keys): array
    {
        $values = [];
        foreach (Words::batches($keys) as $batch) {
            // MGET can't name the load that it is nested in.
            $values += array_combine($batch, ActiveLoads::within() === []
                ? array_map($this->decode(...), $this->servers->send(['MGET', ...array_map(Words::key(...), $batch)]))
                : array_map($this->get(...), $batch));
        }
        return $values;
    }

    /**
     * Gives false for a value that is too large. The old value goes even then.
     *
     * @param list<string> $tags At most 64.
     */
    public function set(string $key, mixed $value, int|float|null $ttl = null, array $tags = []): bool
    {
        $bytes = $this->codec->encode($value);
        if (strlen($bytes) > Words::MAX_VALUE || ($ttl !== null && $ttl <= 0)) {
            $this->delete($key);
            return strlen($bytes) <= Words::MAX_VALUE;
        }
        $command = ['SET', Words::key($key), $bytes, ...Words::ttl($ttl), ...Words::tags($tags)];
        try {
            return $this->servers->sendOnce($command);
        } catch (Refused $error) {
            // Symfony's pool only logs this, and the value that was to be replaced must not live on.
            $this->delete($key);
            throw $error;
        }
    }

    /**
     * Sets the value only if the key has none. Of many callers, one gets true.
     *
     * @param list<string> $tags
     */
    public function add(string $key, mixed $value, int|float|null $ttl = null, array $tags = []): bool
    {
        $bytes = $this->codec->encode($value);
        return strlen($bytes) <= Words::MAX_VALUE && ($ttl === null || $ttl > 0) && $this->servers->sendOnce(
            ['SET', Words::key($key), $bytes, 'NX', ...Words::ttl($ttl), ...Words::tags($tags)],
        );
    }

    /**
     * Adds to an integer, or to 0 if the key has no value, and gives the sum.
     *
     * @throws Refused if the value isn't an integer.
     */
    public function increment(string $key, int $by = 1): int
    {
        return $this->servers->sendOnce(['INCRBY', Words::key($key), (string) $by]);
    }

    /** The seconds that a value has left, or null if there is none. It is INF for one without a TTL. */
    public function ttl(string $key): ?float
    {
        $life = $this->servers->send(['PTTL', Words::key($key)]);
        return match ($life) {
            -2 => null,
            -1 => INF,
            default => $life / 1000,
        };
    }

    /** Gives a value a new TTL, and tells whether there was one. */
    public function touch(string $key, int|float|null $ttl): bool
    {
        return $this->servers->sendOnce(['PEXPIRE', Words::key($key), Words::milliseconds($ttl ?? INF)]) === 1;
    }

    public function delete(string $key): void
    {
        $this->servers->send(['DEL', Words::key($key)]);
    }

    /** Deletes a set value if it is this one, as the release of a lock needs. */
    public function deleteIf(string $key, mixed $value): bool
    {
        return $this->servers->sendOnce(['SW.DELIF', Words::key($key), $this->codec->encode($value)]) === 1;
    }

    private function decode(string|false $bytes): mixed
    {
        $value = $this->codec->decode($bytes);
        return $value === Unreadable::Value ? null : $value;
    }
}
