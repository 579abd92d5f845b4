<?php

declare(strict_types=1);

namespace Seawall\Wire;

use Redis;
use RedisException;
use Seawall\Refused;
use Seawall\Unavailable;

/**
 * @internal One socket to one server. Once closed it stays so, and the server frees the leases that were taken on it.
 *
 * Each method that sends throws `NoServer` if the server doesn't answer, and `Unavailable` or `Refused` for its errors.
 */
final class Connection
{
    /** What the server sends while a reply is late. None of our commands has this as its reply. */
    private const HEARTBEAT = [];
    private const UNSENT = 'the command could not be sent';

    /** A command-line process has no next request, and its forks must not find its sockets in phpredis's pool. */
    private static bool $persists = PHP_SAPI !== 'cli';

    private ?Redis $redis;
    private readonly int|false $process;
    private readonly string $heartbeatMs;
    private bool $hasGreeted = false;
    private bool $awaitsReply = false;
    private int $leases = 0;

    /** @param float $greetingTimeout Stands in for `$timeout` until the server has first answered. */
    public function __construct(
        private readonly Address $address,
        private readonly float $timeout,
        float $greetingTimeout,
    ) {
        $this->process = getmypid();
        $this->heartbeatMs = Words::milliseconds($timeout / 3);
        $this->redis = $redis = new Redis();
        // phpredis would spend a round trip on checking a persistent connection. `greet` does that without one.
        $check = ini_set('redis.pconnect.echo_check_liveness', '0');
        try {
            $connect = self::$persists ? $redis->pconnect(...) : $redis->connect(...);
            @$connect($address->host, $address->port, $greetingTimeout, null, 0, 0, $address->context)
                || throw new RedisException('could not connect');
            $redis->setOption(Redis::OPT_READ_TIMEOUT, $greetingTimeout);
            // A connection that phpredis opened again by itself would have had no greeting.
            $redis->setOption(Redis::OPT_MAX_RETRIES, 0);
        } catch (RedisException $error) {
            throw new NoServer("$address->name: {$error->getMessage()}");
        } finally {
            ini_set('redis.pconnect.echo_check_liveness', (string) $check);
        }
    }

    /** The connections that this request opens from now on end with it. */
    public static function stopPersisting(): void
    {
        self::$persists = false;
    }

    /**
     * @param non-empty-list<string> $command
     * @return mixed The reply, with false for nil.
     */
    public function send(array $command): mixed
    {
        if (!$this->isOpen()) {
            throw new NoServer("{$this->address->name}: the connection has closed");
        }
        $redis = $this->redis;
        $this->awaitsReply = true;
        try {
            // A read may wait seconds for another caller's load. Heartbeats tell that from a frozen server.
            $words = ['SW.HEARTBEAT', $this->heartbeatMs, ...$command];
            $redis->clearLastError();
            $reply = match (true) {
                !$this->hasGreeted => $this->greet($redis, $words),
                // This is every hit. Its reply is never nil, so it can do without what `exchange` costs.
                $command[0] === 'SW.LEASE' => self::neverNil($redis, @$redis->rawCommand(...$words)),
                default => self::exchange($redis->pipeline(), $words)[0],
            };
            while ($reply === self::HEARTBEAT) {
                // phpredis reads only after it has written, so it writes a command that has no reply of its own.
                $reply = self::exchange($redis->pipeline(), ['SW.CONTINUE'])[0];
            }
            // phpredis throws for most errors, but gives false for one whose code is ERR.
            if ($reply === false && $redis->getLastError() !== null) {
                throw new RedisException($redis->getLastError());
            }
        } catch (RedisException $error) {
            // In a pipeline, the first of phpredis's exceptions is the cause of the rest.
            while ($error->getPrevious() !== null) {
                $error = $error->getPrevious();
            }
            throw $this->explain($error->getMessage());
        }
        $this->awaitsReply = false;
        return $reply;
    }

    /**
     * Sends `SW.LEASE` or `SW.MLEASE`. Each token that it gives must be passed to `endLease`.
     *
     * @param non-empty-list<string> $command
     * @return list<array{string|false, string|false, self}> For each key: its value, its token, and this connection.
     */
    public function lease(array $command): array
    {
        // Counted before it is sent, in case the request dies just as a token arrives.
        $this->leases++;
        try {
            $reply = $this->send($command);
            $offers = [];
            foreach ($command[0] === 'SW.LEASE' ? [$reply] : $reply as [$bytes, $token]) {
                $this->leases += (int) ($token !== false);
                $offers[] = [$bytes, $token, $this];
            }
            return $offers;
        } finally {
            $this->leases--;
        }
    }

