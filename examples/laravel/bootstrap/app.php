<?php

declare(strict_types=1);

use Illuminate\Contracts;
use Illuminate\Foundation;

require_once __DIR__ . '/../vendor/autoload.php';

// The least that makes an application, in a form that Laravel 8 and the later versions all take.
$app = new Foundation\Application(dirname(__DIR__));
$app->singleton(Contracts\Http\Kernel::class, Foundation\Http\Kernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);
$app->booted(fn () => require __DIR__ . '/../routes/shop.php');

return $app;
