<?php

declare(strict_types=1);

// Four children count to 200 each with their parent's client, and print any reply that isn't theirs.

require __DIR__ . '/../package.php';

[, $url, $key] = $argv;
$values = (new Seawall\Client($url, timeout: 10))->values();
$values->set($key, 0);
for ($child = 0; $child < 4; $child++) {
    if (pcntl_fork() === 0) {
        $values->set("$key:$child", "child $child");
        for ($count = 0; $count < 200; $count++) {
            $values->increment($key);
            echo $values->get("$key:$child") === "child $child" ? '' : 'wrong reply';
        }
        exit;
    }
}
while (pcntl_wait($status) > 0) {
    continue;
}
echo $values->get($key);
