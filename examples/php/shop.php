<?php

// Reads through Seawall with phpredis. Start the server as examples/shop.toml says, then:
//
//     php examples/php/shop.php

declare(strict_types=1);

/** Sends a command, and throws on any error. phpredis alone gives an -ERR as false, which is also its nil. */
function send(Redis $cache, string ...$words): mixed
{
    $cache->clearLastError();
    $reply = $cache->rawCommand(...$words);
    $error = $cache->getLastError();
    return $error === null ? $reply : throw new RedisException($error);
}

/**
 * Gives the key's value. However many processes miss it, one calls $load.
 *
 * @param callable(): ?string $load
 */
function remember(Redis $cache, string $key, callable $load): ?string
{
    // While a loader runs, the words that name its load.
    static $within = [];
    [$value, $token] = send($cache, 'SW.LEASE', $key, ...$within);
    if ($token === false) {
        return $value === false ? null : $value;
    }
    [$outer, $within] = [$within, ['WITHIN', $token]];
    try {
        $fresh = $load();
    } catch (RuntimeException) {
        // Here that stands for a time-out, a lost connection or overload.
        // The origin's own failure counts towards its breaker. The reply is a stale value, or an error.
        $stale = send($cache, 'SW.FAIL', $key, $token, 'ORIGIN');
        return $stale === false ? null : $stale;
    } catch (Throwable $error) {
        // Any other is this caller's own, so the next caller loads.
        send($cache, 'SW.RELEASE', $key, $token);
        throw $error;
    } finally {
        $within = $outer;
    }
    send($cache, ...($fresh === null ? ['SW.ABSENT', $key, $token] : ['SW.FILL', $key, $token, $fresh]));
    return $fresh;
}

$cache = new Redis();
$cache->connect('127.0.0.1', (int) (getenv('SEAWALL_PORT') ?: 6479));

// Stands for a slow service of your own.
$rates = ['EUR' => '0.92'];
$serviceIsUp = true;

$rate = function (string $currency) use ($cache, &$rates, &$serviceIsUp): ?string {
    return remember($cache, "rate:$currency", function () use ($currency, $rates, $serviceIsUp): ?string {
        if (!$serviceIsUp) {
            throw new RuntimeException('the rate service is down');
        }
        echo "loading $currency\n";
        return $rates[$currency] ?? null;
    });
};

// A route: Seawall queries the database, and a row arrives as JSON.
foreach ([1, 999] as $id) {
    $row = send($cache, 'GET', "product:$id");
    echo "product $id: ", $row === false ? 'none' : json_decode($row)->name, "\n";
}

// Your own loader: the second read doesn't load.
echo "rate: {$rate('EUR')}\n";
echo "rate: {$rate('EUR')}\n";

// Write first, then invalidate. A product's row is no different: commit, then DEL product:1.
$rates['EUR'] = '0.95';
send($cache, 'DEL', 'rate:EUR');
echo "after the write: {$rate('EUR')}\n";

// An outage: an expired value is still served, and without one there is an error, never "none".
$serviceIsUp = false;
usleep(2_100_000);
echo "in the outage: {$rate('EUR')}\n";
try {
    $rate('JPY');
} catch (RedisException) { // our own load failed, or another caller's did
    echo "never cached: unavailable\n";
}
send($cache, 'DEL', 'rate:EUR');
