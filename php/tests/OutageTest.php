<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Seawall\Client;
use Seawall\Tests\Support\Fpm;
use Seawall\Tests\Support\Process;
use Seawall\Tests\Support\RedisServer;
use Seawall\Tests\Support\Scratch;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\TestCase;
use Seawall\Tests\Support\Wait;
use Seawall\Unavailable;

final class OutageTest extends TestCase
{
    private Server $first;
    private Server $second;
    private Client $wall;

    protected function setUp(): void
    {
        $store = new RedisServer();
        [$this->first, $this->second] = [Server::onPort($store), Server::onSocket($store)];
        $this->wall = new Client([$this->first->url, $this->second->url], directLoads: 1, directory: Scratch::folder());
    }

    protected function tearDown(): void
    {
        unset($this->first, $this->second);
    }

    /** @return list<array{string}> */
    public static function faults(): array
    {
        return [['stop'], ['freeze']];
    }

    /** @dataProvider faults */
    public function testAReadMovesToTheNextServer(string $fault): void
    {
        $this->wall->remember('key', 60, fn () => 'cached');
        $this->first->process->$fault();
        self::assertSame('cached', $this->wall->remember('key', 60, self::noLoad(...)));
    }

    /** @dataProvider faults */
    public function testAWriteMovesToTheNextServerAndRunsOnce(string $fault): void
    {
        $this->wall->values()->increment('count');
        $this->first->process->$fault();
        self::assertSame(2, $this->wall->values()->increment('count'));

        $fault === 'stop' ? $this->first->start() : $this->first->process->thaw();
        self::assertSame(3, $this->first->connect()->incr('count'));
    }

    /** @dataProvider faults */
    public function testWithNoServerLoadersRunAndInvalidationsThrow(string $fault): void
    {
        $this->first->process->$fault();
        $this->second->process->$fault();

        $inner = fn () => $this->wall->rememberMany(['a', 'b'], 60, fn () => ['a' => 1]);
        self::assertSame(['a' => 1, 'b' => null], $this->wall->remember('outer', 60, $inner));
        self::assertInstanceOf(Unavailable::class, self::thrownBy(fn () => $this->wall->invalidate('a')));
        self::assertInstanceOf(Unavailable::class, self::thrownBy(fn () => $this->wall->invalidateTags('a')));
        self::assertInstanceOf(Unavailable::class, self::thrownBy(fn () => $this->wall->values()->set('a', 1)));

        $fault === 'stop' ? $this->second->start() : $this->second->process->thaw();
        self::assertTrue($this->wall->values()->set('a', 1), 'A write tries a server that is thought to be down');
    }

    public function testAnInvalidationThatTheStoreMissedThrows(): void
    {
        $this->first->store->process->stop();
        self::assertInstanceOf(Unavailable::class, self::thrownBy(fn () => $this->wall->invalidate('a')));
    }

    public function testALoadOutlivesItsServer(): void
    {
        self::assertSame('mine', $this->wall->remember('key', 60, fn () => $this->first->process->stop() ?? 'mine'));
    }

    public function testARestartedServerIsUsedAtOnce(): void
    {
        $wall = new Client($this->first->url, directory: Scratch::folder());
        $wall->remember('key', 60, fn () => 'cached');
        $this->first->process->stop();
        $this->first->start();
        self::assertSame('cached', $wall->remember('key', 60, self::noLoad(...)));
    }

    public function testLaterRequestsDoNotWaitForASilentServer(): void
    {
        // It accepts connections, as a frozen server's kernel does, so it can count them.
        $silent = stream_socket_server('tcp://127.0.0.1:0');
        $urls = 'tcp://' . stream_socket_get_name($silent, false) . ",{$this->second->url}";
        $host = new Fpm(__DIR__ . '/scripts/worker.php', 3, ['SEAWALL_URL' => $urls]);
        $host->get('/read?key=a');

        $start = time();
        for ($request = 0; $request < 30; $request++) {
            self::assertSame('loaded', $host->get('/read?key=a&value=again'));
        }
        for ($attempts = 0; @stream_socket_accept($silent, 0);) {
            $attempts++;
        }
        self::assertLessThanOrEqual(2 + (time() - $start) / 2, $attempts);
    }

    public function testAThawedServerIsUsedAgain(): void
    {
        $host = new Fpm(__DIR__ . '/scripts/worker.php', 1, ['SEAWALL_URL' => $this->first->url]);
        $host->get('/read?key=a&value=cached');
        $this->first->process->freeze();
        self::assertSame('direct', $host->get('/read?key=a&value=direct'));
        $this->first->process->thaw();
        Wait::until('it is used', fn (): bool => $host->get('/read?key=a&value=direct') === 'cached');
    }

    public function testADirectLoadThatDiesFreesItsPlace(): void
    {
        $host = new Fpm(__DIR__ . '/scripts/worker.php', 1, ['SEAWALL_URL' => '127.0.0.1:' . Process::freePort()]);
        for ($request = 0; $request < 5; $request++) {
            $host->get('/fatal?key=a');
        }
        self::assertSame('loaded', $host->get('/read?key=a'));
    }

    public function testADefaultFolderThatOthersCanWriteIsNotUsed(): void
    {
        $host = new Fpm(__DIR__ . '/scripts/worker.php', 1, ['SEAWALL_URL' => '127.0.0.1:' . Process::freePort()]);
        mkdir($folder = "$host->folder/seawall-" . posix_geteuid());
        chmod($folder, 0777);

        $host->get('/read?key=a');
        self::assertStringContainsString("can't use the folder $folder", $host->errors());
        self::assertSame([], glob("$folder/*"));
    }
}
