<?php

declare(strict_types=1);

namespace Seawall\Tests;

use DomainException;
use PDO;
use Seawall\Client;
use Seawall\Load;
use Seawall\OriginFailure;
use Seawall\Refresh;
use Seawall\Refused;
use Seawall\Tests\Support\Postgres;
use Seawall\Tests\Support\Process;
use Seawall\Tests\Support\Scratch;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\TestCase;
use Seawall\Unavailable;

final class ClientTest extends TestCase
{
    private const ONE_PLACE = <<<'TOML'
        [origin.db]
        fleet_concurrency = 1
        [route.all]
        key = "{key:rest}"
        origin = "db"
        ttl = "1h"
        stale_if_error = "1h"
        TOML;

    private Server $server;
    private Client $wall;
    private string $key;

    protected function setUp(): void
    {
        $this->useServer(Server::shared());
        $this->key = self::unique();
    }

    protected function tearDown(): void
    {
        unset($this->server);
    }

    public function testEveryValueIsLoadedOnceAndKeepsItsType(): void
    {
        $values = [false, 0, '', '0', '42', -7, 1.0, [], "\xff\r\n", 'b:0;', PHP_INT_MIN, new \ArrayObject([1])];
        foreach ($values as $index => $value) {
            self::assertSame($value, $this->wall->remember("$this->key$index", 60, fn () => $value));
            $cached = $this->wall->remember("$this->key$index", 60, self::noLoad(...));
            self::assertSame(serialize($value), serialize($cached));
        }
    }

    public function testNullIsCachedAsAbsence(): void
    {
        self::assertNull($this->wall->remember($this->key, 60, fn () => null));
        self::assertNull($this->wall->remember($this->key, 60, self::noLoad(...)));
        self::assertSame('absent', $this->server->explain($this->key)['state']);
    }

    public function testAnyStringIsAKeyOrATag(): void
    {
        foreach (['', "\xff\x00", ':1:a b', '{x}', '42', str_repeat('k', 4096), str_repeat('k', 5000)] as $name) {
            $this->wall->remember($name, 60, fn (Load $load) => $load->dependsOn($name) ?? 'first');
            self::assertSame('first', $this->wall->remember($name, 60, self::noLoad(...)));
            $this->wall->invalidateTags($name);
            self::assertSame('second', $this->wall->remember($name, 60, fn () => 'second'));
            $this->wall->invalidate($name);
            self::assertSame('third', $this->wall->remember($name, 60, fn () => 'third'));
        }
    }

    public function testATtlOfZeroStoresNothingAndAHugeOneIsKept(): void
    {
        $this->wall->remember($this->key, 0, fn () => 1);
        self::assertSame(2, $this->wall->remember($this->key, PHP_INT_MAX, fn () => 2));
        self::assertGreaterThan(4 * 365 * 86_400_000, $this->server->explain($this->key)['life_ms']);
    }

    public function testAValueThatIsTooLargeIsReturnedAndNotStored(): void
    {
        self::assertSame(17 << 20, strlen($this->wall->remember($this->key, 60, fn () => str_repeat('x', 17 << 20))));
        self::assertSame('small', $this->wall->remember($this->key, 60, fn () => 'small'));
        self::assertFalse($this->wall->values()->set($this->key, str_repeat('x', 17 << 20)));
        self::assertNull($this->wall->values()->get($this->key));
    }

    public function testAValueThatNoLongerUnserializesIsAMiss(): void
    {
        $redis = $this->server->connect();
        $wrongType = 'O:9:"Exception":1:{s:7:"' . "\0*\0" . 'line";s:1:"x";}';
        foreach (['junk', '', 'a:1:{i:0;O:4:"Gone":0:{}}', 'E:8:"Gone:One";', $wrongType] as $bytes) {
            [$loaded, $set] = [self::unique(), self::unique()];
            $redis->rawCommand('SW.FILL', $loaded, $redis->rawCommand('SW.LEASE', $loaded)[1], $bytes);
            $redis->rawCommand('SET', $set, $bytes);
            foreach ([$loaded, $set] as $key) {
                self::assertNull($this->wall->values()->get($key));
                self::assertSame('new', $this->wall->remember($key, 60, fn () => 'new'));
                self::assertSame('new', $this->wall->remember($key, 60, self::noLoad(...)));
            }
        }
    }

