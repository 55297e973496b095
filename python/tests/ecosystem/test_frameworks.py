"""A guarded function is still a function to the frameworks that inspect it."""

import asyncio
import subprocess
import sys
import types
from typing import Annotated

import anyio
import celery
import django
import django.test
import flask
import flask.views
import pytest
from django.conf import settings
from django.http import JsonResponse
from django.urls import path
from django.views import View
from django.views.decorators.csrf import csrf_exempt
from fastapi import Depends, FastAPI, HTTPException
from loopback import PATIENCE
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from tripword import Breaker, Limits, ManualClock, Rejected

backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@pytest.fixture
def breaker():
    return Breaker("supplier", consecutive_failures=3, probes=1, clock=ManualClock())


def lookup(sku):
    if sku == 0:
        raise ConnectionError("down")
    return {"sku": sku}


def assert_guarded(ask):
    assert ask(7) == {"sku": 7}
    for _ in range(3):
        with pytest.raises(ConnectionError):
            ask(0)
    with pytest.raises(Rejected):
        ask(7)


@backends
@pytest.mark.parametrize("route", ["plain", "coroutine"])
def test_fastapi_endpoint(breaker, backend, route):
    app = FastAPI()

    @app.get("/plain/{sku}")
    @breaker
    def plain(sku: int) -> dict[str, int]:
        """Looks it up."""
        return lookup(sku)

    @app.get("/coroutine/{sku}")
    @breaker
    async def coroutine(sku: "Annotated[int, 'resolved in this module']") -> dict[str, int]:
        """Looks it up."""
        return lookup(sku)

    client = TestClient(app, backend=backend)
    assert client.get(f"/{route}/seven").status_code == 422
    assert_guarded(lambda sku: client.get(f"/{route}/{sku}").json())
    operation = app.openapi()["paths"][f"/{route}/{{sku}}"]["get"]
    assert (operation["summary"], operation["description"]) == (route.title(), "Looks it up.")


def plain(sku: int):
    return lookup(sku)


async def coroutine(sku: int):
    return lookup(sku)


def generator(sku: int):
    yield lookup(sku)


async def async_generator(sku: int):
    yield lookup(sku)


@backends
@pytest.mark.parametrize("dependency", [plain, coroutine, generator, async_generator])
def test_fastapi_dependency(breaker, backend, dependency):
    app = FastAPI()
    guarded = breaker(dependency)

    @app.get("/")
    def endpoint(found: Annotated[dict, Depends(guarded)]):
        return found

    client = TestClient(app, backend=backend)
    assert_guarded(lambda sku: client.get("/", params={"sku": sku}).json())
    app.dependency_overrides[guarded] = lambda: {"sku": 1}
    assert client.get("/").json() == {"sku": 1}


@pytest.mark.parametrize("dependency", [generator, async_generator])
def test_an_endpoints_error_passes_through_a_guarded_generator_dependency(dependency):
    breaker = Breaker("database", fail_on=ConnectionError)
    app = FastAPI()

    @app.get("/", dependencies=[Depends(breaker(dependency))])
    def endpoint():
        raise HTTPException(418)

    assert TestClient(app).get("/", params={"sku": 7}).status_code == 418
    assert breaker.snapshot().ignored == 1


@backends
@pytest.mark.parametrize("route", ["plain", "coroutine", "method"])
def test_starlette_route(breaker, backend, route):
    @breaker
    def plain(request):
        return JSONResponse(lookup(request.path_params["sku"]))

    @breaker
    async def coroutine(request):
        return JSONResponse(lookup(request.path_params["sku"]))

    class Shop:
        @breaker
        async def method(self, request):
            return JSONResponse(lookup(request.path_params["sku"]))

    views = (plain, coroutine, Shop().method)
    app = Starlette(routes=[Route(f"/{view.__name__}/{{sku:int}}", view) for view in views])
    client = TestClient(app, backend=backend)
    assert_guarded(lambda sku: client.get(app.url_path_for(route, sku=sku)).json())


