<?php

declare(strict_types=1);

// Nothing here names Seawall. With CACHE_STORE=redis, the same shop runs on Laravel's own driver.
return [
    'default' => env('CACHE_STORE'),
    'prefix' => 'shop-',
    'stores' => ['redis' => ['driver' => 'redis']],
];
