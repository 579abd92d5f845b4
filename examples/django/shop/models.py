from __future__ import annotations

from django.db import models


class Product(models.Model):
    name: models.CharField[str, str] = models.CharField(max_length=100)
    price: models.PositiveIntegerField[int, int] = models.PositiveIntegerField(help_text="In cents")
