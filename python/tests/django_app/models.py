import uuid

from django.db import models


class Brand(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class Label(models.Model):
    pass


class Product(models.Model):
    name = models.TextField(default="old")
    brand = models.ForeignKey(Brand, models.SET_NULL, null=True)
    labels = models.ManyToManyField(Label)

    class Meta:
        db_table = "products"


class Offer(Product):
    class Meta:
        proxy = True


class Book(Product):
    pass


class Basket(models.Model):
    products = models.ManyToManyField(Product, through="Line")


class Line(models.Model):
    basket = models.ForeignKey(Basket, models.CASCADE)
    product = models.ForeignKey(Product, models.CASCADE)
