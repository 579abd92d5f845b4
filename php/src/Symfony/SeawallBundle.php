<?php

declare(strict_types=1);

namespace Seawall\Symfony;

use Seawall\Client;
use Seawall\Refresh;
use Symfony\Component\Cache\Adapter\TagAwareAdapter;
use Symfony\Component\DependencyInjection\Alias;
use Symfony\Component\DependencyInjection\ChildDefinition;
use Symfony\Component\DependencyInjection\Compiler\CompilerPassInterface;
use Symfony\Component\DependencyInjection\Compiler\PassConfig;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\DependencyInjection\Reference;
use Symfony\Component\HttpKernel\Bundle\Bundle;

/** Adds `cache.adapter.seawall`, for `framework.cache`, and the service `Seawall\Client`. */
final class SeawallBundle extends Bundle implements CompilerPassInterface
{
    private const ADAPTER = 'cache.adapter.seawall';

    public function build(ContainerBuilder $container): void
    {
        $container->setParameter('env(SEAWALL_URL)', Client::DEFAULT_SERVER);
        $container->setParameter('seawall.stale', 0);

        $client = $container->register(Client::class, Client::class)
            ->setArguments(['$servers' => '%env(SEAWALL_URL)%', '$refresh' => Refresh::AfterResponse])
            ->addTag('kernel.reset', ['method' => 'runRefreshes']);
        foreach (['kernel.terminate', 'console.terminate'] as $event) {
            $client->addTag('kernel.event_listener', ['event' => $event, 'method' => 'runRefreshes']);
        }

        $container->register(self::ADAPTER, SeawallAdapter::class)
            ->setAbstract(true)
            ->setArguments([new Reference(Client::class), '', 0, '%seawall.stale%'])
            ->addMethodCall('setLogger', [new Reference('logger', ContainerBuilder::IGNORE_ON_INVALID_REFERENCE)])
            ->addTag('cache.pool', [
                'provider' => Client::class,
                'clearer' => 'cache.default_clearer',
                'reset' => 'reset',
            ])
            ->addTag('monolog.logger', ['channel' => 'cache']);

        // Ahead of Symfony's own passes over the pools.
        $container->addCompilerPass($this, PassConfig::TYPE_BEFORE_OPTIMIZATION, 64);
    }

    /**
     * Symfony adds tags to a pool by wrapping it in a `TagAwareAdapter`, which reads and then saves, unprotected.
     * Our pools have tags of their own, so each stands in for its wrapper.
     */
    public function process(ContainerBuilder $container): void
    {
        foreach ($container->getDefinitions() as $id => $wrapper) {
            $pool = $wrapper->getClass() === TagAwareAdapter::class ? $wrapper->getArguments()[0] ?? null : null;
            if ($pool instanceof Reference && self::isOurs($container, (string) $pool)) {
                $container->setAlias($id, new Alias((string) $pool, $wrapper->isPublic()));
            }
        }
    }

    private static function isOurs(ContainerBuilder $container, string $id): bool
    {
        $pool = $container->has($id) ? $container->findDefinition($id) : null;
        return $id === self::ADAPTER
            || ($pool instanceof ChildDefinition && self::isOurs($container, $pool->getParent()));
    }
}
