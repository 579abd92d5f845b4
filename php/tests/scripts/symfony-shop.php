<?php

declare(strict_types=1);

// The Laravel example's two product routes, on a Symfony pool.

use Seawall\Tests\Drills\Meter;
use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Component\Cache\LockRegistry;

require __DIR__ . '/../autoload.php';

if (getenv('CACHE_STORE') === 'seawall') {
    $pool = new Seawall\Symfony\SeawallAdapter(new Seawall\Client(getenv('SEAWALL_URL')), 'shop', 300);
} else {
    // Symfony's lock against stampedes is a file, so each host has its own.
    $locks = array_map(fn (int $number): string => sys_get_temp_dir() . "/lock-$number", range(1, 20));
    array_map(touch(...), $locks);
    LockRegistry::setFiles($locks);
    $dsn = 'redis://127.0.0.1:' . getenv('REDIS_PORT');
    $pool = new RedisAdapter(RedisAdapter::createConnection($dsn, ['lazy' => true, 'persistent' => 1]), 'shop', 300);
}

$id = (int) basename(parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH));
$database = fn (): PDO => new PDO('sqlite:' . getenv('SHOP') . '/storage/shop.db');

if ($_SERVER['REQUEST_METHOD'] === 'PUT') {
    $database()->prepare('UPDATE products SET name = ? WHERE id = ?')->execute([$_GET['name'], $id]);
    $pool->delete("product.$id");
} else {
    echo json_encode($pool->get("product.$id", function () use ($database, $id): array {
        $product = $database()->query("SELECT * FROM products WHERE id = $id")->fetchAll(PDO::FETCH_ASSOC)[0];
        (new Meter(getenv('SHOP')))->onQuery();
        return $product;
    }));
}
