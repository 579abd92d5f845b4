"""Runs Django's own `BaseCacheTests` against the backend."""

import os
import sys

import django
from django.conf import settings
from django.test import TestCase, override_settings
from django.test.runner import DiscoverRunner

settings.configure(
    SECRET_KEY="for tests",
    INSTALLED_APPS=["cache"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}},
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    USE_TZ=False,
)
django.setup()

from cache import tests  # noqa: E402

backend = {"BACKEND": "seawall.django.SeawallCache", "LOCATION": os.environ["STORE"]}


# As for Django's own Redis backend, the three tests of culling don't apply: the store evicts.
@override_settings(CACHES=tests.caches_setting_for_tests(base=backend, exclude=tests.redis_excluded_caches))
class SeawallCacheTests(tests.BaseCacheTests, TestCase):
    pass


sys.exit(DiscoverRunner(verbosity=2).run_tests([f"{__name__}.SeawallCacheTests"]))
