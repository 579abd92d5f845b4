<?php

declare(strict_types=1);

namespace Seawall\Wire;

use Closure;
use Seawall\Host\Folder;
use Seawall\Host\Outage;
use Seawall\Unavailable;

/** @internal Sends each command to the first server that answers, and throws `NoServer` if none does. */
final class Servers
{
    /** A server that was down gets this share of the time-out, to show that it is back. */
    private const PROBE_SHARE = 0.25;

    /** @var array<string, Connection> Shared by all clients, so that a nested read goes to its parent's server. */
    private static array $connections = [];

    /** @var list<Address> */
    private array $addresses;

    /** @param string|list<string> $urls */
    public function __construct(
        #[\SensitiveParameter] string|array $urls,
        private readonly float $timeout,
        private readonly Folder $folder,
    ) {
        $addresses = [];
        foreach (is_string($urls) ? explode(',', trim($urls, ", \t\r\n")) : $urls as $url) {
            $addresses[] = new Address($url);
        }
        $this->addresses = $addresses ?: throw new \InvalidArgumentException('The list of Seawall servers is empty');
    }

    /** The same for every order of the same servers. */
    public function name(): string
    {
        $names = array_column($this->addresses, 'name');
        sort($names);
        return implode(',', $names);
    }

    /**
     * For a read or an invalidation, which may safely be sent twice.
     *
     * @param non-empty-list<string> $command
     */
    public function send(array $command): mixed
    {
        $send = static fn (Connection $connection): mixed => $connection->send($command);
        $isRead = in_array($command[0], ['GET', 'MGET', 'SW.GET'], true);
        return $isRead ? $this->onFirstUp($send) : $this->onAny($send);
    }

    /**
     * For a write. It goes only to a server that has just answered, since one that was sent can't be taken back:
     * a frozen server would still run it when it thaws.
     *
     * @param non-empty-list<string> $command
     */
    public function sendOnce(array $command): mixed
    {
        $connection = $this->onAny(static function (Connection $connection): Connection {
            $connection->send(['PING']);
            return $connection;
        });
        try {
            return $connection->send($command);
        } catch (NoServer $error) {
            throw new Unavailable("$command[0] may or may not have run: {$error->getMessage()}");
        }
    }

    /**
     * @param non-empty-list<string> $command
     * @return list<array{string|false, string|false, Connection}>
     */
    public function lease(array $command): array
    {
        return $this->onFirstUp(static fn (Connection $connection): array => $connection->lease($command));
    }

    /** @return array<string, mixed> */
    public function explain(string $key): array
    {
        return array_column(array_chunk($this->send(['SW.EXPLAIN', Words::key($key)]), 2), 1, 0);
    }

    /**
     * For loaders that run in a shutdown function. If one runs out of memory there, PHP 8.2 runs no more code that
     * could free its lease. So they get connections that close with the request.
     */
    public static function leavePersistentConnections(): void
    {
        self::$connections = [];
        Connection::stopPersisting();
    }

    /** @return array<Connection> Those of all this request's clients. */
    public static function connections(): array
    {
        return self::$connections;
    }

    /**
     * Runs the action on the first server that answers.
     *
     * @template T
     * @param Closure(Connection): T $action
     * @param list<Address> $skipped Gets the servers that weren't tried, because they were silent a moment ago.
     * @return T
     */
    private function onFirstUp(Closure $action, array &$skipped = []): mixed
    {
        $causes = [];
        foreach ($this->addresses as $index => $address) {
            try {
                $connection = self::$connections[$address->id] ?? null;
                $connection = $connection?->isOpen() ? $connection : null;
                if ($connection !== null || $this->outage($address)->allowsAttempt()) {
                    $result = $this->on($address, $connection, $action);
                    if ($index > 0) {
                        // The rest of the request stays here, so that it reads its own writes.
                        array_unshift($this->addresses, ...array_splice($this->addresses, $index, 1));
                    }
                    return $result;
                }
                $skipped[] = $address;
                $causes[] = "$address->name: silent a moment ago";
            } catch (NoServer $error) {
                $causes[] = $error->getMessage();
            }
        }
        throw new NoServer('No Seawall server answered. ' . implode('; ', $causes));
    }

    /**
     * A write has no way round the servers, so before it fails it also tries those that were skipped.
     *
     * @template T
     * @param Closure(Connection): T $action
     * @return T
     */
    private function onAny(Closure $action): mixed
    {
        $skipped = [];
        try {
            return $this->onFirstUp($action, $skipped);
        } catch (NoServer $error) {
            foreach ($skipped as $address) {
                try {
                    return $this->on($address, null, $action);
                } catch (NoServer) {
                    continue;
                }
            }
            throw $error;
        }
    }

    /**
     * @template T
     * @param Closure(Connection): T $action
     * @return T
     */
    private function on(Address $address, ?Connection $connection, Closure $action): mixed
    {
        $start = hrtime(true);
        for ($attempt = 1;; $attempt++, $connection = null) {
            try {
                return $action($connection ?? $this->connect($address));
            } catch (NoServer $error) {
                $wasSilent = (hrtime(true) - $start) / 1e9 > $this->timeout * self::PROBE_SHARE * 0.9;
                if ($wasSilent) {
                    $this->outage($address)->noteSilence($error->getMessage());
                    throw $error;
                }
                // A quick failure may be only an old connection's, as after a restart, so a new one is tried.
                if ($attempt === 2) {
                    $this->outage($address)->noteRefusal($error->getMessage());
                    throw $error;
                }
            }
        }
    }

    private function connect(Address $address): Connection
    {
        if (self::$connections === []) {
            // This frees the leases of a loader that never returned, and leaves no reply for the next request.
            register_shutdown_function(static function (): void {
                foreach (self::$connections as $connection) {
                    $connection->closeIfInUse();
                }
            });
        }
        $outage = $this->outage($address);
        if (!$outage->isUnderWay()) {
            return self::$connections[$address->id] = new Connection($address, $this->timeout, $this->timeout);
        }
        $connection = new Connection($address, $this->timeout, $this->timeout * self::PROBE_SHARE);
        $connection->send(['PING']);
        $outage->end();
        return self::$connections[$address->id] = $connection;
    }

    private function outage(Address $address): Outage
    {
        return new Outage($this->folder, $address->name);
    }
}
