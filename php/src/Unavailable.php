<?php

declare(strict_types=1);

namespace Seawall;

use RuntimeException;

/** A read that can't be served, or a write or an invalidation that wasn't acknowledged. */
class Unavailable extends RuntimeException
{
}