    public function testALoadersOwnExceptionReachesItsCallerAndCostsTheNextNothing(): void
    {
        $error = new DomainException('no such user');
        self::assertSame($error, self::thrownBy(fn () => $this->wall->remember($this->key, 60, fn () => throw $error)));
        self::assertSame('next', $this->wall->remember($this->key, 60, fn () => 'next'));
    }

    public function testAValueThatCannotBeSerializedThrowsAndFreesItsLease(): void
    {
        $error = self::thrownBy(fn () => $this->wall->remember($this->key, 60, fn () => fn () => 1));
        self::assertStringContainsString('Closure', $error->getMessage());
        self::assertSame(0, $this->server->explain($this->key)['loading']);
    }

    public function testOnlyTheOriginsFailureIsAnsweredWithTheStaleValue(): void
    {
        $this->useServer(Server::withConfig(self::ONE_PLACE));
        $database = Postgres::shared()->connect();
        $port = Process::freePort();
        $failures = [
            'declared' => fn () => throw new OriginFailure(),
            'wrapped' => fn () => throw new DomainException('', 0, new OriginFailure()),
            'refused' => fn () => new PDO("pgsql:host=127.0.0.1;port=$port"),
            'timed out' => fn () => $database->exec('SET statement_timeout = 20; SELECT pg_sleep(5)'),
            'lost' => fn () => Postgres::shared()->connect()->exec('SELECT pg_terminate_backend(pg_backend_pid())'),
        ];
        foreach ([...array_keys($failures), 'mistake'] as $key) {
            $this->wall->remember($key, 0.05, fn () => 'stale');
        }
        $this->server->waitUntil('mistake', 'stale');

        foreach ($failures as $key => $loader) {
            $this->server->waitUntil($key, 'stale');
            self::assertSame('stale', $this->wall->remember($key, 60, $loader), $key);
        }
        $mistake = self::thrownBy(fn () => $this->wall->remember('mistake', 60, fn () => $database->exec('SELEC')));
        self::assertSame('42601', $mistake->getCode());

        $error = new OriginFailure();
        self::assertSame($error, self::thrownBy(fn () => $this->wall->remember('cold', 60, fn () => throw $error)));
    }

    public function testAnInvalidationDuringALoadWins(): void
    {
        $this->wall->remember($this->key, 60, fn () => $this->wall->invalidate($this->key) ?? 'old');
        $this->wall->remember($this->key, 60, function (Load $load): string {
            $this->wall->invalidateTags("brand:$this->key");
            $load->dependsOn("brand:$this->key");
            return 'old';
        });
        self::assertSame('new', $this->wall->remember($this->key, 60, fn () => 'new'));
    }

    public function testManyKeysTakeOneLoaderCallForTheMisses(): void
    {
        $this->useServer(Server::withConfig(self::ONE_PLACE));
        $this->wall->remember('hit', 60, fn () => false);
        $calls = [];
        $loader = function (array $keys, Load $load) use (&$calls): array {
            $calls[] = $keys;
            $load->dependsOnFor('7', 'seven');
            return ['WITHIN' => 'B', 7 => 'seven', 'unasked' => 1];
        };
        $expected = [7 => 'seven', 'hit' => false, 'none' => null, 'WITHIN' => 'B'];

        self::assertSame($expected, $this->wall->rememberMany(['7', 'hit', 'none', 'WITHIN', '7'], 60, $loader));
        self::assertSame($expected, $this->wall->rememberMany(['7', 'hit', 'none', 'WITHIN'], 60, $loader));
        $this->wall->invalidateTags('seven');
        self::assertSame($expected, $this->wall->rememberMany(['7', 'hit', 'none', 'WITHIN'], 60, $loader));
        self::assertSame([], $this->wall->rememberMany([], 60, $loader));
        self::assertSame([['7', 'none', 'WITHIN'], ['7']], $calls);
    }

