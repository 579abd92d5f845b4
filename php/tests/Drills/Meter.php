<?php

declare(strict_types=1);

namespace Seawall\Tests\Drills;

use Seawall\Tests\Support\Wait;

/** Counts the queries of many workers in a file, and keeps each one waiting after it has read its rows. */
final class Meter
{
    public function __construct(private readonly string $folder)
    {
    }

    /** Workers call this. */
    public function onQuery(): void
    {
        $this->note('+');
        usleep(1000 * (int) @file_get_contents("$this->folder/delay"));
        Wait::until('the gate opens', fn (): bool => !is_file("$this->folder/gate"));
        $this->note('-');
    }

    public function reset(int $delayMs = 0): void
    {
        file_put_contents("$this->folder/queries", '');
        file_put_contents("$this->folder/delay", $delayMs);
    }

    public function closeGate(): void
    {
        touch("$this->folder/gate");
    }

    public function openGate(): void
    {
        unlink("$this->folder/gate");
    }

    public function queries(): int
    {
        return substr_count(file_get_contents("$this->folder/queries"), '+');
    }

    public function mostAtOnce(): int
    {
        [$running, $most] = [0, 0];
        foreach (str_split(file_get_contents("$this->folder/queries")) as $sign) {
            $most = max($most, $running += $sign === '+' ? 1 : -1);
        }
        return $most;
    }

    private function note(string $sign): void
    {
        file_put_contents("$this->folder/queries", $sign, FILE_APPEND);
    }
}
