<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use Seawall\Symfony\SeawallBundle;
use Symfony\Bundle\FrameworkBundle\FrameworkBundle;
use Symfony\Component\Config\Loader\LoaderInterface;
use Symfony\Component\DependencyInjection\ContainerBuilder;
use Symfony\Component\HttpKernel\Kernel;
use Symfony\Contracts\Cache\CacheInterface;
use Symfony\Contracts\Cache\TagAwareCacheInterface;

/** An application that is configured as docs/php.md says. */
final class SymfonyKernel extends Kernel
{
    private string $folder;

    public function registerBundles(): iterable
    {
        return [new FrameworkBundle(), new SeawallBundle()];
    }

    public function registerContainerConfiguration(LoaderInterface $loader): void
    {
        $loader->load(function (ContainerBuilder $container): void {
            $container->loadFromExtension('framework', [
                'secret' => 'test',
                'http_method_override' => false,
                'cache' => [
                    'app' => 'cache.adapter.seawall',
                    'pools' => ['pages' => ['tags' => true, 'public' => true]],
                ],
            ]);
            $container->setParameter('seawall.stale', 60);
            $container->setAlias('plain', CacheInterface::class)->setPublic(true);
            $container->setAlias('tagged', TagAwareCacheInterface::class)->setPublic(true);
            $container->register('logger', \Psr\Log\NullLogger::class);
        });
    }

    public function getProjectDir(): string
    {
        return $this->folder ??= Scratch::folder();
    }
}
