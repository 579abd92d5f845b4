"""A price service on PostgreSQL. It finds the database through PGHOST and the like, and Redis through REDIS_URL.

pip install ../../python fastapi uvicorn "psycopg[binary,pool]"
psql -c "CREATE TABLE prices (id bigint PRIMARY KEY, cents integer NOT NULL)"
uvicorn --workers 4 service:app
curl -X POST "localhost:8000/prices/1?cents=1250"
curl localhost:8000/prices/1 "localhost:8000/prices?id=1&id=2"
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from psycopg_pool import AsyncConnectionPool

import seawall

pool = AsyncConnectionPool(min_size=1, max_size=8, open=False)
wall = seawall.Seawall(os.environ.get("REDIS_URL", "redis://127.0.0.1"))
database = wall.origin("database", max_concurrency=8, fleet_concurrency=20)


async def query_prices(ids: list[int]) -> dict[int, int]:
    async with pool.connection() as connection:
        rows = await connection.execute("SELECT id, cents FROM prices WHERE id = ANY(%s)", [ids])
        return {id: cents async for id, cents in rows}


@wall.cached(ttl=300, origin=database, stale_if_error=3600, batch_loader=query_prices)
async def price(id: int) -> int | None:
    return (await query_prices([id])).get(id)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pool:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(seawall.Unavailable)
async def unavailable(request: Request, error: seawall.Unavailable) -> JSONResponse:
    return JSONResponse({"detail": "Try again shortly"}, 503, {"Retry-After": "2"})


@app.get("/prices/{id}")
async def read_price(id: int) -> int:
    cents = await price(id)
    if cents is None:
        raise HTTPException(404)
    return cents


@app.get("/prices")
async def read_prices(id: Annotated[list[int], Query(max_length=500)]) -> list[int | None]:
    return await price.get_many(id)


@app.post("/prices/{id}")
async def write_price(id: int, cents: int) -> None:
    async with pool.connection() as connection:
        upsert = "INSERT INTO prices VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET cents = excluded.cents"
        await connection.execute(upsert, [id, cents])
    await price.ainvalidate(id)  # after the commit