    public function testValuesThatAreNotIndexedByKeyAreAnErrorAndNotAbsence(): void
    {
        $keys = ["$this->key:1", "$this->key:2"];
        $error = self::thrownBy(fn () => $this->wall->rememberMany($keys, 60, fn () => ['one', 'two']));
        self::assertStringContainsString('index its values by the cache keys', $error->getMessage());
        self::assertSame('one', $this->wall->remember($keys[0], 60, fn () => 'one'));
    }

    public function testNestedCallsWorkAtAFullCapAndInheritDependencies(): void
    {
        $this->useServer(Server::withConfig(self::ONE_PLACE));
        $wall = $this->wall;
        $tagged = fn (string $tag): callable => fn (Load $load) => $load->dependsOn($tag) ?? 1;
        $wall->remember('warm', 60, $tagged('of a hit'));
        $loads = 0;
        $page = function () use ($wall, $tagged, &$loads): int {
            $wall->values()->set('set', 1, 60, ['of a set value']);
            $wall->remember('warm', 60, $tagged('of a hit'));
            $wall->rememberMany(['a', 'b'], 60, function (array $keys, Load $load) use ($wall, $tagged): array {
                $load->dependsOn('of a batch');
                // Another client of the same server nests too.
                return array_fill_keys($keys, (new Client($this->server->url))->remember('deep', 60, $tagged('deep')));
            });
            $wall->values()->get('set');
            return ++$loads;
        };

        self::assertSame([1, 1], [$wall->remember('page', 60, $page), $wall->remember('page', 60, $page)]);
        foreach (['of a hit', 'of a batch', 'deep', 'of a set value'] as $index => $tag) {
            $wall->invalidateTags($tag);
            self::assertSame($index + 2, $wall->remember('page', 60, $page), $tag);
        }
        $wall->invalidateTags('deep');
        self::assertSame(['a' => 2, 'b' => 2], $wall->rememberMany(['a', 'b'], 60, fn () => ['a' => 2, 'b' => 2]));
    }

    public function testALoadCanOptOutOfInheriting(): void
    {
        $this->wall->remember($this->key, 60, function (Load $load): string {
            $load->dontInherit();
            return $this->wall->remember("$this->key:inner", 60, fn (Load $it) => $it->dependsOn($this->key) ?? 'old');
        });
        $this->wall->invalidateTags($this->key);
        self::assertSame('old', $this->wall->remember($this->key, 60, self::noLoad(...)));
    }

    public function testACycleFails(): void
    {
        $inner = fn () => $this->wall->remember($this->key, 60, self::noLoad(...));
        $error = self::thrownBy(fn () => $this->wall->remember($this->key, 60, $inner));
        self::assertInstanceOf(Unavailable::class, $error);
    }

    public function testAStaleValueIsRefreshedAtOnceOnTheCommandLineAndLaterIfAsked(): void
    {
        $this->wall->remember($this->key, 0.05, fn () => 1, stale: 60);
        $this->server->waitUntil($this->key, 'stale');
        self::assertSame(2, $this->wall->remember($this->key, 0.05, fn () => 2, stale: 60));
        $this->server->waitUntil($this->key, 'stale');

        $worker = new Client($this->server->url, refresh: Refresh::AfterResponse);
        self::assertSame(2, $worker->remember($this->key, 60, fn () => 3, stale: 60));
        self::assertSame(0, $this->server->explain($this->key)['loading'], 'No place is held meanwhile');
        $worker->runRefreshes();
        self::assertSame(3, $worker->remember($this->key, 60, self::noLoad(...)));
    }