    /** @param non-empty-list<string> $command */
    public function endLease(array $command): mixed
    {
        try {
            return $this->send($command);
        } catch (Refused $error) {
            $this->send(['SW.RELEASE', $command[1], $command[2]]);
            throw $error;
        } finally {
            $this->leases--;
        }
    }

    /** @phpstan-assert-if-true !null $this->redis */
    public function isOpen(): bool
    {
        // A forked child that used its parent's socket would read the parent's replies.
        if ($this->awaitsReply || (!self::$persists && $this->process !== getmypid())) {
            $this->close();
        }
        return $this->redis !== null;
    }

    /** For the end of a request, which a persistent connection outlives. */
    public function closeIfInUse(): void
    {
        if ($this->awaitsReply || $this->leases > 0) {
            $this->close();
        }
    }

    /** The same for after the shutdown functions, when PHP no longer lets a socket be closed. The server closes it. */
    public function quitIfInUse(): void
    {
        try {
            if ($this->awaitsReply || $this->leases > 0) {
                @$this->redis?->rawCommand('QUIT');
            }
        } catch (RedisException) {
            // The server has gone, and its leases with it.
        }
    }

    private function close(): void
    {
        [$redis, $this->redis] = [$this->redis, null];
        try {
            $redis?->close();
        } catch (RedisException) {
            // It had closed already.
        }
    }

    /**
     * Sends the first command, and in the same round trip has the server echo a unique word. Without that word:
     *
     * 1. A request sends a command on a persistent connection, and dies before it has read the reply.
     * 2. The worker's next request is given that connection, and sends a command of its own.
     * 3. It reads the first request's reply, which may be another user's data.
     *
     * @param non-empty-list<string> $command
     */
    private function greet(Redis $redis, array $command): mixed
    {
        $word = (string) hrtime(true);
        $redis->pipeline();
        if ($this->address->password !== null) {
            $redis->auth($this->address->password);
        }
        $redis->echo($word);
        [$echo, $reply] = array_slice(self::exchange($redis, $command), -2) + [null, null];
        if ($echo !== $word) {
            throw new RedisException($redis->getLastError() ?? 'the replies are out of step');
        }
        $redis->setOption(Redis::OPT_READ_TIMEOUT, $this->timeout);
        $this->hasGreeted = true;
        return $reply;
    }

    /**
     * Ends an open pipeline with this command. Outside a pipeline, phpredis gives the same false for nil and for a
     * command that it couldn't write.
     *
     * @param non-empty-list<string> $command
     * @return non-empty-list<mixed>
     */
    private static function exchange(Redis $redis, array $command): array
    {
        $redis->rawCommand(...$command);
        return @$redis->exec() ?: throw new RedisException(self::UNSENT);
    }

    /** @return array<mixed> */
    private static function neverNil(Redis $redis, mixed $reply): array
    {
        return is_array($reply) ? $reply : throw new RedisException($redis->getLastError() ?? self::UNSENT);
    }

    /** Tells the server's own errors from a failure to reach it, and closes the connection unless it is in step. */
    private function explain(string $message): Unavailable|Refused
    {
        $isReply = preg_match('/^(ERR|INVALID|NOAUTH|NOROUTE|UNAVAILABLE|UNSUPPORTED|WRONGPASS) /', $message, $code);
        $isLeaving = preg_match('/^UNAVAILABLE (max number of clients|the server is stopping)/', $message);
        if ($isReply && !$isLeaving && $this->hasGreeted) {
            $this->awaitsReply = false;
        } elseif (preg_match('/^(read error on connection|Connection lost|Connection closed)/', $message)) {
            // phpredis has closed it. Asked to close it again, it would first connect, and wait a second time.
            $this->redis = null;
        } else {
            $this->close();
        }
        return match (true) {
            !$isReply || $isLeaving => new NoServer("{$this->address->name}: $message"),
            $code[1] === 'UNAVAILABLE' => new Unavailable($message),
            default => new Refused($message),
        };
    }
}
