<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use PDO;
use PDOException;

/** A PostgreSQL with its default settings, on a free port. */
final class Postgres
{
    public readonly int $port;
    private readonly Process $process;

    private function __construct()
    {
        $programs = dirname(glob('/usr/lib/postgresql/*/bin/initdb')[0] ?? trim(Process::run(['which', 'initdb'])));
        $folder = Scratch::folder();
        chmod($folder, 0777);
        // PostgreSQL refuses to run as root.
        $asUser = posix_geteuid() === 0 ? ['setpriv', '--reuid=postgres', '--regid=postgres', '--clear-groups'] : [];
        Process::run([...$asUser, "$programs/initdb", '--no-sync', '-A', 'trust', '-U', 'app', 'data'], [], $folder);
        $this->port = Process::freePort();
        $command = [...$asUser, "$programs/postgres", '-D', 'data', '-h', '127.0.0.1', '-p', "$this->port", '-k', ''];
        $this->process = new Process($command, [], $folder, SIGQUIT);
        Wait::until('PostgreSQL is ready', function (): bool {
            try {
                return (bool) $this->connect();
            } catch (PDOException) {
                return false;
            }
        });
    }

    public static function shared(): self
    {
        static $postgres;
        return $postgres ??= new self();
    }

    public function connect(): PDO
    {
        return new PDO("pgsql:host=127.0.0.1;port=$this->port;dbname=postgres", 'app');
    }
}
