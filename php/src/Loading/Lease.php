<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Seawall\Load;
use Seawall\Refused;
use Seawall\Unavailable;
use Seawall\Wire\Connection;
use Seawall\Wire\Words;

/** @internal The right to load one key. Only the first call that ends it has any effect. */
final class Lease
{
    private bool $hasEnded = false;

    /** @param string|false $oldValue What is served meanwhile, if this is a refresh. */
    public function __construct(
        public readonly string $key,
        public readonly string $token,
        public readonly string|false $oldValue,
        private readonly Connection $connection,
    ) {
        RequestEnd::watch();
    }

    /** @param ?string $bytes Null for absence. */
    public function fill(?string $bytes, Load $load, int|float $stale): void
    {
        $tags = Words::tags($load->tagsOf($this->key));
        if ($bytes === null) {
            $this->end('SW.ABSENT', $tags);
        } elseif (strlen($bytes) > Words::MAX_VALUE) {
            error_log('Seawall: a value of ' . strlen($bytes) . ' bytes is too large to cache');
            $this->storeNothing();
        } else {
            $window = $stale > 0 ? ['STALE', Words::milliseconds($stale)] : [];
            $this->end('SW.FILL', [$bytes, ...Words::ttl($load->ttl()), ...$window, ...$tags]);
        }
    }

    /** The loader has a newer answer than the old value, so that goes too. */
    public function storeNothing(): void
    {
        if ($this->oldValue !== false) {
            $this->tell(fn (): mixed => $this->connection->send(['SW.DELLOADED', Words::key($this->key)]));
        }
        $this->release();
    }

    public function release(): void
    {
        $this->end('SW.RELEASE', []);
    }

    /** Reports the origin's failure, and gives what to serve: bytes, false for absence, or null for nothing. */
    public function fail(): string|false|null
    {
        return $this->end('SW.FAIL', ['ORIGIN']) ?? ($this->oldValue === false ? null : $this->oldValue);
    }

    /** @param list<string> $arguments */
    private function end(string $name, array $arguments): mixed
    {
        if ($this->hasEnded) {
            return null;
        }
        $this->hasEnded = true;
        $command = [$name, Words::key($this->key), $this->token, ...$arguments];
        return $this->tell(fn (): mixed => $this->connection->endLease($command));
    }

    /** The caller has its value or its exception by now, and trouble with the cache must not replace either. */
    private function tell(\Closure $send): mixed
    {
        try {
            return $send();
        } catch (Refused $error) {
            error_log("Seawall: a value was not cached. {$error->getMessage()}");
            return null;
        } catch (Unavailable) {
            return null;
        }
    }
}
