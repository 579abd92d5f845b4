"""Seawall for Django.

CACHES = {"default": {"BACKEND": "seawall.django.SeawallCache", "LOCATION": "redis://127.0.0.1"}}
"""

from . import _connections
from ._backend import SeawallCache, wall
from ._models import depends_on, watch
from ._pages import cache_page

__all__ = ["SeawallCache", "cache_page", "depends_on", "wall", "watch"]

_connections.install()
