from django.apps import AppConfig

from seawall.django import watch


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self) -> None:
        watch(self.get_model("Product"))
