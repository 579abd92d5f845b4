<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Closure;
use Seawall\Host\Folder;
use Seawall\Unavailable;

/**
 * @internal Protects the database while no server can: a loader first takes one of this host's few places.
 *
 * A place is a lock on a file, so it is freed however its request ends.
 */
final class DirectLoads
{
    private const WAIT_SECONDS = 10;

    private static bool $holdsPlace = false;

    public function __construct(
        private readonly Folder $folder,
        private readonly string $fleet,
        private readonly int $places,
    ) {
    }

    /**
     * @template T
     * @param Closure(): T $load
     * @return T
     * @throws Unavailable
     */
    public function run(Closure $load): mixed
    {
        // A nested load uses its parent's place. Otherwise parents could hold them all, and wait for one more.
        if (self::$holdsPlace) {
            return $load();
        }
        $place = $this->takePlace();
        self::$holdsPlace = true;
        try {
            return $load();
        } finally {
            self::$holdsPlace = false;
            flock($place, LOCK_UN);
        }
    }

    /** @return resource */
    private function takePlace(): mixed
    {
        $this->folder->prepare();
        $files = [];
        for ($place = 0; $place < $this->places; $place++) {
            $path = $this->folder->file("place-$place", $this->fleet);
            $files[] = @fopen($path, 'ce') ?: throw new Unavailable("Seawall can't open $path");
        }
        $deadline = hrtime(true) + self::WAIT_SECONDS * 1_000_000_000;
        do {
            foreach ($files as $file) {
                if (flock($file, LOCK_EX | LOCK_NB)) {
                    return $file;
                }
            }
            usleep(random_int(2_000, 10_000));
        } while (hrtime(true) < $deadline);
        throw new Unavailable("No Seawall server answers, and this host's $this->places direct loads stayed busy");
    }
}
