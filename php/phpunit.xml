<?xml version="1.0" encoding="UTF-8"?>
<phpunit bootstrap="tests/bootstrap.php" cacheResult="false" failOnRisky="true" failOnWarning="true" failOnSkipped="true">
  <testsuite name="seawall">
    <directory>tests</directory>
  </testsuite>
</phpunit>
