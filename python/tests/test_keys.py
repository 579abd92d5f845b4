import dataclasses
import datetime
import decimal
import enum
import inspect
import itertools
import typing
import uuid

import pytest

import seawall

UserId = typing.NewType("UserId", int)


class Colour(enum.IntEnum):
    RED = 1


class Point(typing.NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True)
class Page:
    number: int


def numbering(wall, function, **options):
    """Caches `function` so that it gives a new number for each key."""
    numbers = itertools.count()

    def next_number(*args, **kwargs):
        function(*args, **kwargs)
        return next(numbers)

    next_number.__wrapped__ = function
    return wall.cached(ttl=60, name="f", **options)(next_number)


def test_every_way_to_write_a_call_is_one_key(wall):
    def product(id: int, language: str = "en", *, draft=False): ...

    f = numbering(wall, product)
    assert {f(1), f(id=1), f(1, "en"), f(language="en", id=1), f(1, draft=False)} == {0}
    assert [f(1, "de"), f(2), f(1, draft=True)] == [1, 2, 3]
    f.invalidate(language="en", id=1)
    assert f(1) == 4


def test_a_call_that_the_function_would_refuse_is_never_a_hit(wall):
    def product(id: int, /, shop: int, *, page: int = 1): ...

    f = numbering(wall, product)
    assert f(1, 2) == f(1, 2) == 0
    for call in (
        lambda: f(1),
        lambda: f(1, 2, 1),
        lambda: f(id=1, shop=2),
        lambda: f(1, 2, shop=2),
        lambda: f(1, 2, x=1),
    ):
        with pytest.raises(TypeError):
            call()


@pytest.mark.parametrize("annotation", [int, "int", UserId, "UserId", typing.Annotated[int, "x"]])
def test_an_annotated_parameter_refuses_another_type(wall, annotation):
    def product(id): ...

    product.__annotations__["id"] = annotation
    f = numbering(wall, product)
    assert f(1) == f(Colour.RED) == 0
    for wrong in ("1", True, 1.0, None):
        for call in (f, f.invalidate):
            with pytest.raises(TypeError, match="takes int for 'id'"):
                call(wrong)


def test_any_other_argument_keeps_its_type(wall):
    f = numbering(wall, lambda value: None)
    noon = datetime.datetime(2030, 1, 1, 12)
    values = [1, "1", "'1'", True, "True", None, "None", "", 1.0, b"1", (1,), [1], {1}, frozenset({1}), {1: 1}, "(1)"]
    values += [("a,b",), ("a", "b"), ('a","b',), Colour.RED, Point(1), Page(1), Page(2), decimal.Decimal(1), 2**70, -1]
    values += [uuid.UUID(int=1), noon, noon.date(), noon.replace(tzinfo=datetime.timezone.utc), "\ud800", "\ud801", int]
    for _ in range(2):
        assert [f(value) for value in values] == list(range(len(values)))
    assert f({"a": 1, "b": {2, 3}}) == f({"b": {3, 2}, "a": 1})


def test_parts_never_run_together(wall):
    def pair(a: str, b: str): ...

    f = numbering(wall, pair)
    pairs = list(itertools.product(["", "a", ":", "a:", "\\", "a\\", "\\:"], repeat=2))
    for _ in range(2):
        assert [f(*pair) for pair in pairs] == list(range(len(pairs)))


def test_variadic_arguments_are_part_of_the_key(wall):
    f = numbering(wall, lambda *args, **kwargs: None)
    assert [f(), f(1), f(1, 2), f((1, 2)), f(a=1, b=2), f(b=2, a=1), f(1)] == [0, 1, 2, 3, 4, 4, 1]


def test_keys_are_spelled_as_in_rust_and_long_ones_are_hashed(redis):
    def listing(shop: int, sku: str): ...

    f = numbering(seawall.Seawall(redis.url), listing)
    assert [f(7, "a"), f(7, "a:b"), f(7, "x" * 100_000), f(7, "x" * 100_001), f(7, "x" * 100_000)] == [0, 1, 2, 3, 2]
    stored = {key.decode() for key in redis.client.keys("sw:f:*")}
    assert {"sw:f:7:a", "sw:f:7:a\\:b"} < stored
    assert max(map(len, stored)) < 100


@pytest.mark.parametrize("annotation", [str, object])
def test_the_native_hit_and_python_spell_every_length_alike(wall, annotation):
    def search(text): ...

    search.__annotations__["text"] = annotation
    f = numbering(wall, search)
    for length in (0, 253, 254, 255, 256, 257, 4093, 4094, 4095, 4200):
        for text in ("x" * length, "é" * length, f"#sha256{'x' * length}"):
            before = f(text)
            assert f(text) == before
            f.invalidate(text)
            assert f(text) != before


def test_an_argument_that_looks_like_a_hash_is_another_key(redis):
    def search(text: str): ...

    f = numbering(seawall.Seawall(redis.url), search)
    assert f("x" * 5000) == f("x" * 5000) == 0
    [stored] = redis.client.keys("sw:f:*")
    assert f(stored.decode().removeprefix("sw:f:")) == 1


def test_an_argument_without_a_stable_spelling_names_the_remedies(wall):
    class Shop:
        @wall.cached(ttl=60)
        def price(self, id: int): ...

    f = numbering(wall, lambda value: None)
    for call in (lambda: Shop().price(1), lambda: f([object()])):
        with pytest.raises(TypeError, match=r"`key=`.*`ignore=`"):
            call()


def test_methods_take_a_key_or_ignore_self(wall):
    class Shop:
        def __init__(self, name):
            self.name = name

        @wall.cached(ttl=60, key=lambda self, id: (self.name, id))
        def label(self, id):
            return f"{self.name} {id} {next(loads)}"

        @wall.cached(ttl=60, ignore="self")
        def rate(self, id: int):
            return next(loads)

    loads, a, b = itertools.count(), Shop("a"), Shop("b")
    assert [a.label(1), b.label(1), Shop("a").label(id=1)] == ["a 1 0", "b 1 1", "a 1 0"]
    assert str(inspect.signature(a.rate)) == "(id: int)"
    a.label.invalidate(1)
    assert [a.label(1), b.label(1)] == ["a 1 2", "b 1 1"]
    assert [a.rate(1), b.rate(1), *b.rate.get_many([1, 2])] == [3, 3, 3, 4]
    Shop.rate.invalidate(id=1)
    a.rate.invalidate_many([2])
    assert a.rate.get_many([1, 2]) == [5, 6]


def test_two_closures_never_share_a_name(wall):
    def times(factor):
        return wall.cached(ttl=60)(lambda number: factor * number)

    assert times(2)(5) == 10
    with pytest.raises(seawall.SetupError, match="name="):
        times(3)
