<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

use PDO;

/** Installs the Laravel example in a scratch folder, with 100 products. */
final class Example
{
    /** @param list<class-string> $providers To be discovered beside the package's. */
    public static function install(array $providers = []): string
    {
        [$root, $folder] = [dirname(__DIR__, 3), Scratch::folder()];
        mkdir("$folder/bootstrap/cache", recursive: true);
        mkdir("$folder/storage/logs", recursive: true);
        mkdir("$folder/vendor/composer", recursive: true);
        $files = ['.env', 'bootstrap/app.php', 'config', 'public', 'routes'];
        Process::run(['cp', '--recursive', '--parents', ...$files, $folder], [], "$root/examples/laravel");

        // What `composer install` would leave, but with the Laravel that the tests use.
        $autoload = var_export("$root/php/tests/autoload.php", true);
        file_put_contents("$folder/vendor/autoload.php", "<?php require_once $autoload;");
        file_put_contents("$folder/vendor/composer/installed.json", json_encode(['packages' => [
            json_decode(file_get_contents("$root/php/composer.json")),
            ['name' => 'seawall/tests', 'extra' => ['laravel' => ['providers' => $providers]]],
        ]]));

        $database = new PDO("sqlite:$folder/storage/shop.db");
        $database->exec(file_get_contents("$root/examples/shop.sql"));
        $database->exec("WITH RECURSIVE ids (id) AS (SELECT 1 UNION SELECT id + 1 FROM ids WHERE id < 100)
            REPLACE INTO products (id, name, price_cents) SELECT id, 'old', 1 FROM ids");
        return $folder;
    }
}
