<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use RuntimeException;

/** A child process, which is ended with its owner. */
final class Process
{
    /** @var ?resource */
    private $handle;
    /** @var resource */
    private $output;

    /**
     * @param list<string> $command
     * @param array<string, string> $environment
     */
    public function __construct(
        private readonly array $command,
        array $environment = [],
        ?string $folder = null,
        private readonly int $stopSignal = SIGKILL,
    ) {
        $this->output = tmpfile();
        $streams = [['file', '/dev/null', 'r'], $this->output, $this->output];
        $this->handle = proc_open($command, $streams, $pipes, $folder, $environment + getenv());
        // A fatal error skips destructors.
        $process = \WeakReference::create($this);
        register_shutdown_function(static fn () => $process->get()?->stop());
    }

    /**
     * Runs a command to its end, and gives its output.
     *
     * @param list<string> $command
     * @param array<string, string> $environment
     */
    public static function run(array $command, array $environment = [], ?string $folder = null): string
    {
        return (new self($command, $environment, $folder))->finish();
    }

    public static function freePort(): int
    {
        $socket = stream_socket_server('tcp://127.0.0.1:0');
        return (int) explode(':', stream_socket_get_name($socket, false))[1];
    }

    public function finish(): string
    {
        [$status, $this->handle] = [proc_close($this->handle), null];
        return $status === 0 ? $this->output() : throw new RuntimeException("{$this->command[0]}: {$this->output()}");
    }

    public function output(): string
    {
        return file_get_contents(stream_get_meta_data($this->output)['uri']);
    }

    public function waitUntilListening(string $address): void
    {
        Wait::until("{$this->command[0]} listens", function () use ($address): bool {
            proc_get_status($this->handle)['running']
                || throw new RuntimeException("{$this->command[0]} didn't start. {$this->output()}");
            return @stream_socket_client($address) !== false;
        });
    }

    public function freeze(): void
    {
        proc_terminate($this->handle, SIGSTOP);
        Wait::until('it has stopped', fn (): bool => proc_get_status($this->handle)['stopped']);
    }

    public function thaw(): void
    {
        proc_terminate($this->handle, SIGCONT);
    }

    public function stop(): void
    {
        if ($this->handle !== null) {
            proc_terminate($this->handle, $this->stopSignal);
            proc_close($this->handle);
            $this->handle = null;
        }
    }

    public function __destruct()
    {
        $this->stop();
    }
}
