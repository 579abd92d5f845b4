<?php

declare(strict_types=1);

namespace Seawall\Tests\Drills;

use Seawall\Tests\Support\Example;
use Seawall\Tests\Support\Fpm;
use Seawall\Tests\Support\RedisServer;
use Seawall\Tests\Support\Response;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\Wait;

/** A shop on two hosts of 25 workers. Each host prefers its own Seawall server, and both share one Redis. */
final class Site
{
    public const WORKERS = 50;

    public readonly RedisServer $redis;
    /** @var list<Server> */
    public readonly array $servers;
    /** @var list<Fpm> */
    public readonly array $hosts;
    public readonly Meter $meter;
    public readonly string $folder;

    /**
     * @param 'Laravel'|'Symfony' $framework
     * @param 'seawall'|'redis' $driver
     */
    public function __construct(string $framework, string $driver)
    {
        $this->redis = new RedisServer();
        $this->servers = [Server::onSocket($this->redis), Server::onSocket($this->redis)];
        $this->folder = Example::install([MeterProvider::class]);
        $this->meter = new Meter($this->folder);
        $script = $framework === 'Laravel'
            ? "$this->folder/public/index.php"
            : dirname(__DIR__) . '/scripts/symfony-shop.php';
        $urls = array_column($this->servers, 'url');
        $this->hosts = array_map(fn (array $urls): Fpm => new Fpm($script, self::WORKERS / 2, [
            'CACHE_STORE' => $driver,
            'SEAWALL_URL' => implode(',', $urls),
            'REDIS_PORT' => "{$this->redis->port}",
            'SHOP' => $this->folder,
        ]), [$urls, array_reverse($urls)]);
        foreach ($this->hosts as $host) {
            $host->send('/products/100')->status() === 200 || throw new \RuntimeException(
                $host->errors() . @file_get_contents("$this->folder/storage/logs/shop.log"),
            );
        }
    }

    /** Every worker misses one key, whose query takes half a second. */
    public function stampede(): Outcome
    {
        return $this->read(array_fill(0, self::WORKERS, 1), 500);
    }

    /** One worker reads a row, and before it caches that, another changes the row and invalidates it. */
    public function writeRace(): Outcome
    {
        $this->meter->reset();
        $this->meter->closeGate();
        $slow = $this->hosts[0]->send('/products/2');
        Wait::until('the old row has been read', fn (): bool => $this->meter->queries() === 1);
        $this->hosts[1]->send('/products/2?name=new', 'PUT')->body();
        $this->meter->openGate();
        $slow->body();
        return $this->read(array_fill(0, self::WORKERS, 2), 0);
    }

    /** 200 reads of five uncached keys from this one on, whose queries take 100 ms. */
    public function traffic(int $firstId): Outcome
    {
        return $this->read(array_map(fn (int $read): int => $firstId + $read % 5, range(0, 199)), 100);
    }

    /** @param list<int> $ids */
    private function read(array $ids, int $delayMs): Outcome
    {
        $this->meter->reset($delayMs);
        $start = hrtime(true);
        $responses = [];
        foreach ($ids as $index => $id) {
            $responses[] = $this->hosts[$index % 2]->send("/products/$id");
        }
        $names = array_map(
            fn (Response $response): string => json_decode($response->body())->name ?? 'failed',
            $responses,
        );
        $seconds = (hrtime(true) - $start) / 1e9;
        return new Outcome(array_count_values($names), $this->meter->queries(), $this->meter->mostAtOnce(), $seconds);
    }
}
