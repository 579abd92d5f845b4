import os

CACHES = {
    "default": {
        "BACKEND": "seawall.django.SeawallCache",
        "LOCATION": os.environ.get("REDIS_URL", "redis://127.0.0.1"),
    }
}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "postgres"),
        "ATOMIC_REQUESTS": True,
    }
}
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
