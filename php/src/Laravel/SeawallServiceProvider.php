<?php

declare(strict_types=1);

namespace Seawall\Laravel;

use Illuminate\Cache\CacheManager;
use Illuminate\Contracts\Container\Container;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Queue\Events\JobProcessed;
use Illuminate\Session\CacheBasedSessionHandler;
use Illuminate\Session\SessionManager;
use Illuminate\Support\Env;
use Illuminate\Support\ServiceProvider;
use Seawall\Client;
use Seawall\Refresh;
use Throwable;

/** Adds the cache driver, the store and the session driver that are all named `seawall`. Composer registers it. */
final class SeawallServiceProvider extends ServiceProvider
{
    /** @var list<Client> */
    private array $clients = [];

    public function register(): void
    {
        $config = $this->app->make('config');
        if (!$config->has('cache.stores.seawall')) {
            // `config:cache` saves this too, so the variable isn't needed where .env is no longer read.
            $config->set('cache.stores.seawall', ['driver' => 'seawall', 'url' => Env::get('SEAWALL_URL')]);
        }

        // Laravel binds an extension's closure to the manager, so these can't use `$this`.
        [$cache, $sessions] = [$this->createCache(...), $this->createSessionHandler(...)];
        $this->callAfterResolving('cache', function (CacheManager $manager) use ($cache): void {
            $manager->extend('seawall', fn (Container $app, array $config): Repository => $cache($app, $config));
        });
        $this->callAfterResolving('session', function (SessionManager $manager) use ($sessions): void {
            $manager->extend('seawall', fn (Container $app): CacheBasedSessionHandler => $sessions($app));
        });
    }

    public function boot(): void
    {
        $runRefreshes = function (): void {
            foreach ($this->clients as $client) {
                $client->runRefreshes();
            }
        };
        $this->app->terminating($runRefreshes);
        $events = $this->app->make('events');
        $events->listen(JobProcessed::class, function (JobProcessed $event) use ($runRefreshes): void {
            // A `sync` job runs inside a request, whose visitor is still waiting.
            if ($event->connectionName !== 'sync') {
                $runRefreshes();
            }
        });
    }

    /** @param array<string, mixed> $config */
    private function createCache(Container $app, array $config): Repository
    {
        $classes = $app->make('config')->get('cache.serializable_classes');
        $this->clients[] = $client = new Client(
            ($config['url'] ?? null) ?: Client::DEFAULT_SERVER,
            ...$config['options'] ?? [],
            allowedClasses: $classes === false ? [] : (is_array($classes) ? $classes : null),
            refresh: Refresh::AfterResponse,
            report: static fn (Throwable $error) => $app->make(ExceptionHandler::class)->report($error),
        );
        $prefix = (string) ($config['prefix'] ?? $app->make('config')->get('cache.prefix'));
        $store = new Store($client, $prefix, new Transactions($client));
        $repository = new Repository($store, ['store' => $config['store'] ?? 'seawall']);
        if ($config['events'] ?? true) {
            $repository->setEventDispatcher($app->make('events'));
        }
        return $repository;
    }

    private function createSessionHandler(Container $app): CacheBasedSessionHandler
    {
        $config = $app->make('config');
        $repository = clone $app->make('cache')->store($config->get('session.store') ?: 'seawall');
        $repository->getStore()->setConnection('sessions');
        return new CacheBasedSessionHandler($repository, (int) $config->get('session.lifetime'));
    }
}
