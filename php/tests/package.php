<?php

declare(strict_types=1);

// Loads the package and its tests, and no framework.
spl_autoload_register(static function (string $class): void {
    $folders = ['Seawall\Tests\\' => '/tests/', 'Seawall\\' => '/src/'];
    $file = dirname(__DIR__) . strtr(strtr($class, $folders), '\\', '/') . '.php';
    if (str_starts_with($class, 'Seawall\\') && is_file($file)) {
        require $file;
    }
});
