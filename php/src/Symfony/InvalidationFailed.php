<?php

declare(strict_types=1);

namespace Seawall\Symfony;

use Psr\Cache\CacheException;
use Seawall\Unavailable;

/** A pool's deletion that no server acknowledged. It can be caught as PSR-6's exception or as Seawall's. */
final class InvalidationFailed extends Unavailable implements CacheException
{
}