@pytest.mark.parametrize("route", ["plain", "coroutine", "method"])
def test_flask_view(breaker, route):
    class Shop(flask.views.MethodView):
        @breaker
        def get(self, sku):
            return lookup(sku)

    app = flask.Flask(__name__)
    app.testing = True
    for view in (breaker(plain), breaker(coroutine), Shop.as_view("method")):
        app.add_url_rule(f"/{view.__name__}/<int:sku>", view_func=view)
    assert_guarded(lambda sku: app.test_client().get(f"/{route}/{sku}").json)


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
@pytest.mark.parametrize("route", ["plain", "coroutine", "method", "async_method"])
def test_django_view(breaker, server, route):
    @breaker
    @csrf_exempt
    def plain(request, sku):
        return JsonResponse(lookup(sku))

    @csrf_exempt
    @breaker
    async def coroutine(request, sku):
        return JsonResponse(lookup(sku))

    class Shop(View):
        @breaker
        def get(self, request, sku):
            return JsonResponse(lookup(sku))

    class AsyncShop(View):
        @breaker
        async def get(self, request, sku):
            return JsonResponse(lookup(sku))

    views = {"plain": plain, "coroutine": coroutine}
    views |= {"method": Shop.as_view(), "async_method": AsyncShop.as_view()}
    urls = types.ModuleType("urls")
    urls.urlpatterns = [path("<int:sku>", views[route])]
    if not settings.configured:
        settings.configure(ALLOWED_HOSTS=["testserver"], SECRET_KEY="test", LOGGING_CONFIG=None)
        django.setup()

    def ask(sku):
        if server == "wsgi":
            return django.test.Client().get(f"/{sku}").json()
        return asyncio.run(django.test.AsyncClient().get(f"/{sku}")).json()

    assert plain.csrf_exempt and coroutine.csrf_exempt
    with django.test.override_settings(ROOT_URLCONF=urls):
        assert_guarded(ask)


@pytest.mark.parametrize("bind", [False, True])
def test_celery_task(breaker, bind):
    def bound(self, sku):
        assert self.request.id
        return lookup(sku)

    function = bound if bind else plain
    app = celery.Celery(broker="memory://", set_as_current=False)
    task = app.task(bind=bind, shared=False)(breaker(function))
    assert task.name == f"{__name__}.{function.__name__}"
    with pytest.raises(TypeError, match="argument"):
        task.delay(1, 2)
    assert_guarded(lambda sku: task.apply([sku]).get())


@backends
def test_one_task_of_a_crowd_is_the_probe(backend):
    clock = ManualClock()
    breaker = Breaker("supplier", consecutive_failures=1, probes=1, cool_down=10, clock=clock)
    breaker.acquire().failure()
    clock.advance(10)
    answers = []

    async def main():
        answered = anyio.Event()
        guarded = breaker(answered.wait)

        async def call():
            try:
                await guarded()
                answers.append("through")
            except Rejected as rejection:
                answers.append(rejection.reason)

        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(call)
            await anyio.wait_all_tasks_blocked()
            answered.set()

    anyio.run(main, backend=backend)
    assert answers == ["probing"] * 19 + ["through"]
    assert breaker.state == "closed"


@backends
def test_an_anyio_cancel_scope_abandons_the_call(breaker, backend):
    async def main():
        with anyio.move_on_after(0) as scope:
            await breaker(anyio.sleep_forever)()
        return scope.cancelled_caught

    assert anyio.run(main, backend=backend)
    assert breaker.snapshot().abandoned == 1


def test_anyio_tasks_queue_for_a_slot():
    limits = Limits(max_requests=1, max_pending_requests=5, pending_timeout=PATIENCE)
    breaker = Breaker("supplier", limits=limits)

    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(6):
                tasks.start_soon(breaker(anyio.sleep), 0.001)

    anyio.run(main)
    assert breaker.snapshot().successes == 6


GEVENT = """
from gevent import monkey; monkey.patch_all()
import gevent, gevent.event
from tripword import *

def ask(guarded, *args):
    try:
        guarded(*args)
        return "through"
    except Rejected as rejection:
        return rejection.reason
"""
GEVENT_PROGRAMS = {
    "one greenlet of a crowd is the probe": """
clock = ManualClock()
breaker = Breaker("supplier", consecutive_failures=1, probes=1, cool_down=10, clock=clock)
breaker.acquire().failure()
clock.advance(10)
answered = gevent.event.Event()
crowd = [gevent.spawn(ask, breaker(lambda: answered.wait())) for _ in range(20)]
gevent.idle()
answered.set()
answers = [greenlet.get() for greenlet in crowd]
assert answers == ["through"] + ["probing"] * 19, answers
assert breaker.state == "closed"
""",
    "a timeout or a kill abandons the call": """
breaker = Breaker("supplier", clock=ManualClock())
with gevent.Timeout(0.001, False):
    breaker.call(gevent.sleep, 1000)
greenlet = gevent.spawn(breaker.call, gevent.sleep, 1000)
gevent.idle()
greenlet.kill()
assert breaker.snapshot().abandoned == 2, breaker.snapshot()
""",
    "a queued greenlet lets the slot's holder run": """
limits = Limits(max_requests=1, max_pending_requests=2, pending_timeout=20)
breaker = Breaker("supplier", limits=limits)
crowd = [gevent.spawn(ask, breaker(gevent.sleep), 0.001) for _ in range(3)]
answers = [greenlet.get() for greenlet in crowd]
assert answers == ["through"] * 3, answers
""",
}


@pytest.mark.parametrize("program", GEVENT_PROGRAMS)
def test_under_gevent(program):
    command = [sys.executable, "-c", GEVENT + GEVENT_PROGRAMS[program]]
    subprocess.run(command, check=True, timeout=PATIENCE)
