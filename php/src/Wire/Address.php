<?php

declare(strict_types=1);

namespace Seawall\Wire;

use InvalidArgumentException;

/** @internal One server's URL, in the parts that phpredis takes. */
final class Address
{
    private const DEFAULT_PORT = 6479;

    /** Without the password, so that it can be logged. */
    public readonly string $name;
    /** The same for two URLs only if they can share a connection. */
    public readonly string $id;
    public readonly string $host;
    public readonly int $port;
    public readonly ?string $password;
    /** @var array{stream?: array{cafile: string}} */
    public readonly array $context;

    public function __construct(#[\SensitiveParameter] string $url)
    {
        [$url, $query] = explode('?', trim($url), 2) + [1 => ''];
        parse_str($query, $options);
        if (array_diff_key(array_filter($options, 'is_string'), ['password' => 0, 'cafile' => 0]) !== []) {
            throw self::mistake('its only options are password and cafile');
        }
        $password = $options['password'] ?? null;

        if (preg_match('~^(?:unix:(?://)?+)?(/.+)$~', $url, $match) === 1) {
            [$this->host, $this->port, $this->name] = [$match[1], 0, "unix://$match[1]"];
        } else {
            $parts = parse_url(str_contains($url, '://') ? $url : "tcp://$url");
            if (!isset($parts['host']) || isset($parts['fragment']) || trim($parts['path'] ?? '', '/0') !== '') {
                throw self::mistake('write / ? # and , in a password as %2F %3F %23 and %2C');
            }
            $scheme = match (strtolower($parts['scheme'] ?? '')) {
                'tcp', 'redis' => 'tcp',
                'tls', 'rediss' => 'tls',
                default => throw self::mistake('this one has another scheme'),
            };
            $this->host = "$scheme://" . trim($parts['host'], '[]');
            $this->port = $parts['port'] ?? self::DEFAULT_PORT;
            $this->name = "$scheme://{$parts['host']}:$this->port";
            $password = isset($parts['pass']) ? rawurldecode($parts['pass']) : $password;
        }
        $this->password = is_string($password) && $password !== '' ? $password : null;
        $this->id = $this->password === null ? $this->name : $this->name . md5($this->password);
        $this->context = is_string($options['cafile'] ?? null) ? ['stream' => ['cafile' => $options['cafile']]] : [];
    }

    /** The URL isn't quoted, since it may hold a password. */
    private static function mistake(string $detail): InvalidArgumentException
    {
        return new InvalidArgumentException(
            "A Seawall server's URL is tcp://[:PASSWORD@]HOST:PORT, the same with tls://, or unix:///PATH; $detail",
        );
    }
}
