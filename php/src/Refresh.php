<?php

declare(strict_types=1);

namespace Seawall;

/** When a stale value is loaded again. */
enum Refresh
{
    /** By the call that found it, which returns the new value. */
    case AtOnce;
    /** By `Client::runRefreshes()`, or when the script ends. The call returns the stale value. */
    case AfterResponse;
}
