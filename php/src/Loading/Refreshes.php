<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Closure;
use Seawall\Wire\Servers;
use Throwable;

/** @internal The refreshes that wait until the response has gone. */
final class Refreshes
{
    /** Past this, a stale value is left to its next reader, so that a long script doesn't collect loaders for ever. */
    private const MAX_WAITING = 1_000;

    /** @var array<string, Closure(): void> */
    private array $waiting = [];
    private bool $runsAtShutdown = false;

    /** @param ?Closure(Throwable): void $report */
    public function __construct(private readonly ?Closure $report)
    {
    }

    /** @param Closure(): void $refresh */
    public function add(string $name, Closure $refresh): void
    {
        if (count($this->waiting) < self::MAX_WAITING) {
            $this->waiting[$name] ??= $refresh;
        }
        if (!$this->runsAtShutdown) {
            $this->runsAtShutdown = true;
            // Registering at shutdown puts this after the application's own functions, which may still send output.
            register_shutdown_function(fn () => register_shutdown_function($this->finishRequest(...)));
        }
    }

    public function run(): void
    {
        while (($refresh = array_shift($this->waiting)) !== null) {
            try {
                $refresh();
            } catch (Throwable $error) {
                $this->report === null ? error_log("Seawall: a refresh failed. $error") : ($this->report)($error);
            }
        }
    }

    private function finishRequest(): void
    {
        if ($this->waiting === []) {
            return;
        }
        ActiveLoads::forgetAll();
        Servers::leavePersistentConnections();
        // The session's lock would make this visitor's next request wait.
        if (function_exists('session_write_close')) {
            session_write_close();
        }
        foreach (['fastcgi_finish_request', 'litespeed_finish_request'] as $finish) {
            if (function_exists($finish)) {
                $finish();
            }
        }
        $this->run();
    }
}
