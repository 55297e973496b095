"""A rejection becomes a 503 with Retry-After, behind real ASGI and WSGI servers."""

import asyncio
import contextlib
import http.client
import socket
import threading
import types
from wsgiref.simple_server import make_server

import aiohttp.web
import anyio
import django
import django.core.exceptions
import flask
import httpx
import pytest
import uvicorn
import werkzeug.exceptions
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.test import override_settings
from django.urls import path
from fastapi import FastAPI, HTTPException
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.testclient import TestClient
from loopback import PATIENCE, outcomes

import tripword.asgi
import tripword.flask
from tripword import Rejected
from tripword.serving import retry_after, started, started_async


@contextlib.contextmanager
def serve_asgi(app):
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def serve_wsgi(app):
    with make_server("127.0.0.1", 0, app) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def shop(breaker):
    @breaker
    def words():
        yield "t"
        yield "ea"

    @breaker
    async def words_async():
        yield "t"
        yield "ea"

    return types.SimpleNamespace(word=breaker(lambda: "tea"), words=words, words_async=words_async)


def fastapi_site(shop):
    app = FastAPI()
    app.add_middleware(tripword.asgi.Middleware)
    app.get("/plain")(lambda: PlainTextResponse(shop.word()))
    app.get("/broken")(lambda: 1 / 0)

    @app.get("/stream")
    async def stream():
        return StreamingResponse(await started_async(shop.words_async()))

    return serve_asgi(app)


def flask_site(shop):
    app = flask.Flask(__name__)
    tripword.flask.init_app(app)
    app.add_url_rule("/plain", "plain", shop.word)
    app.add_url_rule("/stream", "stream", lambda: started(shop.words()))
    app.add_url_rule("/broken", "broken", lambda: 1 / 0)
    return serve_wsgi(app)


@contextlib.contextmanager
def django_site(shop, asgi=False):
    async def stream_async(request):
        return StreamingHttpResponse(await started_async(shop.words_async()))

    def stream(request):
        return StreamingHttpResponse(started(shop.words()))

    urls = types.ModuleType("urls")
    urls.urlpatterns = [
        path("plain", lambda request: HttpResponse(shop.word())),
        path("stream", stream_async if asgi else stream),
        path("broken", lambda request: 1 / 0),
    ]
    if not settings.configured:
        settings.configure()
        django.setup()
    middleware = ["tripword.django.Middleware"]
    with (
        override_settings(ROOT_URLCONF=urls, MIDDLEWARE=middleware, ALLOWED_HOSTS=["*"]),
        serve_asgi(ASGIHandler()) if asgi else serve_wsgi(WSGIHandler()) as port,
    ):
        yield port


def django_asgi_site(shop):
    return django_site(shop, asgi=True)


@pytest.fixture(params=[fastapi_site, flask_site, django_site, django_asgi_site])
def get(request, shop):
    with request.param(shop) as port:
        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
            yield client.get


@pytest.mark.parametrize("page", ["/plain", "/stream"])
def test_a_rejection_is_a_503_with_retry_after(get, breaker, clock, page):
    assert get(page).text == "tea"
    for _ in range(3):
        breaker.acquire().failure()
    reply = get(page)
    assert (reply.status_code, reply.text) == (503, "Service Unavailable\n")
    clock.advance(int(reply.headers["Retry-After"]))
    assert 10 <= clock.elapsed <= 20
    assert get(page).text == "tea"


def test_other_errors_are_left_alone(get):
    assert get("/broken").status_code == 500


@pytest.mark.parametrize(("hint", "header"), [(None, "5"), (0, "1"), (0.05, "1"), (9.1, "10")])
def test_retry_after_is_whole_seconds_and_never_early(hint, header):
    assert retry_after(Rejected("supplier", "open", hint)) == header


def test_asgi_answers_a_task_groups_rejections_but_no_reply_that_has_begun(shop, breaker):
    app = FastAPI()
    app.add_middleware(tripword.asgi.Middleware)
    app.get("/late")(lambda: StreamingResponse(shop.words()))

    @app.get("/group")
    async def group():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, shop.word)

    breaker.force_open()
    with TestClient(app) as client:
        assert client.get("/group").status_code == 503
        with pytest.raises(Rejected):
            client.get("/late")


def test_a_started_stream_that_is_never_sent_ends_its_call(shop, breaker):
    async def close_async():
        await (await started_async(shop.words_async())).aclose()

    started(shop.words()).close()
    asyncio.run(close_async())
    assert breaker.snapshot().successes == 2


def test_a_started_stream_may_be_empty():
    async def nothing():
        for item in ():
            yield item

    async def collect():
        return [item async for item in await started_async(nothing())]

    assert list(started([])) == asyncio.run(collect()) == []


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (HTTPException(404), "ignored"),
        (HTTPException(429), "failures"),
        (HTTPException(502), "failures"),
        (RequestValidationError([]), "ignored"),
        (werkzeug.exceptions.NotFound(), "ignored"),
        (werkzeug.exceptions.FailedDependency(), "failures"),
        (aiohttp.web.HTTPFound("/"), "ignored"),
        (Http404(), "ignored"),
        (django.core.exceptions.PermissionDenied(), "ignored"),
        (django.core.exceptions.BadRequest(), "ignored"),
        (django.core.exceptions.DisallowedHost(), "ignored"),
        (http.client.HTTPException(), "failures"),
    ],
)
def test_a_views_answer_to_a_bad_request_is_no_failure_unless_named(make, error, outcome):
    def view():
        raise error

    usual, strict = make(), make(fail_on=type(error))
    for breaker in (usual, usual, strict):
        with pytest.raises(type(error)):
            breaker.call(view)
    assert (outcomes(usual), outcomes(strict)) == ({outcome: 2}, {"failures": 1})
