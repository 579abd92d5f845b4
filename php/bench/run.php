<?php

declare(strict_types=1);

// Measures the Laravel driver and the Symfony pool beside the stock Redis ones, and prints Markdown tables.
//
//     scripts/bench php [hits] [drills]

use Seawall\Tests\Drills\Site;
use Seawall\Tests\Support\Example;
use Seawall\Tests\Support\Fpm;
use Seawall\Tests\Support\RedisServer;
use Seawall\Tests\Support\Server;

require __DIR__ . '/../tests/package.php';

function row(string|int ...$cells): void
{
    echo '| ', implode(' | ', $cells), " |\n";
}

function heading(string ...$names): void
{
    echo "\n";
    row(...$names);
    echo '|---', str_repeat('|--:', count($names) - 1), "|\n";
}

/** @param list<float> $samples */
function median(array $samples): float
{
    sort($samples);
    return $samples[intdiv(count($samples), 2)];
}

function hits(): void
{
    $redis = new RedisServer();
    $seawalls = [Server::onPort($redis), Server::onSocket($redis)];
    $worker = new Fpm(__DIR__ . '/hits.php', 1, ['SHOP' => Example::install(), 'REDIS_PORT' => "$redis->port"]);
    $cases = [
        'Laravel `remember`' => ['framework' => 'Laravel', 'operation' => 'loaded'],
        'Symfony `get`' => ['framework' => 'Symfony', 'operation' => 'loaded'],
        'Laravel `get` after `put`' => ['framework' => 'Laravel', 'operation' => 'set'],
        'Symfony `getItem` after `save`' => ['framework' => 'Symfony', 'operation' => 'set'],
    ];
    heading('A hit, in µs', 'Stock, TCP', 'Seawall, TCP', 'Seawall, Unix socket');
    foreach ($cases as $name => $case) {
        // The contenders take turns, so that whatever else the machine does falls on all of them.
        $samples = [];
        for ($round = 0; $round < 200; $round++) {
            foreach ([$redis->url, ...array_column($seawalls, 'url')] as $index => $server) {
                $body = $worker->get('/?' . http_build_query($case + ['server' => $server, 'hits' => 100]));
                $samples[$index][] = json_decode($body) ?? throw new RuntimeException($body . $worker->errors());
            }
        }
        foreach ([1 => $name, 0 => '… the first of a request'] as $column => $label) {
            $times = array_map(fn (array $requests): float => median(array_column($requests, $column)), $samples);
            $beside = fn (float $time): string => sprintf('%.0f (%.2fx)', $time, $times[0] / $time);
            row($label, sprintf('%.0f', $times[0]), $beside($times[1]), $beside($times[2]));
        }
    }
}

/** @return array<string, string|int> */
function drill(string $framework, string $driver): array
{
    $site = new Site($framework, $driver);
    $figures['Queries when 50 workers miss one key'] = $site->stampede()->queries;
    $figures['Old values in 50 reads, after a write during a load'] = $site->writeRace()->answers['old'] ?? 0;

    $faults = ['Redis is killed' => [$site->redis->process->stop(...)]];
    if ($driver === 'seawall') {
        $faults = [
            'one server is frozen' => [$site->servers[0]->process->freeze(...)],
            'both servers are gone' => [$site->servers[0]->process->stop(...), $site->servers[1]->process->stop(...)],
            'Redis is killed' => [$site->servers[0]->start(...), $site->servers[1]->start(...), ...reset($faults)],
        ];
    }
    foreach (array_keys($faults) as $index => $fault) {
        array_map(call_user_func(...), $faults[$fault]);
        $outcome = $site->traffic(10 + 10 * $index);
        $figures["Of 200 reads, failed, when $fault"] = $outcome->answers['failed'] ?? 0;
        $figures["Queries (most at once), when $fault"] = "$outcome->queries ($outcome->mostAtOnce)";
    }
    return $figures;
}

function drills(): void
{
    $columns = [];
    foreach (['Laravel', 'Symfony'] as $framework) {
        $columns["$framework, stock"] = drill($framework, 'redis');
        $columns["$framework, Seawall"] = drill($framework, 'seawall');
    }
    heading('', ...array_keys($columns));
    foreach (array_keys(end($columns)) as $name) {
        row($name, ...array_map(fn (array $figures): string|int => $figures[$name] ?? '', array_values($columns)));
    }
}

foreach (array_slice($argv, 1) ?: ['hits', 'drills'] as $part) {
    match ($part) {
        'hits' => hits(),
        'drills' => drills(),
        default => throw new InvalidArgumentException("There is no part $part; choose hits or drills"),
    };
}