    public function testALateRefreshThatThrowsIsReportedAndTheRestStillRun(): void
    {
        $reported = [];
        $report = function (\Throwable $error) use (&$reported): void {
            $reported[] = $error->getMessage();
        };
        $worker = new Client($this->server->url, refresh: Refresh::AfterResponse, report: $report);
        foreach (['a' => fn () => throw new DomainException('a'), 'b' => fn () => 'new'] as $name => $loader) {
            $worker->remember("$this->key$name", 0.05, fn () => 'old', stale: 60);
            $this->server->waitUntil("$this->key$name", 'stale');
            self::assertSame('old', $worker->remember("$this->key$name", 60, $loader, stale: 60));
        }
        $worker->runRefreshes();
        self::assertSame([['a'], 'new'], [$reported, $worker->values()->get("{$this->key}b")]);
    }

    public function testUrlsAreTakenAsPeopleWriteThem(): void
    {
        $port = parse_url($this->server->url, PHP_URL_PORT);
        $socket = Server::onSocket($this->server->store);
        $path = substr($socket->url, strlen('unix://'));
        $list = "$socket->url, {$this->server->url},";
        foreach (["127.0.0.1:$port", " redis://127.0.0.1:$port/0\n", $list, "unix:$path", $path] as $url) {
            self::assertTrue((new Client($url))->values()->set($this->key, 1), $url);
        }
        foreach (['', 'http://host', 'tcp://:hush/hush@host', 'tcp://:hush#@host', 'unix://relative/path'] as $url) {
            $error = self::thrownBy(fn () => new Client($url));
            self::assertInstanceOf(\InvalidArgumentException::class, $error, $url);
            self::assertStringNotContainsString('hush', $error->getMessage());
        }
    }

    public function testAWrongPasswordOrAMissingRouteIsAnErrorAndNotAnOutage(): void
    {
        $server = Server::withConfig("password = 'p@ss'\n[route.a]\nkey = 'a'\nttl = '1h'");
        $with = fn (string $login): Client => new Client(str_replace('://', "://$login", $server->url));

        self::assertSame(1, $with(':p%40ss@')->remember('a', 60, fn () => 1));
        $mistakes = [['', 'a', 'NOAUTH'], [':wrong@', 'a', 'WRONGPASS'], [':p%40ss@', 'b', 'NOROUTE']];
        foreach ($mistakes as [$login, $key, $code]) {
            $error = self::thrownBy(fn () => $with($login)->remember($key, 60, self::noLoad(...)));
            self::assertInstanceOf(Refused::class, $error);
            self::assertStringContainsString($code, $error->getMessage());
        }
    }

    public function testTlsTrustsOnlyTheNamedAuthority(): void
    {
        $folder = Scratch::folder();
        $request = 'req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext';
        $extensions = ['subjectAltName=IP:127.0.0.1', '-addext', 'basicConstraints=CA:FALSE'];
        Process::run(['openssl', ...explode(' ', $request), ...$extensions], [], $folder);
        $server = Server::withConfig("tls_cert = '$folder/cert.pem'\ntls_key = '$folder/key.pem'\n" . self::ONE_PLACE);
        $url = str_replace('tcp:', 'tls:', $server->url);

        $untrusting = new Client($url, directory: Scratch::folder());
        self::assertInstanceOf(Unavailable::class, self::thrownBy(fn () => $untrusting->invalidate('a')));
        self::assertTrue((new Client("$url?cafile=$folder/cert.pem"))->values()->set('a', 1));
    }

    public function testForkedChildrenDoNotShareAConnection(): void
    {
        $output = Process::run([PHP_BINARY, __DIR__ . '/scripts/forks.php', $this->server->url, $this->key]);
        self::assertSame('800', $output);
    }

    private function useServer(Server $server): void
    {
        $this->server = $server;
        $this->wall = new Client($server->url, directory: Scratch::folder());
    }
}
