<?php

declare(strict_types=1);

namespace Seawall\Wire;

/** @internal Stands for bytes that don't unserialize, since every ordinary PHP value could be a cached one. */
enum Unreadable
{
    case Value;
}
