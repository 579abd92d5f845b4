<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use Illuminate\Foundation\Application;
use Illuminate\Foundation\Bootstrap;
use Illuminate\Session\SessionServiceProvider;

/** Boots the example in this process, with a cache prefix of its own. */
abstract class LaravelTestCase extends TestCase
{
    protected Application $app;
    protected string $prefix;

    protected function setUp(): void
    {
        static $folder;
        $folder ??= Example::install([SessionServiceProvider::class]);
        $_SERVER['SEAWALL_URL'] = Server::shared()->url;
        $this->app = require "$folder/bootstrap/app.php";
        $this->app->bootstrapWith([
            Bootstrap\LoadEnvironmentVariables::class,
            Bootstrap\LoadConfiguration::class,
            Bootstrap\RegisterFacades::class,
            Bootstrap\RegisterProviders::class,
            Bootstrap\BootProviders::class,
        ]);
        $this->prefix = self::unique() . ':';
        config(['cache.prefix' => $this->prefix, 'cache.stores.seawall.options.directory' => Scratch::folder()]);
    }
}
