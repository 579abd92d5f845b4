<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Cache\IntegrationTests\SimpleCacheTest;
use Seawall\Client;
use Seawall\Symfony\SeawallAdapter;
use Seawall\Tests\Support\Server;
use Symfony\Component\Cache\Psr16Cache;

/** The public suite for PSR-16, with nothing skipped. */
final class Psr16Test extends SimpleCacheTest
{
    public function createSimpleCache(): Psr16Cache
    {
        return new Psr16Cache(new SeawallAdapter(new Client(Server::shared()->url), 'psr16'));
    }
}
