<?php

declare(strict_types=1);

// One request under php-fpm. It prints the microseconds of its first hit, which connects, and of each later one.

use Illuminate\Contracts\Http\Kernel;
use Illuminate\Http\Request;
use Symfony\Component\Cache\Adapter\RedisAdapter;

['framework' => $framework, 'server' => $server, 'operation' => $operation, 'hits' => $hits] = $_GET;
$row = ['id' => 42, 'name' => 'Kettle', 'price_cents' => 2900, 'description' => str_repeat('Boils water. ', 15)];
$key = md5($_SERVER['QUERY_STRING']);
$isStock = str_starts_with($server, 'redis:');

// The framework boots before the clock starts. Making the driver is timed, since each request pays for that.
if ($framework === 'Laravel') {
    $app = require getenv('SHOP') . '/bootstrap/app.php';
    $app->instance('request', Request::capture());
    $app->make(Kernel::class)->bootstrap();
    config(['cache.stores.seawall.url' => $server]);
    $open = fn () => $app->make('cache')->store($isStock ? 'redis' : 'seawall');
    $hit = $operation === 'loaded'
        ? fn ($cache) => $cache->remember($key, 3600, fn () => $row)
        : fn ($cache) => $cache->get($key) ?? $cache->put($key, $row, 3600);
} else {
    require __DIR__ . '/../tests/autoload.php';
    $open = fn () => $isStock
        ? new RedisAdapter(RedisAdapter::createConnection($server, ['persistent' => 1]), 'shop', 3600)
        : new Seawall\Symfony\SeawallAdapter(new Seawall\Client($server), 'shop', 3600);
    $hit = $operation === 'loaded'
        ? fn ($pool) => $pool->get($key, fn () => $row)
        : fn ($pool) => ($item = $pool->getItem($key))->get() ?? $pool->save($item->set($row));
}

$start = hrtime(true);
$hit($cache = $open());
$afterFirst = hrtime(true);
for ($count = 0; $count < $hits; $count++) {
    $hit($cache) === $row || throw new RuntimeException('That was no hit');
}
echo json_encode([($afterFirst - $start) / 1e3, (hrtime(true) - $afterFirst) / 1e3 / $hits]);
