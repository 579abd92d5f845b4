<?php

declare(strict_types=1);

namespace Seawall;

use Closure;
use Seawall\Host\Folder;
use Seawall\Loading\ActiveLoads;
use Seawall\Loading\Call;
use Seawall\Loading\DirectLoads;
use Seawall\Loading\Misses;
use Seawall\Loading\Refreshes;
use Seawall\Wire\Codec;
use Seawall\Wire\NoServer;
use Seawall\Wire\Servers;
use Seawall\Wire\Unreadable;
use Seawall\Wire\Words;
use Throwable;

/** Reads through Seawall's servers, which let one caller in the fleet load a missing key. Times are in seconds. */
final class Client
{
    public const DEFAULT_SERVER = 'tcp://127.0.0.1:6479';

    private readonly Folder $folder;
    private readonly Servers $servers;
    private readonly Codec $codec;
    private ?Misses $misses = null;
    private ?Refreshes $refreshes = null;
    private ?Values $values = null;

    /**
     * Nothing connects until the first call.
     *
     * @param string|list<string> $servers URLs in order of preference, as a list or with commas between them.
     * @param float $timeout How long a server may be silent before the next is tried.
     * @param int $directLoads With no server left, the most loaders that this host runs at once.
     * @param ?string $directory Where this host's workers keep a few empty files, to share what they know.
     * @param ?list<class-string> $allowedClasses The only classes that are unserialized. Null allows all.
     * @param ?Refresh $refresh By default `AtOnce` on the command line, and otherwise `AfterResponse`.
     * @param ?Closure(Throwable): void $report Takes what a refresh throws after the response. By default it is logged.
     */
    public function __construct(
        #[\SensitiveParameter] string|array $servers = self::DEFAULT_SERVER,
        float $timeout = 0.75,
        private readonly int $directLoads = 4,
        ?string $directory = null,
        ?array $allowedClasses = null,
        private readonly ?Refresh $refresh = null,
        private readonly ?Closure $report = null,
    ) {
        if (!($timeout > 0) || $directLoads < 1) {
            throw new \InvalidArgumentException('timeout and directLoads must be more than 0');
        }
        $this->folder = new Folder($directory);
        $this->servers = new Servers($servers, $timeout, $this->folder);
        $this->codec = new Codec($allowedClasses);
    }

    /**
     * Gives the key's value, from the cache or else from the loader. Null means that there is none, and is cached too.
     *
     * @template T
     * @param int|float|null $ttl Null leaves it to the server's route.
     * @param callable(Load): T $loader
     * @param int|float $stale For this long past its TTL, the value is served while one caller refreshes it.
     * @return T
     * @throws Unavailable
     */
    public function remember(string $key, int|float|null $ttl, callable $loader, int|float $stale = 0): mixed
    {
        try {
            $offer = $this->servers->lease(['SW.LEASE', Words::key($key), ...ActiveLoads::within()]);
            // Most calls are hits, and those load none of the classes that a miss needs.
            [$bytes, $token] = $offer[0];
            if ($token === false && ($value = $this->codec->decode($bytes)) !== Unreadable::Value) {
                return $value;
            }
        } catch (NoServer) {
            $offer = null;
        }
        $call = new Call($ttl, $stale, static fn (array $keys, Load $load): array => [$key => $loader($load)]);
        return $this->misses()->resolve($call, [$key], $offer)[$key];
    }

    /**
     * Gives each key's value, in the keys' order, with one call of the loader for all that are missing.
     *
     * @template T
     * @param iterable<string> $keys
     * @param callable(list<string>, Load): iterable<string, T> $loader Gives values by key. A key left out is absent.
     * @return array<string, ?T>
     * @throws Unavailable
     */
    public function rememberMany(iterable $keys, int|float|null $ttl, callable $loader, int|float $stale = 0): array
    {
        $call = new Call($ttl, $stale, $loader(...));
        $values = [];
        foreach (Words::batches($keys) as $batch) {
            $values += $this->misses()->read($call, $batch);
        }
        return $values;
    }

    /**
     * Call it after the write has committed. It also defeats any load of these keys that is under way.
     *
     * @throws Unavailable
     */
    public function invalidate(string ...$keys): void
    {
        $this->sendInBatches('DEL', array_map(Words::key(...), $keys));
    }

    /**
     * Invalidates every value that depends on one of the tags.
     *
     * @throws Unavailable
     */
    public function invalidateTags(string ...$tags): void
    {
        $this->sendInBatches('SW.DELTAG', array_map(Words::tag(...), $tags));
    }

    /**
     * As `invalidate`, but a value that was set through `values()` stays.
     *
     * @throws Unavailable
     */
    public function invalidateLoaded(string ...$keys): void
    {
        $this->sendInBatches('SW.DELLOADED', array_map(Words::key(...), $keys));
    }

    /** Values that the application sets rather than loads: counters, locks and sessions. */
    public function values(): Values
    {
        return $this->values ??= new Values($this->servers, $this->codec);
    }

    /** Runs the refreshes that are waiting. A long-running worker calls this after each response. */
    public function runRefreshes(): void
    {
        $this->refreshes?->run();
    }

    /** @param array<string> $names */
    private function sendInBatches(string $command, array $names): void
    {
        foreach (Words::batches($names) as $batch) {
            $this->servers->send([$command, ...$batch]);
        }
    }

    private function misses(): Misses
    {
        if ($this->misses === null) {
            $refresh = $this->refresh ?? (PHP_SAPI === 'cli' ? Refresh::AtOnce : Refresh::AfterResponse);
            $this->refreshes = $refresh === Refresh::AfterResponse ? new Refreshes($this->report) : null;
            $directLoads = new DirectLoads($this->folder, $this->servers->name(), $this->directLoads);
            $this->misses = new Misses($this->servers, $this->codec, $directLoads, $this->refreshes);
        }
        return $this->misses;
    }
}
