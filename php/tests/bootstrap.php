<?php

declare(strict_types=1);

require_once __DIR__ . '/autoload.php';
require_once 'Cache/IntegrationTests/autoload.php';

// The client logs each outage, and the tests cause many.
ini_set('error_log', Seawall\Tests\Support\Scratch::folder() . '/errors.log');
