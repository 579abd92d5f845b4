<?php

declare(strict_types=1);

// One request's use of the client under php-fpm. The path chooses what its loader does.

use Seawall\Tests\Support\Wait;

require __DIR__ . '/../package.php';

$url = getenv('SEAWALL_URL');
$wall = new Seawall\Client($url);
$action = trim(parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH), '/');

if (isset($_GET['rude'])) {
    // PHP then skips every later shutdown function.
    register_shutdown_function(fn () => exit);
}
if ($action === 'leave-a-reply') {
    // phpredis puts this connection in the pool that the client takes from, with a reply on its way.
    $redis = new Redis();
    $redis->pconnect('tcp://127.0.0.1', parse_url($url, PHP_URL_PORT));
    $redis->setOption(Redis::OPT_READ_TIMEOUT, 0.05);
    $redis->rawCommand('SW.LEASE', $_GET['key']);
}
if ($action === 'short-of-memory') {
    ini_set('memory_limit', '4M');
}

echo $wall->remember($_GET['key'], (float) ($_GET['ttl'] ?? 60), function () use ($action): string {
    switch ($action) {
        case 'exit':
            exit;
        case 'fatal':
            ini_set('memory_limit', '4M');
            for ($hoard = [];;) {
                $hoard = [$hoard, str_repeat('x', 100)];
            }
            // It never gets here.
        case 'time-limit':
            for (set_time_limit(1);;) {
                continue;
            }
            // Nor here.
        case 'gated':
            Wait::until('the gate opens', fn (): bool => is_file(sys_get_temp_dir() . '/open'));
    }
    return $_GET['value'] ?? 'loaded';
}, stale: (float) ($_GET['stale'] ?? 0));
