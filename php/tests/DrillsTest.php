<?php

declare(strict_types=1);

namespace Seawall\Tests;

use PDO;
use Seawall\Tests\Drills\Site;
use Seawall\Tests\Support\TestCase;
use Seawall\Tests\Support\Wait;

/** The Laravel example and a Symfony shop, under php-fpm with 50 workers and two servers. */
final class DrillsTest extends TestCase
{
    /** @return array<string, array{string}> */
    public static function frameworks(): array
    {
        return ['Laravel' => ['Laravel'], 'Symfony' => ['Symfony']];
    }

    /** @dataProvider frameworks */
    public function testAStampedeMakesOneQueryAndAWriteBeatsASlowLoad(string $framework): void
    {
        $site = new Site($framework, 'seawall');

        $stampede = $site->stampede();
        self::assertSame([['old' => 50], 1], [$stampede->answers, $stampede->queries]);

        self::assertSame(['new' => 50], $site->writeRace()->answers);
    }

    /** @dataProvider frameworks */
    public function testTheStockDriverFailsTheSameDrills(string $framework): void
    {
        $site = new Site($framework, 'redis');

        self::assertGreaterThan(1, $site->stampede()->queries);
        self::assertSame(['old' => 50], $site->writeRace()->answers);
    }

    public function testTheSiteStaysUpAsItsServersGo(): void
    {
        $site = new Site('Laravel', 'seawall');

        $site->servers[0]->process->freeze();
        $frozen = $site->traffic(10);
        self::assertSame([['old' => 200], 5], [$frozen->answers, $frozen->queries]);

        $site->servers[1]->process->stop();
        $none = $site->traffic(20);
        self::assertSame(['old' => 200], $none->answers);
        self::assertLessThanOrEqual(2 * 4, $none->mostAtOnce);
        self::assertSame(500, $site->hosts[0]->send('/products/1?name=new', 'PUT')->status());

        $site->servers[1]->start();
        $back = $site->traffic(30);
        self::assertSame([['old' => 200], 5], [$back->answers, $back->queries]);
    }

    public function testTheSiteStaysUpWithoutRedis(): void
    {
        $site = new Site('Laravel', 'seawall');

        $site->redis->process->stop();
        $outcome = $site->traffic(10);
        self::assertSame(['old' => 200], $outcome->answers);
        self::assertLessThanOrEqual(2 * 5, $outcome->mostAtOnce, 'Each server lets one caller load each key');
    }

    public function testAProductThatDoesNotExistIsA404ThatIsCached(): void
    {
        $site = new Site('Laravel', 'seawall');
        $site->meter->reset();
        foreach (['/products/999', '/products/999', '/no-such-page'] as $uri) {
            self::assertSame(404, $site->hosts[0]->send($uri)->status(), $uri);
        }
        self::assertSame(1, $site->meter->queries());
    }

    public function testFlexibleRefreshesAfterTheResponse(): void
    {
        $site = new Site('Laravel', 'seawall');
        $host = $site->hosts[0];
        self::assertSame('{"products":100}', $host->get('/count'));
        (new PDO("sqlite:$site->folder/storage/shop.db"))->exec('DELETE FROM products WHERE id = 1');
        $site->servers[0]->waitUntil('shop-count', 'stale');

        $site->meter->reset();
        $site->meter->closeGate();
        self::assertSame('{"products":100}', $host->get('/count'));
        Wait::until('the refresh has begun', fn (): bool => $site->meter->queries() === 1);
        self::assertSame('{"products":100}', $site->hosts[1]->get('/count'));

        $site->meter->openGate();
        Wait::until('the refresh has landed', fn (): bool => $host->get('/count') === '{"products":99}');
    }
}
