<?php

declare(strict_types=1);

namespace Seawall;

use RuntimeException;

/** The server won't take a command, as with a wrong password or a key that has no route. Retrying doesn't help. */
final class Refused extends RuntimeException
{
}
