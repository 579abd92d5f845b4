<?php

// 200 processes ask for one missing key, and the first to get its lease is killed.
// The arguments are the servers' ports. Each process prints one line.

declare(strict_types=1);

function open(string $port): Redis
{
    $redis = new Redis();
    $redis->connect('127.0.0.1', (int) $port);
    return $redis;
}

$ports = array_slice($argv, 1);
[$signal, $signalled] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);

for ($process = 0; $process < 200; $process++) {
    $child = pcntl_fork();
    if ($child === 0) {
        $redis = open($ports[$process % count($ports)]);
        if ($process > 0) {
            fwrite($signal, '.');
        }
        [$value, $token] = $redis->rawCommand('SW.LEASE', 'own:report');
        if ($process === 0) {
            echo $token === false ? "first without a lease\n" : "first\n";
            fwrite($signal, '.');
            sleep(60);
        } elseif ($token !== false) {
            usleep(100_000);
            echo "loaded {$redis->rawCommand('SW.FILL', 'own:report', $token, 'report')}\n";
        } else {
            echo "got $value\n";
        }
        exit;
    }
    $first ??= $child;
    fread($signalled, 1);
}
posix_kill($first, SIGKILL);
while (pcntl_wait($status) > 0) {
    continue;
}
