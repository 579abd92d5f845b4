<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Seawall\Client;
use Seawall\Tests\Support\Fpm;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\TestCase;
use Seawall\Tests\Support\Wait;

/** One php-fpm worker, whose connection outlives each request. */
final class WorkerTest extends TestCase
{
    private Server $server;
    private Fpm $worker;
    private string $key;

    protected function setUp(): void
    {
        $this->useServer(Server::shared());
        $this->key = self::unique();
    }

    protected function tearDown(): void
    {
        unset($this->worker, $this->server);
    }

    /** @return list<array{string}> */
    public static function deaths(): array
    {
        return [['/exit?'], ['/fatal?'], ['/time-limit?'], ['/exit?rude&'], ['/fatal?rude&']];
    }

    /** @dataProvider deaths */
    public function testALoaderThatDiesFreesItsLease(string $uri): void
    {
        self::assertStringNotContainsString('loaded', $this->worker->get("{$uri}key=$this->key"));

        // A lease that was still held would make this wait, and then give it a lease that stores nothing.
        $wall = new Client($this->server->url);
        self::assertSame('next', $wall->remember($this->key, 60, fn () => 'next'));
        self::assertSame('next', $this->worker->get("/read?key=$this->key"));
    }

    public function testRequestsShareOneConnection(): void
    {
        $this->worker->get("/read?key=$this->key");
        $before = $this->server->connect()->rawCommand('CLIENT', 'ID');
        for ($request = 0; $request < 5; $request++) {
            self::assertSame('loaded', $this->worker->get("/read?key=$this->key$request"));
        }
        self::assertSame($before + 1, $this->server->connect()->rawCommand('CLIENT', 'ID'));
    }

    public function testARequestNeverGetsTheReplyThatAnotherLeft(): void
    {
        $holder = $this->server->connect();
        $token = $holder->rawCommand('SW.LEASE', $this->key)[1];
        $this->worker->get("/leave-a-reply?key=$this->key");
        self::assertStringContainsString('RedisException', $this->worker->errors());
        $holder->rawCommand('SW.FILL', $this->key, $token, serialize('secret'));

        self::assertSame('mine', $this->worker->get("/read?key=other$this->key&value=mine"));
        self::assertSame('fresh', $this->server->explain("other$this->key")['state']);
    }

    public function testARequestThatDiesInTheMiddleOfAReplyLeavesNoneOfIt(): void
    {
        $reply = "*2\r\n$13\r\ns:6:\"secret\";\r\n$-1\r\n";
        (new Client($this->server->url))->remember($this->key, 60, fn () => str_repeat($reply, 200_000));
        foreach (['', 'rude&'] as $index => $manner) {
            $body = $this->worker->get("/short-of-memory?{$manner}key=$this->key");
            self::assertStringNotContainsString('secret', $body);
            self::assertSame('mine', $this->worker->get("/read?key=$index$this->key&value=mine"));
            self::assertSame('fresh', $this->server->explain("$index$this->key")['state']);
        }
    }

    public function testAStaleValueIsRefreshedAfterTheResponse(): void
    {
        $this->assertRefreshesLate('&stale=60');
    }

    public function testARoutesStaleValueIsRefreshedAfterTheResponse(): void
    {
        $this->useServer(Server::withConfig("[route.all]\nkey = '{key:rest}'\nttl = '1h'\nstale_while_refresh = '1h'"));
        $this->assertRefreshesLate('');
    }

    public function testARefreshThatDiesFreesItsLease(): void
    {
        $this->worker->get("/read?key=$this->key&ttl=0.05&stale=60&value=old");
        $this->server->waitUntil($this->key, 'stale');

        self::assertSame('old', $this->worker->get("/fatal?key=$this->key&stale=60"));
        Wait::until('it has died', fn (): bool => str_contains($this->worker->errors(), 'Allowed memory size'));
        Wait::until('the lease is free', fn (): bool => $this->server->explain($this->key)['loading'] === 0);
    }

    public function testAWaiterDoesNotMistakeASlowLoadForAFrozenServer(): void
    {
        $holder = $this->server->connect();
        $token = $holder->rawCommand('SW.LEASE', $this->key)[1];
        $response = $this->worker->send("/read?key=$this->key");
        // Twice the client's time-out.
        usleep(1_500_000);
        $holder->rawCommand('SW.FILL', $this->key, $token, serialize('slow'));

        self::assertSame(['slow', ''], [$response->body(), $this->worker->errors()]);
    }

    private function assertRefreshesLate(string $option): void
    {
        $this->worker->get("/read?key=$this->key&ttl=0.05&value=old$option");
        $this->server->waitUntil($this->key, 'stale');

        self::assertSame('old', $this->worker->get("/gated?key=$this->key&value=new$option"));
        touch("{$this->worker->folder}/open");
        self::assertSame('new', $this->worker->get("/read?key=$this->key"));
    }

    private function useServer(Server $server): void
    {
        $this->server = $server;
        $this->worker = new Fpm(__DIR__ . '/scripts/worker.php', 1, ['SEAWALL_URL' => $server->url]);
    }
}
