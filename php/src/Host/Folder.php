<?php

declare(strict_types=1);

namespace Seawall\Host;

use Seawall\Unavailable;

/** @internal The files through which one host's workers, which share no memory, tell each other of an outage. */
final class Folder
{
    private readonly string $path;
    private readonly bool $isInSharedPlace;

    public function __construct(?string $path)
    {
        $user = function_exists('posix_geteuid') ? posix_geteuid() : PHP_SAPI . getmyuid();
        $this->path = $path ?? sys_get_temp_dir() . "/seawall-$user";
        $this->isInSharedPlace = $path === null;
    }

    public function file(string $kind, string $name): string
    {
        return "$this->path/$kind-" . md5($name);
    }

    /**
     * Makes the folder if it is missing. Call it before a file is written or believed.
     *
     * @throws Unavailable
     */
    public function prepare(): void
    {
        clearstatcache();
        is_dir($this->path) || @mkdir($this->path, 0700, true);
        // Any user could have made the default folder first. If only its owner may write, and we may, it is ours.
        $isOurs = !$this->isInSharedPlace || (!is_link($this->path) && (@fileperms($this->path) & 0077) === 0);
        if (!$isOurs || !is_writable($this->path)) {
            throw new Unavailable("Seawall can't use the folder $this->path; name another in the option `directory`");
        }
    }
}
