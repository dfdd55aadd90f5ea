"""What stands before every route: who may ask, how much, and the counts of what was asked."""

import asyncio
import hmac
import os
import re
import time
import traceback
from functools import cache

import orjson
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poi_dagster.common.progress import log
from poi_dagster.serving.http.direct import with_unread
from poi_dagster.serving.http.pages import PAGE_FILES
from poi_dagster.serving.http.schemas import MAX_BODY_BYTES

KEY_VARIABLE = "POI_API_KEY"
COUNTS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Where several workers keep their counts, so that any of them can report the sums."""
MAX_IN_FLIGHT, BODY_SECONDS = 128, 10
OPEN_PATHS = {*PAGE_FILES, "/health", "/openapi.json"}
"""These hold nothing of a city, and need no key."""
_LOCAL_HOST = re.compile(rb"(?i)(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")
_PROXY_HEADER = re.compile(rb"via|.*forwarded.*|.*-(real|client|connecting)-ip|x-envoy-.*")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
Headers = dict[bytes, bytes]


def problem(status: int, message: str, *path: str | int) -> Response:
    extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return Response(
        orjson.dumps({"detail": [{"loc": path, "msg": message}]}), status, extra, "application/json"
    )


def without_values(error: BaseException) -> str:
    """An error's type and where it was raised. Its message may hold an id or a position."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"


class Guard:
    """An application that passes requests on to another.

    Args:
        app: What it guards.
        key: Every request for data must then carry it. With none, only this machine's own names are answered.
        registry: Where the counts go.
    """

    def __init__(self, app: ASGIApp, key: str | None, registry: CollectorRegistry) -> None:
        self.app, self._key, self._in_flight = app, key and key.encode(), 0
        own = None if os.environ.get(COUNTS_VARIABLE) else registry
        if own is None:
            MultiProcessCollector(registry)
        requests = Counter("poi_requests", "Requests", ["route", "status"], registry=own)
        seconds = Histogram(
            "poi_request_seconds", "Time to answer", ["route"], registry=own, buckets=_BUCKETS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [
                    (b"cache-control", b"no-store"),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            if refusal := self._refusal(scope, dict(scope["headers"])) or await self._pass(
                scope, receive, sending
            ):
                await refusal(scope, receive, sending)
        except Exception as error:  # The application has answered it with a 500.
            log.error("A request failed with %s", without_values(error))
        # The route's pattern, since the path may hold a user's id.
        route = scope["route"].path if "route" in scope else "none"
        self._requests(route, status).inc()
        return self._seconds(route).observe(time.perf_counter() - started)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        # Otherwise a web page could reach this service under its own name, by pointing that name at 127.0.0.1.
        if not self._key and not _LOCAL_HOST.fullmatch(headers.get(b"host", b"")):
            return problem(403, f"With no {KEY_VARIABLE}, only localhost is served.", "header", "host")
        if not self._key and _is_forwarded(scope, headers):
            return problem(403, f"With no {KEY_VARIABLE}, a request through a proxy is not served.", "header")
        if _is_cross_site(headers) and (scope["method"], scope["path"]) != ("GET", "/"):
            return problem(403, "A page of another site may not call this service.", "header", "origin")
        if self._key and scope["path"] not in OPEN_PATHS:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._key):
                return problem(
                    401, "Send the key, as `Authorization: Bearer KEY`.", "header", "authorization"
                )
        kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if (
            scope["method"] in ("POST", "PUT")
            and kind != b"application/json"
            and scope["path"].startswith("/cities/")
        ):
            return problem(415, "Send JSON, with `Content-Type: application/json`.", "header", "content-type")
        return None

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """Hands the request on, or returns why not. The body is read first, so that a slow sender holds no place."""
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] != "http.request":
                        return problem(400, "The connection closed before the body's end.", "body")
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    if len(body) > MAX_BODY_BYTES:
                        return problem(413, f"The body is over {MAX_BODY_BYTES:,} bytes; split it.", "body")
        except TimeoutError:
            return problem(408, f"The body did not arrive within {BODY_SECONDS} seconds.", "body")
        if self._in_flight >= MAX_IN_FLIGHT and scope["path"] not in ("/health", "/metrics"):
            return problem(503, "Too many requests are waiting; try again in a moment.")
        self._in_flight += 1
        try:
            await self.app(scope, with_unread({"type": "http.request", "body": bytes(body)}, receive), send)
        finally:
            self._in_flight -= 1
        return None


def _is_forwarded(scope: Scope, headers: Headers) -> bool:
    """A proxy on this machine makes the whole world look local. nginx may add no header, but then speaks HTTP/1.0."""
    is_old = scope["http_version"] == "1.0" and scope["path"] not in OPEN_PATHS
    return is_old or any(map(_PROXY_HEADER.fullmatch, headers))


def _is_cross_site(headers: Headers) -> bool:
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2].lower() != headers.get(b"host", b"").lower()
