<?php

declare(strict_types=1);

namespace Seawall;

use RuntimeException;

/** A loader throws this to report a lost connection, a time-out or overload that Seawall wouldn't recognize. */
class OriginFailure extends RuntimeException
{
}
