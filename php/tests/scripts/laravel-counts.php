<?php

declare(strict_types=1);

// One of several workers that count to 20 in three ways.

use Illuminate\Cache\RateLimiter;
use Illuminate\Contracts\Http\Kernel;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Cache;

[, $folder, $prefix] = $argv;
$app = require "$folder/bootstrap/app.php";
$app->instance('request', Request::create('/'));
$app->make(Kernel::class)->bootstrap();
config(['cache.prefix' => $prefix, 'cache.stores.seawall.options.timeout' => 10]);

echo Cache::add('first', 1, 60) ? 'won' : '';
for ($count = 0; $count < 20; $count++) {
    Cache::increment('counted');
    $app->make(RateLimiter::class)->hit('ip');
    Cache::lock('lock', 60)->betweenBlockedAttemptsSleepFor(5)->block(60, function (): void {
        Cache::put('locked', Cache::get('locked', 0) + 1, 60);
    });
}
