<?php

declare(strict_types=1);

namespace Seawall\Tests;

use Seawall\Tests\Support\Process;
use Seawall\Tests\Support\Scratch;
use Seawall\Tests\Support\Server;
use Seawall\Tests\Support\TestCase;

/** Installs the package in a new project outside the checkout, with Packagist turned off. */
final class ComposerTest extends TestCase
{
    private const ROOT = __DIR__ . '/../..';

    /** Composer reads only the root of a git repository, so the manifest is there a second time. */
    public function testTheTwoManifestsAgree(): void
    {
        $root = file_get_contents(self::ROOT . '/composer.json');
        self::assertSame(file_get_contents(self::ROOT . '/php/composer.json'), str_replace('php/src', 'src', $root));
        self::composer(self::ROOT . '/php', 'validate', '--no-check-all', '--no-check-version', '--strict');
    }

    public function testItInstallsFromAnArchive(): void
    {
        $folder = Scratch::folder();
        self::composer(self::ROOT . '/php', 'archive', '--format=zip', "--dir=$folder", '--file=seawall');
        $this->assertInstalls(['type' => 'artifact', 'url' => $folder], 'seawall/seawall');
    }

    public function testItInstallsFromAGitUrl(): void
    {
        // The tests may run on files that aren't committed, or that aren't in a repository at all.
        $folder = Scratch::folder();
        Process::run(['cp', '--recursive', '--parents', 'composer.json', 'php/src', $folder], [], self::ROOT);
        foreach (['init -b main', 'add .', '-c user.name=test -c user.email=test@localhost commit -m test'] as $step) {
            Process::run(['git', ...explode(' ', $step)], [], $folder);
        }
        $this->assertInstalls(['type' => 'vcs', 'url' => "file://$folder"], 'seawall/seawall:dev-main');
    }

    /** @param array<string, string> $repository */
    private function assertInstalls(array $repository, string $package): void
    {
        $project = Scratch::folder();
        $manifest = ['repositories' => [$repository, ['packagist' => false]]];
        file_put_contents("$project/composer.json", json_encode($manifest));
        self::composer($project, 'require', '--no-audit', $package);

        $script = 'require "vendor/autoload.php";
            echo (new Seawall\Client($argv[1]))->remember($argv[2], 60, fn () => random_int(0, PHP_INT_MAX));';
        $run = [PHP_BINARY, '-r', $script, Server::shared()->url, self::unique()];
        $first = Process::run($run, [], $project);
        self::assertMatchesRegularExpression('/^\d+$/', $first);
        self::assertSame($first, Process::run($run, [], $project));
    }

    private static function composer(string $folder, string ...$arguments): void
    {
        $environment = ['COMPOSER_HOME' => Scratch::folder(), 'COMPOSER_ALLOW_SUPERUSER' => '1'];
        Process::run(['composer', '--no-interaction', ...$arguments], $environment, $folder);
    }
}
