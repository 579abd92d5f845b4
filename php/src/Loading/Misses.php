<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Seawall\Load;
use Seawall\Unavailable;
use Seawall\Wire\Codec;
use Seawall\Wire\Connection;
use Seawall\Wire\NoServer;
use Seawall\Wire\Servers;
use Seawall\Wire\Unreadable;
use Seawall\Wire\Words;
use Throwable;

/**
 * @internal Everything that follows when a read isn't a plain hit.
 *
 * The server makes an offer for each key: a value, a token that says "you load", both for a refresh, or neither
 * for absence.
 *
 * @psalm-type Offers = list<array{string|false, string|false, Connection}>
 */
final class Misses
{
    /** @param ?Refreshes $refreshes Null if nothing is put off until after the response. */
    public function __construct(
        private readonly Servers $servers,
        private readonly Codec $codec,
        private readonly DirectLoads $directLoads,
        private readonly ?Refreshes $refreshes,
    ) {
    }

    /**
     * @param non-empty-list<string> $keys
     * @return array<string, mixed>
     */
    public function read(Call $call, array $keys): array
    {
        return $this->resolve($call, $keys, $this->ask($keys, ActiveLoads::within()));
    }

    /**
     * @param non-empty-list<string> $keys
     * @param ?Offers $offers Null if no server answered.
     * @return array<string, mixed>
     */
    public function resolve(Call $call, array $keys, ?array $offers): array
    {
        [$values, $leases] = $this->open($keys, $offers);
        try {
            if ($offers !== null && ($unreadable = self::unserved($values, $leases)) !== []) {
                // Asking for more leases while holding some could deadlock, so the whole read starts again.
                self::release($leases);
                $this->discard($unreadable, array_combine($keys, array_column($offers, 0)));
                [$values, $leases] = $this->open($keys, $this->ask($keys, ActiveLoads::within()));
            }
            $leases = $this->putOffRefreshes($call, $values, $leases);
            return array_replace($values, $this->load($call, $leases, self::unserved($values, $leases)));
        } finally {
            self::release($leases);
        }
    }

    /**
     * @param non-empty-list<string> $keys
     * @param list<string> $options
     * @return ?Offers
     */
    private function ask(array $keys, array $options): ?array
    {
        try {
            $name = count($keys) === 1 ? 'SW.LEASE' : 'SW.MLEASE';
            return $this->servers->lease([$name, ...array_map(Words::key(...), $keys), ...$options]);
        } catch (NoServer) {
            return null;
        }
    }

    /**
     * Gives each key's value, which is `Unreadable::Value` if there is none to serve, and the leases that were won.
     *
     * @param non-empty-list<string> $keys
     * @param ?Offers $offers
     * @return array{array<string, mixed>, array<string, Lease>}
     */
    private function open(array $keys, ?array $offers): array
    {
        [$values, $leases] = [array_fill_keys($keys, Unreadable::Value), []];
        foreach ($offers ?? [] as $index => [$bytes, $token, $connection]) {
            $key = $keys[$index];
            if ($token !== false) {
                $leases[$key] = new Lease($key, $token, $bytes, $connection);
            }
            if ($token === false || $bytes !== false) {
                $values[$key] = $this->codec->decode($bytes);
            }
        }
        return [$values, $leases];
    }

    /**
     * Removes values that no longer unserialize, so that they are loaded like any miss.
     *
     * @param list<string> $keys
     * @param array<string, string|false> $bytes
     */
    private function discard(array $keys, array $bytes): void
    {
        try {
            foreach ($keys as $key) {
                // Only these bytes go. A plain DEL would defeat the load of a worker that got here first.
                $this->servers->send(['SW.DELIF', Words::key($key), (string) $bytes[$key]]);
            }
        } catch (Unavailable) {
            // They stay unreadable, and are loaded without a lease.
        }
    }

