<?php

declare(strict_types=1);

namespace Seawall\Tests\Drills;

use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Support\ServiceProvider;

/** Puts the meter on the Laravel example's reads, without changing the example. */
final class MeterProvider extends ServiceProvider
{
    public function boot(): void
    {
        $this->app->make('events')->listen(QueryExecuted::class, function (QueryExecuted $query): void {
            if (str_starts_with($query->sql, 'select')) {
                (new Meter($this->app->basePath()))->onQuery();
            }
        });
    }
}
