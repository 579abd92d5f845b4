<?php

declare(strict_types=1);

namespace Seawall\Loading;

use Seawall\OriginFailure;
use Seawall\Unavailable;
use Throwable;

/** @internal Tells a lost connection, a time-out or overload from a loader's other exceptions. */
final class OriginFailures
{
    private const CLASSES = [
        OriginFailure::class,
        Unavailable::class,
        'Doctrine\DBAL\Exception\ConnectionLost',
        'GuzzleHttp\Exception\ConnectException',
        'Illuminate\Http\Client\ConnectionException',
        'Psr\Http\Client\NetworkExceptionInterface',
        'Symfony\Contracts\HttpClient\Exception\TransportExceptionInterface',
    ];
    /** Connection errors, too few resources, a cancelled statement, a shutdown, a lock's time-out, and ODBC's. */
    private const SQL_STATES = '/^(08|53|57014|57P0|55P03|HYT0)/';
    /** Too many connections, a shutdown, time-outs, and the client's codes for a connection that failed. */
    private const MYSQL_CODES = [1040, 1053, 1203, 1205, 1226, 1927, 1969, 2002, 2003, 2006, 2013, 2055, 3024, 4031];
    /** PostgreSQL's driver and SQLite give these no state of their own. */
    private const MESSAGES = '/server closed the connection|no connection to the server|SSL SYSCALL|'
        . 'SSL connection has been closed|terminating connection|database is locked/';

    /** Frameworks wrap the driver's exception, so its causes are looked at too. */
    public static function include(?Throwable $error): bool
    {
        return $error !== null && (self::isOne($error) || self::include($error->getPrevious()));
    }

    private static function isOne(Throwable $error): bool
    {
        foreach (self::CLASSES as $class) {
            if ($error instanceof $class) {
                return true;
            }
        }
        if ($error instanceof \PDOException) {
            return preg_match(self::SQL_STATES, (string) ($error->errorInfo[0] ?? $error->getCode())) === 1
                || in_array($error->errorInfo[1] ?? $error->getCode(), self::MYSQL_CODES, true)
                || preg_match(self::MESSAGES, (string) ($error->errorInfo[2] ?? '')) === 1;
        }
        if ($error instanceof \mysqli_sql_exception) {
            return in_array($error->getCode(), self::MYSQL_CODES, true);
        }
        $status = self::httpStatus($error);
        return $status === 408 || $status === 429 || $status >= 500;
    }

    /** These clients' exceptions have the response's status as their code. */
    private static function httpStatus(Throwable $error): int
    {
        $hasStatus = is_a($error, 'GuzzleHttp\Exception\BadResponseException')
            || is_a($error, 'Illuminate\Http\Client\RequestException')
            || is_a($error, 'Symfony\Contracts\HttpClient\Exception\HttpExceptionInterface');
        return $hasStatus ? (int) $error->getCode() : 0;
    }
}
