<?php

declare(strict_types=1);

namespace Seawall\Wire;

use Seawall\Unavailable;

/** @internal No server answered, as opposed to one that answered with an error. */
final class NoServer extends Unavailable
{
}
