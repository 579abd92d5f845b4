<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Cache\Repository as BaseRepository;

/** What `Cache::store('seawall')` gives. */
final class Repository extends BaseRepository
{
    use Remembers;
}
