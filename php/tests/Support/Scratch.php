<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

/** Folders that are removed when the process ends. */
final class Scratch
{
    public static function folder(): string
    {
        $path = sys_get_temp_dir() . '/seawall-test-' . bin2hex(random_bytes(6));
        mkdir($path);
        register_shutdown_function(fn () => register_shutdown_function(fn () => Process::run(['rm', '-rf', $path])));
        return $path;
    }
}
