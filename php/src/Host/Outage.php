<?php

declare(strict_types=1);

namespace Seawall\Host;

use Seawall\Unavailable;

/** @internal A file that exists while a server is down. Its time is when the server was last silent. */
final class Outage
{
    /** A file's time is in whole seconds, so the pause lasts between one less than this and this. */
    private const PAUSE_SECONDS = 3;

    private readonly string $file;

    public function __construct(private readonly Folder $folder, private readonly string $server)
    {
        $this->file = $folder->file('down', $server);
    }

    public function isUnderWay(): bool
    {
        clearstatcache();
        return is_file($this->file) && $this->canUseFolder();
    }

    /** After each pause one worker is let through, and the others pause again while it tries. */
    public function allowsAttempt(): bool
    {
        if (!$this->isUnderWay()) {
            return true;
        }
        $silentAt = (int) @filemtime($this->file);
        if ($silentAt <= 1) {
            return true;
        }
        // The clock may have been set back.
        return abs(time() - $silentAt) >= self::PAUSE_SECONDS && @touch($this->file);
    }

    public function noteSilence(string $cause): void
    {
        $this->note($cause, time());
    }

    /** A refusal costs no time, so there is no pause, and the server is used as soon as it is back. */
    public function noteRefusal(string $cause): void
    {
        $this->note($cause, 1);
    }

    public function end(): void
    {
        if (@unlink($this->file)) {
            error_log("Seawall: $this->server is back");
        }
    }

    private function note(string $cause, int $silentAt): void
    {
        if (!$this->isUnderWay()) {
            error_log("Seawall: a server is down. $cause");
        }
        $this->canUseFolder() && @touch($this->file, $silentAt);
    }

    private function canUseFolder(): bool
    {
        try {
            $this->folder->prepare();
            return true;
        } catch (Unavailable $error) {
            error_log($error->getMessage());
            return false;
        }
    }
}
