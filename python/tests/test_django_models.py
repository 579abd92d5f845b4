import itertools
import unittest

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django import test
from django.core.cache import cache
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, connections, transaction
from servers import together

import seawall
from seawall.django import depends_on, wall


@pytest.fixture
def product(models):
    return models.Product.objects.create(brand=models.Brand.objects.create())


def elsewhere(work):
    """Runs `work` on another thread, and so on other connections."""

    def run(_):
        try:
            return work()
        finally:
            connections.close_all()

    return together(1, run)[0]


def name_of(product, using="default"):
    def load():
        depends_on(product)
        return type(product).objects.using(using).get(pk=product.pk).name

    return cache.get_or_set(f"name:{product.pk}", load)


def rename(product, name):
    product.name = name
    product.save()


def is_invalidated(write, *dependency):
    numbers, key = itertools.count(), f"probe:{next(probes)}"

    def read():
        return cache.get_or_set(key, lambda: depends_on(*dependency) or next(numbers))

    assert read() == read() == 0
    write()
    return read() == 1


probes = itertools.count()

ROW_WRITES = {
    "save": lambda m, it: it.save(),
    "save by proxy": lambda m, it: m.Offer.objects.get(pk=it.pk).save(),
    "save with a text key": lambda m, it: m.Product(pk=f"0{it.pk}").save(),
    "delete": lambda m, it: m.Product.objects.filter(pk=it.pk).delete(),
    "add a label": lambda m, it: it.labels.add(m.Label.objects.create()),
    "add from the other side": lambda m, it: m.Label.objects.create().product_set.add(it),
    "add through a model": lambda m, it: m.Line.objects.create(basket=m.Basket.objects.create(), product=it),
}
BULK_WRITES = {
    "update": lambda m, it: m.Product.objects.filter(pk=it.pk).update(name="new"),
    "aupdate": lambda m, it: async_to_sync(m.Offer.objects.all().aupdate)(name="new"),
    "bulk_update": lambda m, it: m.Product.objects.bulk_update([it], ["name"]),
    "bulk_create": lambda m, it: m.Product.objects.bulk_create([m.Product()]),
    "set null": lambda m, it: it.brand.delete(),
}


@pytest.mark.parametrize("name", ROW_WRITES | BULK_WRITES)
def test_a_write_invalidates_its_row_and_its_model(models, name):
    def check(dependency):
        product = models.Product.objects.create(brand=models.Brand.objects.create())
        return is_invalidated(lambda: (ROW_WRITES | BULK_WRITES)[name](models, product), dependency or product)

    assert check(None)
    assert check(models.Product)
    assert check(models.Product.objects.create()) == (name in BULK_WRITES)


@pytest.mark.parametrize("unlink", [lambda label: label.product_set.clear(), lambda label: label.delete()])
def test_losing_a_link_invalidates_the_row(models, product, unlink):
    label = product.labels.create()
    assert is_invalidated(lambda: unlink(label), product)


def test_a_child_and_its_parent_share_a_row(models):
    book = models.Book.objects.create()
    assert is_invalidated(models.Product.objects.get(pk=book.pk).save, book)
    assert is_invalidated(book.save, models.Product, book.pk)


def test_rows_follow_the_convention(models, product):
    assert is_invalidated(lambda: wall().invalidate_tag(f"products:{product.pk}"), product)
    assert is_invalidated(lambda: wall().invalidate_tag("products"), models.Product)
    assert is_invalidated(product.brand.save, models.Brand, product.brand.pk.hex)
    assert is_invalidated(lambda: models.Product.objects.create(pk=10**9), models.Product, 10**9)


def test_a_dependency_that_nothing_would_invalidate_is_an_error(models, product):
    with pytest.raises(ImproperlyConfigured, match=r"watch\(Label\)"):
        cache.get_or_set("key", lambda: depends_on(models.Label))
    with pytest.raises(ImproperlyConfigured, match="CACHES"):
        seawall.Seawall().cached(ttl=60)(lambda: depends_on(product))()


def test_an_invalidation_holds_from_the_commit_and_before_other_hooks(product):
    seen = []
    assert name_of(product) == "old"
    with transaction.atomic():
        transaction.on_commit(lambda: seen.append(elsewhere(lambda: name_of(product))))
        rename(product, "new")
        assert name_of(product) == "new"
        assert elsewhere(lambda: name_of(product)) == "old"
    assert seen == ["new"]


def test_nothing_uncommitted_is_stored(product):
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("UPDATE products SET name = 'never'")
        assert name_of(product) == async_to_sync(sync_to_async(name_of))(product) == "never"
        read = sync_to_async(lambda: type(product).objects.get(pk=product.pk).name)
        assert async_to_sync(cache.aget_or_set)("async", read) == "never"
        transaction.set_rollback(True)
    assert name_of(product) == "old"
    assert cache.get("async") is None


def test_a_load_that_makes_the_first_write_stores_nothing(models):
    with transaction.atomic():
        cache.get_or_set("key", lambda: models.Label.objects.create().pk)
        transaction.set_rollback(True)
    assert cache.get("key") is None


def test_a_transaction_that_only_reads_still_caches(product):
    with transaction.atomic():
        product.refresh_from_db()
        name_of(product)
    assert cache.get(f"name:{product.pk}") == "old"


def test_an_old_snapshot_is_not_stored(models, product):
    with transaction.atomic("snapshot"):
        models.Product.objects.using("snapshot").count()
        elsewhere(lambda: rename(product, "new"))
        assert name_of(product, "snapshot") == "old"
    assert name_of(product) == "new"


@pytest.mark.parametrize("style", ["delete", "decorator"])
def test_an_explicit_invalidation_is_repeated_at_the_commit(models, product, style):
    rows = models.Product.objects.filter(pk=product.pk)
    name = wall().cached(ttl=60, name=f"name-{product.pk}")(lambda: rows.get().name)
    read, invalidate = name, name.invalidate
    if style == "delete":
        read, invalidate = (lambda: cache.get_or_set("key", lambda: rows.get().name)), (lambda: cache.delete("key"))
    with transaction.atomic():
        invalidate()
        rows.update(name="new")
        assert elsewhere(read) == "old"
        assert read() == "new"
        assert cache.get("key") is None
    assert read() == "new"


def test_set_values_act_at_once_and_outlive_the_commit(product):
    with transaction.atomic():
        product.save()
        assert cache.add("lock", "mine")
        assert cache.get("lock") == elsewhere(lambda: cache.get("lock")) == "mine"
        cache.delete("lock")
        assert elsewhere(lambda: cache.add("lock", "theirs"))
    assert cache.get("lock") == "theirs"


def test_a_clear_is_repeated_at_the_commit_for_loaded_values_alone(product):
    with transaction.atomic():
        cache.clear()
        cache.set("session", 1)
        elsewhere(lambda: cache.get_or_set("loaded", "old"))
    assert cache.get_many(["session", "loaded"]) == {"session": 1}


def test_a_manual_transaction_counts_too(product):
    transaction.set_autocommit(False)
    try:
        rename(product, "new")
        assert elsewhere(lambda: name_of(product)) == "old"
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert name_of(product) == "new"


def test_a_users_test_case_caches_and_invalidates(product):
    class Users(test.TestCase):
        def runTest(self):
            rename(product, "first")
            with self.assertNumQueries(1):
                assert name_of(product) == name_of(product) == "first"
            rename(product, "second")
            assert name_of(product) == "second"

    result = unittest.TestResult()
    unittest.TestSuite([Users()]).run(result)
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])
