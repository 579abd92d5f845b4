from django.urls import path

from . import views

urlpatterns = [path("", views.catalogue), path("products/<int:id>", views.product)]
