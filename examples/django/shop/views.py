"""Nothing here invalidates: the values say what they depend on, and a commit does the rest."""

from django.core.cache import cache
from django.forms import modelform_factory
from django.http import Http404, HttpRequest, JsonResponse

from seawall.django import cache_page, depends_on, wall

from .models import Product

WRITES_PER_MINUTE = 20

ProductForm = modelform_factory(Product, fields=["name", "price"])
database = wall().origin("database", fleet_concurrency=20)


@wall().cached(ttl=300, origin=database, stale_if_error=3600)
def find_product(id: int) -> Product | None:
    # By its key, so that creating the row ends its cached absence.
    depends_on(Product, id)
    return Product.objects.filter(pk=id).first()


@cache_page(300)
def catalogue(request: HttpRequest) -> JsonResponse:
    depends_on(Product)
    return JsonResponse({"products": list(Product.objects.order_by("name").values("id", "name"))})


def product(request: HttpRequest, id: int) -> JsonResponse:
    if request.method == "POST":
        if is_over_limit(request):
            return JsonResponse({"error": "too many writes"}, status=429)
        form = ProductForm(request.POST, instance=Product(pk=id))
        if not form.is_valid():
            return JsonResponse(form.errors, status=400)
        form.save()
    found = find_product(id)
    if found is None:
        raise Http404
    return JsonResponse({"name": found.name, "price": found.price})


def is_over_limit(request: HttpRequest) -> bool:
    key = f"writes:{request.META['REMOTE_ADDR']}"
    cache.add(key, 0, 60)
    return cache.incr(key) > WRITES_PER_MINUTE
