<?php

declare(strict_types=1);

namespace Seawall\Tests\Support;

/** One FastCGI request, which is sent at once, and its response, which is read when it is first asked for. */
final class Response
{
    private const BEGIN = 1;
    private const END = 3;
    private const PARAMETERS = 4;
    private const INPUT = 5;
    private const OUTPUT = 6;

    /** @var resource */
    private $socket;
    private ?string $output = null;

    /** @param array<string, string> $parameters */
    public function __construct(string $address, array $parameters)
    {
        $pairs = '';
        foreach ($parameters as $name => $value) {
            $pairs .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
        }
        $this->socket = stream_socket_client($address);
        $records = [
            [self::BEGIN, pack('nx6', 1)],
            [self::PARAMETERS, $pairs],
            [self::PARAMETERS, ''],
            [self::INPUT, ''],
        ];
        fwrite($this->socket, implode(array_map(
            fn (array $record): string => pack('CCnnxx', 1, $record[0], 1, strlen($record[1])) . $record[1],
            $records,
        )));
    }

    public function status(): int
    {
        return preg_match('/^Status: (\d+)/m', $this->output(), $match) === 1 ? (int) $match[1] : 200;
    }

    public function body(): string
    {
        return explode("\r\n\r\n", $this->output(), 2)[1];
    }

    private function output(): string
    {
        if ($this->output !== null) {
            return $this->output;
        }
        $output = '';
        do {
            $header = stream_get_contents($this->socket, 8);
            if ($header === '') {
                return $this->output = "Status: 502\r\n\r\nThe worker died, or took too long";
            }
            ['type' => $type, 'size' => $size, 'padding' => $padding] = unpack('x/Ctype/x2/nsize/Cpadding', $header);
            $content = substr(stream_get_contents($this->socket, $size + $padding), 0, $size);
            $output .= $type === self::OUTPUT ? $content : '';
        } while ($type !== self::END);
        fclose($this->socket);
        return $this->output = $output;
    }
}
