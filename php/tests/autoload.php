<?php

declare(strict_types=1);

// The frameworks come from Debian's packages. SEAWALL_TEST_AUTOLOAD names an autoloader for other versions.
if (getenv('SEAWALL_TEST_AUTOLOAD')) {
    require_once getenv('SEAWALL_TEST_AUTOLOAD');
} else {
    require_once 'Illuminate/autoload.php';
    require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
}
require_once __DIR__ . '/package.php';
