<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use Redis;

/** A `seawall serve`. SEAWALL_BINARY names the program, which is otherwise this checkout's debug build. */
final class Server
{
    public Process $process;

    /** @param list<string> $arguments */
    private function __construct(
        public readonly RedisServer $store,
        public readonly string $url,
        private readonly array $arguments,
    ) {
        $this->start();
    }

    /** One that lasts for all the tests, which keep apart by their keys. */
    public static function shared(): self
    {
        static $server;
        return $server ??= self::onPort(new RedisServer());
    }

    public static function onPort(RedisServer $store): self
    {
        $address = '127.0.0.1:' . Process::freePort();
        return new self($store, "tcp://$address", ['--store', $store->url, '--listen', $address]);
    }

    public static function onSocket(RedisServer $store): self
    {
        $path = Scratch::folder() . '/seawall.sock';
        return new self($store, "unix://$path", ['--store', $store->url, '--listen', "unix:$path"]);
    }

    /** @param string $toml The config, without its addresses. */
    public static function withConfig(string $toml): self
    {
        [$store, $address] = [new RedisServer(), '127.0.0.1:' . Process::freePort()];
        $file = Scratch::folder() . '/seawall.toml';
        file_put_contents($file, "store = '$store->url'\nlisten = '$address'\nhttp = '127.0.0.1:0'\n$toml");
        return new self($store, "tcp://$address", [$file]);
    }

    public function start(): void
    {
        $program = getenv('SEAWALL_BINARY') ?: dirname(__DIR__, 3) . '/target/debug/seawall';
        $this->process = new Process([$program, 'serve', ...$this->arguments]);
        $this->process->waitUntilListening($this->url);
    }

    /** @return array<string, mixed> */
    public function explain(string $key): array
    {
        return array_column(array_chunk($this->connect()->rawCommand('SW.EXPLAIN', $key), 2), 1, 0);
    }

    public function waitUntil(string $key, string $state): void
    {
        Wait::until("$key is $state", fn (): bool => $this->explain($key)['state'] === $state);
    }

    public function connect(): Redis
    {
        $redis = new Redis();
        $port = parse_url($this->url, PHP_URL_PORT);
        $port ? $redis->connect('127.0.0.1', $port) : $redis->connect(substr($this->url, strlen('unix://')));
        return $redis;
    }
}
