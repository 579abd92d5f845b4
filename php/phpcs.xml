<?xml version="1.0" encoding="UTF-8"?>
<ruleset name="Seawall">
  <file>.</file>
  <file>../examples/laravel</file>
  <exclude-pattern>*/vendor/*</exclude-pattern>
  <exclude-pattern>*/bootstrap/cache/*</exclude-pattern>
  <arg name="extensions" value="php"/>
  <rule ref="PSR12"/>
  <rule ref="PSR1.Files.SideEffects">
    <exclude-pattern>bench/run.php</exclude-pattern>
  </rule>
  <rule ref="Generic.PHP.RequireStrictTypes"/>
  <rule ref="Generic.PHP.Syntax"/>
</ruleset>
