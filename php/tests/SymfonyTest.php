<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Psr\Cache\CacheException;
use Psr\Cache\InvalidArgumentException;
use Psr\Log\NullLogger;
use Seawall\Client;
use Seawall\Symfony\SeawallAdapter;
use Seawall\Tests\Support\Process;
use Seawall\Tests\Support\Scratch;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\SymfonyKernel;
use Seawall\Tests\Support\TestCase;
use Seawall\Tests\Support\Wait;
use Symfony\Component\Cache\Adapter\ArrayAdapter;
use Symfony\Component\Cache\Adapter\ChainAdapter;
use Symfony\Component\Cache\Adapter\ProxyAdapter;
use Symfony\Component\HttpFoundation\Request;
use Symfony\Component\HttpFoundation\Response;
use Symfony\Contracts\Cache\ItemInterface;

final class SymfonyTest extends TestCase
{
    private SeawallAdapter $pool;

    protected function setUp(): void
    {
        $this->pool = self::pool(Server::shared()->url);
    }

    public function testGetLoadsOnceAndCachesNull(): void
    {
        self::assertNull($this->pool->get('key', fn () => null));
        self::assertNull($this->pool->get('key', self::noLoad(...)));
        self::assertTrue($this->pool->hasItem('key'));
        self::assertSame(2, $this->pool->get('key', fn () => 2, INF));
        $error = self::thrownBy(fn () => $this->pool->get('a:b', self::noLoad(...)));
        self::assertInstanceOf(InvalidArgumentException::class, $error);
    }

    public function testTheCallbackChoosesTheExpiryAndWhetherToSave(): void
    {
        $this->pool->get('key', function (ItemInterface $item, bool &$save): void {
            $save = false;
        });
        $this->pool->get('key', fn (ItemInterface $item) => $item->expiresAfter(-1)->getKey());
        self::assertInstanceOf(\Closure::class, $this->pool->get('key', fn () => fn () => 1));
        self::assertFalse($this->pool->hasItem('key'));

        $this->pool->get('key', fn (ItemInterface $item) => $item->expiresAfter(60)->tag('a')->getKey());
        $this->pool->get('key', self::noLoad(...), null, $metadata);
        self::assertSame(['a' => 'a'], $metadata['tags']);
        self::assertEqualsWithDelta(time() + 60, $metadata['expiry'], 30);

        $this->pool->get('brief', fn (ItemInterface $item) => $item->expiresAfter(1)->getKey());
        Wait::until('it expires', fn (): bool => !$this->pool->hasItem('brief'));
    }

    public function testATagIsFencedEvenWhenItIsNamedLate(): void
    {
        $this->pool->get('key', function (ItemInterface $item): string {
            $this->pool->invalidateTags(['brand']);
            $item->tag('brand');
            return 'old';
        });
        self::assertSame('new', $this->pool->get('key', fn () => 'new'));
    }

    public function testTagsReachSavedItemsAndOuterValuesButNotOtherPools(): void
    {
        $other = self::pool(Server::shared()->url);
        $other->save($other->getItem('saved')->set(1)->tag('a'));
        $this->pool->save($this->pool->getItem('saved')->set(1)->tag('a'));
        $inner = fn () => $this->pool->get('inner', fn (ItemInterface $item) => $item->tag('a')->getKey());
        $this->pool->get('outer', $inner);
        $this->pool->get('untagged', fn () => $this->pool->get('untagged', fn () => 1));
        $hits = fn (): array => array_map($this->pool->hasItem(...), ['saved', 'outer', 'inner', 'untagged']);
        self::assertSame([true, true, true, true], $hits());

        $this->pool->invalidateTags(['a']);
        self::assertSame([false, false, false, true], $hits());
        $this->pool->clear();
        self::assertSame([false, true], [$this->pool->hasItem('untagged'), $other->hasItem('saved')]);
    }

    public function testSymfonysOwnAdaptersCanWrapIt(): void
    {
        $wrappers = [
            fn () => new ProxyAdapter($this->pool, 'proxy'),
            fn () => new ChainAdapter([new ArrayAdapter(), $this->pool]),
        ];
        foreach ($wrappers as $wrap) {
            self::assertSame(1, $wrap()->get('key', fn () => 1));
            self::assertSame(1, $wrap()->get('key', self::noLoad(...)));
        }
    }

    public function testWithNoServerReadsMissAndDeletionsThrow(): void
    {
        $pool = self::pool('127.0.0.1:' . Process::freePort());

        self::assertSame(1, $pool->get('key', fn () => 1));
        self::assertSame([false, false], [$pool->hasItem('key'), $pool->save($pool->getItem('key'))]);
        foreach ([fn () => $pool->delete('key'), fn () => $pool->invalidateTags(['a']), $pool->clear(...)] as $delete) {
            self::assertInstanceOf(CacheException::class, self::thrownBy($delete));
        }
    }

    /**
     * @testWith ["prod"]
     *           ["dev"]
     */
    public function testTheBundleProtectsEveryPoolAndRefreshesAfterTheResponse(string $environment): void
    {
        $_SERVER['SEAWALL_URL'] = Server::shared()->url;
        $kernel = new SymfonyKernel($environment, $environment === 'dev');
        $kernel->boot();
        $container = $kernel->getContainer();

        foreach (['plain', 'tagged', 'pages'] as $name) {
            $pool = $container->get($name);
            $pool->get($name, fn (ItemInterface $item) => $pool->invalidateTags(['a']) && $item->tag('a') ? 'old' : '');
            self::assertSame('new', $pool->get($name, fn () => 'new'), $name);
        }

        $pool->get('key', fn (ItemInterface $item) => $item->expiresAt(new \DateTime('+500 msec')) ? 'old' : '');
        $expiry = $pool->getItem('key')->getMetadata()['expiry'];
        Wait::until('it has expired', fn (): bool => microtime(true) > $expiry + 0.2);
        self::assertSame('old', $pool->get('key', fn () => 'new'));
        $kernel->terminate(new Request(), new Response());
        self::assertSame('new', $pool->get('key', self::noLoad(...)));
    }

    private static function pool(string $url): SeawallAdapter
    {
        $pool = new SeawallAdapter(new Client($url, directory: Scratch::folder()), self::unique());
        $pool->setLogger(new NullLogger());
        return $pool;
    }
}
