<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use RuntimeException;

/** A php-fpm that stands for one host: it has a temporary folder of its own. */
final class Fpm
{
    public readonly string $folder;
    private readonly Process $process;

    /** @param array<string, string> $environment */
    public function __construct(private readonly string $script, int $workers, array $environment)
    {
        $this->folder = Scratch::folder();
        file_put_contents("$this->folder/fpm.conf", <<<INI
            [global]
            error_log = $this->folder/fpm.log
            [www]
            listen = $this->folder/fpm.sock
            pm = static
            pm.max_children = $workers
            clear_env = no
            php_value[error_log] = $this->folder/errors.log
            php_value[opcache.file_update_protection] = 0
            INI);
        $this->process = new Process(
            [self::program(), '--nodaemonize', '--allow-to-run-as-root', '--fpm-config', "$this->folder/fpm.conf"],
            $environment + ['TMPDIR' => $this->folder],
            stopSignal: SIGTERM,
        );
        $this->process->waitUntilListening("unix://$this->folder/fpm.sock");
    }

    /** Sends a request, and doesn't wait for its response. */
    public function send(string $uri, string $method = 'GET'): Response
    {
        return new Response("unix://$this->folder/fpm.sock", [
            'SCRIPT_FILENAME' => $this->script,
            'SCRIPT_NAME' => '/index.php',
            'REQUEST_METHOD' => $method,
            'REQUEST_URI' => $uri,
            'QUERY_STRING' => explode('?', $uri, 2)[1] ?? '',
            'HTTP_HOST' => 'localhost',
        ]);
    }

    public function get(string $uri): string
    {
        return $this->send($uri)->body();
    }

    public function errors(): string
    {
        return (string) @file_get_contents("$this->folder/errors.log");
    }

    private static function program(): string
    {
        $version = PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $found = array_filter(["/usr/sbin/php-fpm$version", dirname(PHP_BINDIR) . '/sbin/php-fpm'], 'is_executable');
        return reset($found) ?: throw new RuntimeException('The tests need php-fpm');
    }
}
