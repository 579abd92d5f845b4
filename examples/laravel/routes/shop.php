<?php

declare(strict_types=1);

use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Route;

// However many workers miss this key, one of them runs the query.
Route::get('/products/{id}', function (int $id): JsonResponse {
    // Laravel doesn't cache null, so a product that doesn't exist is cached as an empty array.
    $product = Cache::remember("product:$id", 300, fn (): array => (array) DB::table('products')->find($id));
    return new JsonResponse($product, $product === [] ? 404 : 200);
})->whereNumber('id');

// A worker that read the old row just before this can't put it in the cache afterwards.
Route::put('/products/{id}', function (Request $request, int $id): array {
    DB::transaction(function () use ($request, $id): void {
        DB::table('products')->where('id', $id)->update(['name' => (string) $request->input('name')]);
        Cache::forget("product:$id");
    });
    return ['saved' => $id];
})->whereNumber('id');

// After a second the count is stale. It is still served, and one worker refreshes it once its response has gone.
Route::get('/count', function (): array {
    return ['products' => Cache::flexible('count', [1, 600], fn (): int => DB::table('products')->count())];
});
