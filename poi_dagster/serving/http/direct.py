"""A short way to the busiest routes."""

import inspect
import json
from collections.abc import Collection

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poi_dagster.errors import PoiError


class DirectPosts:
    """Middleware that hands a valid body straight to its endpoint, and anything else to FastAPI, to word the error.

    FastAPI's own routing and reading of a request would take a tenth of an answer's time.

    Args:
        app: The rest of the way.
        api: What has the routes and the handlers of errors.
        names: Of POST routes whose endpoints take the path's texts and then the body, and return a response.
    """

    def __init__(self, app: ASGIApp, api: FastAPI, names: Collection[str]) -> None:
        self.app, self._on_error = app, api.exception_handlers[PoiError]
        routes = {route.name: route for route in api.routes if isinstance(route, APIRoute)}
        self._routes = [(routes[name], _body_type(routes[name])) for name in names]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route, body_type in self._routes if scope.get("method") == "POST" else ():
            if found := route.path_regex.match(scope["path"]):
                message = await receive()  # The guard has made it the whole body.
                try:
                    body = body_type.validate_python(json.loads(message["body"]))
                except (ValueError, RecursionError):
                    return await self.app(scope, with_unread(message, receive), send)
                scope["route"], scope["path_params"] = route, found.groupdict()
                try:
                    response = await route.endpoint(*found.groups(), body)
                except PoiError as error:
                    response = await self._on_error(Request(scope), error)  # type: ignore[misc]
                return await response(scope, receive, send)
        return await self.app(scope, receive, send)


def with_unread(message: Message, receive: Receive) -> Receive:
    """Gives that message, and then those of `receive`."""
    unread = [message]

    async def receiving() -> Message:
        return unread.pop() if unread else await receive()

    return receiving


def _body_type(route: APIRoute) -> TypeAdapter:
    *_, body = inspect.signature(route.endpoint).parameters.values()
    return TypeAdapter(body.annotation)
