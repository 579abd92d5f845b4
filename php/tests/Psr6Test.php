<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Cache\IntegrationTests\CachePoolTest;
use Seawall\Client;
use Seawall\Symfony\SeawallAdapter;
use Seawall\Tests\Support\Server;

/** The public suite for PSR-6, with nothing skipped. */
final class Psr6Test extends CachePoolTest
{
    public function createCachePool(): SeawallAdapter
    {
        return new SeawallAdapter(new Client(Server::shared()->url), 'psr6');
    }
}
