# pyright: strict, reportUnnecessaryTypeIgnoreComment=error
from datetime import timedelta

from typing_extensions import assert_type

import seawall

wall = seawall.Seawall()


@wall.cached(ttl=300, origin=wall.origin("db"), stale_if_error=timedelta(hours=1))
def name(id: int, language: str = "en") -> str | None: ...


@wall.cached(ttl=300)
async def price(id: int) -> float:
    return 1.0


class Shop:
    @wall.cached(ttl=300, ignore="self")
    def stock(self, id: int) -> int:
        return 1

    @wall.cached(ttl=300, ignore="self")
    async def rating(self, id: int) -> float:
        return 1.0


async def use(shop: Shop) -> None:
    assert_type(name(1, language="de"), str | None)
    assert_type(name.get_many([1, 2]), list[str | None])
    assert_type(await price(1), float)
    assert_type(await price.get_many([1]), list[float])
    assert_type(shop.stock(1), int)
    assert_type(Shop.stock(shop, 1), int)
    assert_type(await shop.rating(id=1), float)
    shop.stock.invalidate(1)
    await price.ainvalidate(1)

    name("1")  # type: ignore[arg-type]
    name.invalidate("1")  # type: ignore[arg-type]
    await price("1")  # type: ignore[arg-type]
    shop.stock("1")  # type: ignore[arg-type]
    wall.cached(ttl=1, stale_if_eror=1)  # type: ignore[call-arg]
