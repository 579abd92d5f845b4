import asyncio
import itertools
import threading
import time

import pytest
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template import Context, Engine
from django.template.response import SimpleTemplateResponse
from django.test import RequestFactory
from servers import together

from seawall.django import cache_page, depends_on

pytestmark = pytest.mark.usefixtures("models")


def get(path="/", **headers):
    return RequestFactory().get(path, headers=headers)


def numbered(change=lambda request, response: None, **options):
    """A view whose page is the number of renders before it."""
    numbers = itertools.count()

    @cache_page(60, **options)
    def view(request):
        response = HttpResponse(str(next(numbers)))
        change(request, response)
        return response

    return lambda request: int(view(request).content)


def test_a_page_is_rendered_once_for_the_fleet():
    renders = []

    def view(request):
        renders.append(1)
        time.sleep(0.3)
        return HttpResponse("page")

    fleet = [cache_page(60, cache=alias)(view) for alias in ("default", "elsewhere")]
    responses = together(20, lambda n: fleet[n % 2](get()))
    assert {(it.content, it["Cache-Control"]) for it in responses} == {(b"page", "max-age=60")}
    assert len(renders) == 1
    assert len(set(map(id, responses))) == 20


def test_an_async_view_is_rendered_once():
    numbers = itertools.count()

    @cache_page(60)
    async def view(request):
        await asyncio.sleep(0.05)
        return HttpResponse(str(next(numbers)))

    async def main():
        return await asyncio.gather(*(view(get()) for _ in range(20)))

    assert {it.content for it in asyncio.run(main())} == {b"0"}


def test_each_variant_is_rendered_once():
    def vary(request, response):
        time.sleep(0.1)
        response["Vary"] = "X-Shop"

    view = numbered(vary)
    pages = together(12, lambda n: view(get(x_shop=str(n % 3))))
    assert sorted(pages[:3]) == [0, 1, 2]
    assert pages == pages[:3] * 4
    assert [view(get("/?page=2")), view(RequestFactory().post("/"))] == [3, 4]


def test_a_page_that_begins_to_vary_on_more_is_not_shared():
    vary = ["X-Shop"]
    view = numbered(lambda request, response: response.__setitem__("Vary", ",".join(vary)))
    assert view(get(x_shop="a")) == 0
    vary.append("Cookie")
    assert [view(get(x_shop="b", cookie=f"user={user}")) for user in ("ann", "bob", "bob")] == [1, 2, 2]


def set_cookie(request, response):
    response.set_cookie("user", "ann")
    response["Vary"] = "Cookie"


@pytest.mark.parametrize(
    "change",
    [
        set_cookie,
        lambda request, response: response.__setitem__("Cache-Control", "private"),
        lambda request, response: setattr(response, "status_code", 500),
        lambda request, response: get_token(request),
    ],
)
def test_some_pages_are_never_shared_and_do_not_queue(change):
    view = numbered(lambda *pair: (change(*pair), everyone.wait(60)))
    everyone = threading.Barrier(1)
    assert view(get()) == 0
    everyone = threading.Barrier(4)
    assert sorted(together(4, lambda _: view(get()))) == [1, 2, 3, 4]


def test_a_page_that_reads_the_session_varies_on_the_cookie():
    def visit(user):
        request = get(cookie=f"sessionid={user}")
        request.session = SessionStore()
        return view(request)

    view = numbered(lambda request, response: request.session.get("user"))
    assert [visit("ann"), visit("bob"), visit("ann"), visit("bob")] == [0, 1, 0, 1]


def test_a_template_that_renders_late_is_cached_with_its_dependencies(models):
    product, numbers = models.Product.objects.create(), itertools.count()

    class Template:
        def render(self, context, request):
            return Engine().from_string("{{ number }}").render(Context(context))

    @cache_page(60)
    def view(request):
        return SimpleTemplateResponse(Template(), {"number": lambda: depends_on(product) or next(numbers)})

    view(get())  # Thrown away unrendered, which must free the key.
    assert [view(get()).render().content for _ in range(2)] == [b"0", b"0"]
    product.save()
    assert view(get()).render().content == b"1"
