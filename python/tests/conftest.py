import importlib
import uuid

import django
import pytest
import servers
from django.conf import settings
from django.core.cache import caches
from django.core.management import call_command

import seawall
import seawall.django


@pytest.fixture(scope="session")
def shared_redis():
    server = servers.Redis()
    yield server
    server.stop()


@pytest.fixture
def redis():
    """A server of the test's own, which it may stop."""
    server = servers.Redis()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as variables:
        yield variables


@pytest.fixture
def connect(shared_redis):
    """Each wall that it gives stands for one process of a fleet."""
    namespace = uuid.uuid4().hex
    return lambda: seawall.Seawall(shared_redis.url, namespace=namespace)


@pytest.fixture
def wall(connect):
    return connect()


@pytest.fixture(scope="session")
def django_project(postgres, shared_redis):
    """Sets Django up, and gives the test application's models."""
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
    database |= {"HOST": postgres["PGHOST"], "PORT": postgres["PGPORT"]}
    cache = {"BACKEND": "seawall.django.SeawallCache", "LOCATION": shared_redis.url}
    settings.configure(
        SECRET_KEY="for tests",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=["django_app"],
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        DATABASES={
            "default": database,
            # The level is the server's choice here, and Django knows nothing of it.
            "snapshot": database | {"OPTIONS": {"options": r"-c default_transaction_isolation=repeatable\ read"}},
        },
        CACHES={
            "default": cache,
            "other": cache | {"KEY_PREFIX": "other"},
            # An option that differs gives it a wall of its own, as another worker has.
            "elsewhere": cache | {"OPTIONS": {"local_size": 1 << 20}},
        },
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    models = importlib.import_module("django_app.models")
    seawall.django.watch(models.Product, models.Brand, models.Book)
    return models


@pytest.fixture
def models(django_project):
    caches["default"].clear()
    # The other wall hears of that a moment later, and would then drop what the test has cached.
    caches["elsewhere"].clear()
    return django_project