    /**
     * Leaves stale values to be refreshed after the response, and gives the leases that remain.
     *
     * Their leases are given back and asked for again then, since each holds a place in the fleet's budget.
     *
     * @param array<string, mixed> $values
     * @param array<string, Lease> $leases
     * @return array<string, Lease>
     */
    private function putOffRefreshes(Call $call, array $values, array $leases): array
    {
        // An outer value that was built on a stale one would keep it for a whole TTL.
        if ($this->refreshes === null || ActiveLoads::innermost() !== null) {
            return $leases;
        }
        $stale = array_filter(
            $leases,
            fn (Lease $lease): bool => $values[$lease->key] !== Unreadable::Value && $this->mayRunLate($call, $lease),
        );
        if ($stale !== []) {
            self::release($stale);
            [$keys, $token] = [array_column($stale, 'key'), reset($stale)->token];
            $this->refreshes->add(serialize($keys), fn () => $this->refresh($call, $keys, $token));
        }
        return array_diff_key($leases, $stale);
    }

    /**
     * The server also has busy keys refreshed before they expire. Unless the caller or the route asked for stale
     * values, the loader doesn't expect to run late, when the request may have switched to another user or tenant.
     */
    private function mayRunLate(Call $call, Lease $lease): bool
    {
        try {
            return $call->stale > 0 || $this->servers->explain($lease->key)['state'] === 'stale';
        } catch (Unavailable) {
            return false;
        }
    }

    /** @param non-empty-list<string> $keys */
    private function refresh(Call $call, array $keys, string $endedToken): void
    {
        // For a moment the server may answer from its memory, and offer no lease. WITHIN makes it ask the store.
        [, $leases] = $this->open($keys, $this->ask($keys, ['WITHIN', $endedToken]));
        try {
            $this->load($call, $leases, []);
        } finally {
            self::release($leases);
        }
    }

    /**
     * Calls the loader once, for the keys that are leased and for those that are loaded without a lease.
     *
     * @param array<string, Lease> $leases
     * @param list<string> $unleased
     * @return array<string, mixed>
     */
    private function load(Call $call, array $leases, array $unleased): array
    {
        $load = new Load($call->ttl);
        if ($unleased !== []) {
            // The server can't pass these keys' dependencies on.
            ActiveLoads::dontStoreAny();
        }
        if ($leases === []) {
            $run = static fn (): array => ActiveLoads::run($call, $unleased, $load, null);
            return $unleased === [] ? [] : $this->directLoads->run($run);
        }
        $keys = [...array_column($leases, 'key'), ...$unleased];
        try {
            $values = ActiveLoads::run($call, $keys, $load, reset($leases)->token);
        } catch (Throwable $error) {
            $fallback = OriginFailures::include($error) ? $this->fail($leases) : [];
            return count($fallback) === count($keys) ? $fallback : throw $error;
        }
        foreach ($leases as $key => $lease) {
            if ($load->isStorable()) {
                $lease->fill($values[$key] === null ? null : $this->codec->encode($values[$key]), $load, $call->stale);
            } else {
                // Only a fill tells the server of its tags, so the outer load is told here.
                ActiveLoads::innermost()?->dependsOn(...$load->tagsOf($lease->key));
                $lease->storeNothing();
            }
        }
        return $values;
    }

    /**
     * Reports the origin's failure, and gives the stale values that there are.
     *
     * @param array<string, Lease> $leases
     * @return array<string, mixed>
     */
    private function fail(array $leases): array
    {
        $values = [];
        foreach ($leases as $key => $lease) {
            $bytes = $lease->fail();
            if ($bytes !== null && ($value = $this->codec->decode($bytes)) !== Unreadable::Value) {
                $values[$key] = $value;
            }
        }
        return $values;
    }

    /**
     * The keys that have neither a value nor a lease.
     *
     * @param array<string, mixed> $values
     * @param array<string, Lease> $leases
     * @return list<string>
     */
    private static function unserved(array $values, array $leases): array
    {
        return array_map(strval(...), array_keys(array_diff_key($values, $leases), Unreadable::Value, true));
    }

    /** @param array<string, Lease> $leases */
    private static function release(array $leases): void
    {
        foreach ($leases as $lease) {
            $lease->release();
        }
    }
}
