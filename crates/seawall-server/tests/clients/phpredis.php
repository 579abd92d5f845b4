<?php

// phpredis with its default options. The arguments are the server's port and password.

declare(strict_types=1);

function same(mixed $actual, mixed $expected): void
{
    if ($actual !== $expected) {
        throw new LogicException(var_export($actual, true) . ' is not ' . var_export($expected, true));
    }
}

function open(string $method): Redis
{
    global $argv;
    $redis = new Redis();
    $redis->$method('127.0.0.1', (int) $argv[1]);
    same($redis->auth($argv[2]), true);
    return $redis;
}

foreach (['connect', 'pconnect', 'pconnect'] as $method) {
    $redis = open($method);
    same(json_decode($redis->get('product:1'))->name, 'Kettle');
    same($redis->mget(['product:999', 'product:x']), [false, false]);
    same($redis->multi()->del('product:1')->exists('product:1')->exec(), [1, 1]);
    same($redis->pipeline()->get('product:999')->unlink('product:1')->exec(), [false, 1]);

    // An error that phpredis took for a miss would be returned as false.
    foreach (['nowhere' => 'NOROUTE', 'own:' . str_repeat('x', 5000) => 'INVALID'] as $key => $code) {
        try {
            same($redis->get($key), 'an exception');
        } catch (RedisException $error) {
            same(strtok($error->getMessage(), ' '), $code);
        }
    }
    same($redis->set('own:lock', 'me', ['nx', 'ex' => 60]), true);
    same($redis->set('own:lock', 'you', ['nx', 'ex' => 60]), false);
    same($redis->rawCommand('SW.DELIF', 'own:lock', 'me'), 1);
    same($redis->setex('own:hits', 60, '0'), true);
    same($redis->multi()->incr('own:hits')->incrBy('own:hits', 9)->expire('own:hits', 5)->exec(), [1, 10, true]);

    $unsupported = [
        fn () => $redis->set('product:1', 'value'),
        fn () => $redis->hSet('own:a', 'field', 'value'),
        fn () => $redis->eval('return 1'),
        fn () => $redis->flushDB(),
        fn () => $redis->sAdd('own:a', 'member'),
        fn () => $redis->zAdd('own:a', 1, 'member'),
    ];
    foreach ($unsupported as $call) {
        try {
            same($call(), 'an exception');
        } catch (RedisException $error) {
            same(strtok($error->getMessage(), ' '), 'UNSUPPORTED');
        }
    }
    $ids[] = $redis->rawCommand('CLIENT', 'ID');
    unset($redis, $error, $unsupported, $call);
}
same($ids[1], $ids[2]);
echo "ok\n";
