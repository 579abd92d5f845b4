<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

/** A Redis with its default settings, on a free port. */
final class RedisServer
{
    public readonly int $port;
    public readonly string $url;
    public readonly Process $process;

    public function __construct()
    {
        $this->port = Process::freePort();
        $this->url = "redis://127.0.0.1:$this->port";
        $program = getenv('SEAWALL_TEST_REDIS') ?: 'redis-server';
        $this->process = new Process([$program, '--bind', '127.0.0.1', '--port', "$this->port"], [], Scratch::folder());
        $this->process->waitUntilListening("tcp://127.0.0.1:$this->port");
    }
}
