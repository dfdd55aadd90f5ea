"""The routes."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any

import orjson
from fastapi import Body, FastAPI, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from poi_dagster.common.progress import left_to_rules
from poi_dagster.errors import BadField, PoiError, UnknownUser
from poi_dagster.live.forgotten import STILL_IN_WEIGHTS
from poi_dagster.serving.http import asking, schemas
from poi_dagster.serving.http.cities import Cities, UnknownCity
from poi_dagster.serving.http.guard import Guard, problem
from poi_dagster.serving.http.pages import add_page
from poi_dagster.serving.incoming import MAX_TEXT, NewCheckin, Time
from poi_dagster.store.home import Home

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Problem, "description": "The request is at fault, and nothing was stored."},
    503: {"model": schemas.Problem, "description": "Overloaded, or a store cannot be used. Try again."},
}
QueryText = Annotated[str, Query(max_length=MAX_TEXT)]
UserId = Annotated[str, Path(min_length=1, pattern=r"^[^\x00]*$")]


def create_app(home: Home, key: str | None = None, tiles: str | None = None) -> ASGIApp:
    """The service, for every released city.

    Args:
        home: Where the cities are kept.
        key: Every request for data must then carry it.
        tiles: Where the page gets map tiles, as a URL with {z}, {x} and {y}. With none, it fetches nothing.
    """
    cities, registry = Cities(home), CollectorRegistry()
    app = FastAPI(
        title="poi-dagster",
        version=version("poi-dagster"),
        description=f"A body may hold {schemas.MAX_BODY_BYTES:,} bytes. If the service has a key, send it as a "
        "bearer token.",
        lifespan=lambda _: cities.running(),
        responses=_PROBLEMS,
        redirect_slashes=False,
        # Its spans and logs would hold paths and messages, and so users' ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        # These pages would load scripts from another site.
        docs_url=None,
        redoc_url=None,
    )
    _add_city_routes(app, cities, tiles)
    _add_monitoring(app, cities, registry)
    add_page(app, tiles)
    for kind in (PoiError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_problem)
    return Guard(app, key, registry)


def _add_city_routes(app: FastAPI, cities: Cities, tiles: str | None) -> None:
    @app.get("/cities", response_model=schemas.Site)
    async def list_cities() -> Response:
        """The cities that are served."""
        served = [asking.city_facts(await service.current()) for _, service in sorted(cities.served.items())]
        return _json({"cities": served, "tiles": tiles})

    @app.post("/cities/{city}/recommendations", response_model=list[schemas.Recommendation])
    async def recommend(city: str, ask: schemas.Ask) -> Response:
        """Where a user will go next, when and why. An unknown user with no `checkins` gets a 404."""
        return _json(await cities[city].recommend(ask))

    @app.post("/cities/{city}/checkins", response_model=schemas.Stored)
    async def add_checkins(
        city: str, checkins: Annotated[list[NewCheckin], Body(max_length=schemas.MAX_CHECKINS)]
    ) -> Response:
        """Keeps them all, or none. They are on disk before the response, and count in the next answer."""
        return _json((await cities[city].add(checkins))._asdict())

    @app.delete(
        "/cities/{city}/users/{user_id:path}",
        response_model=schemas.Erasure,
        responses={
            202: {"model": schemas.Erasure, "description": "The files will be erased once a run ends."}
        },
    )
    async def forget(city: str, user_id: UserId) -> Response:
        """`poi forget`: takes the user out of the answers and the files, for good."""
        erased = await cities.forget(city, user_id.strip())
        note = STILL_IN_WEIGHTS.format(city=city)
        return _json({"erased": erased, "note": note}, 200 if erased else 202)

    @app.get("/cities/{city}/places", response_model=list[schemas.Place])
    async def list_places(city: str) -> Response:
        """The most visited public places, for the page."""
        return _json(asking.public_places(await cities[city].current()))

    @app.get("/cities/{city}/users", response_model=list[str])
    async def list_users(city: str, prefix: QueryText = "", after: QueryText = "") -> Response:
        """The first ids that start with `prefix` and sort after `after`, for the page."""
        return _json(asking.users_starting(await cities[city].current(), prefix, after))

    @app.get("/cities/{city}/users/{user_id:path}", response_model=list[schemas.PastVisit])
    async def list_visits(city: str, user_id: UserId, before: Time | None = None) -> Response:
        """A user's latest check-ins, oldest first."""
        return _json(asking.latest_visits(await cities[city].current(), user_id, before))


def _add_monitoring(app: FastAPI, cities: Cities, registry: CollectorRegistry) -> None:
    registry.register(_CityGauges(cities))

    @app.get("/health", response_model=dict[str, str])
    async def health() -> Response:
        """200 once a city is served. `status` is `degraded` while a release or a store cannot be read."""
        if not cities.served:
            return problem(503, "No city is served yet.")
        return _json({"status": "degraded" if cities.faults else "ok"})

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@dataclass(eq=False)
class _CityGauges(Collector):
    cities: Cities

    def collect(self) -> Iterator[GaugeMetricFamily]:
        release = GaugeMetricFamily("poi_release", "The release in service", labels=["city"])
        checkins = GaugeMetricFamily("poi_checkins", "Check-ins that the answers draw on", labels=["city"])
        by_rules = GaugeMetricFamily(
            "poi_texts_by_rules", "Texts that the rules wrote in place of a chat model", labels=["city"]
        )
        for city, service in self.cities.served.items():
            served, crowd = service.live.city, service.live.present.crowd
            release.add_metric([city], served.release.number)
            checkins.add_metric([city], crowd.count(crowd.end))
            by_rules.add_metric([city], left_to_rules(served.context.tally.counts()))
        yield from (release, checkins, by_rules)
        yield GaugeMetricFamily(
            "poi_faults", "Releases and stores that cannot be read", len(self.cities.faults)
        )


def _json(value: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY), status, None, "application/json")


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # The value is left out, since it need not be one that JSON can hold.
        faults = [
            {
                "loc": [_printable(part) for part in fault["loc"]],
                "msg": _printable(fault["msg"].removeprefix("Value error, ")),
            }
            for fault in error.errors()[:20]
        ]
        return _json({"detail": faults}, 422)
    if isinstance(error, HTTPException):
        response = problem(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if not isinstance(error, BadField):
        return problem(503, str(error))
    part = "path" if error.path and error.path[0] in request.path_params else "body"
    status = 404 if isinstance(error, UnknownCity | UnknownUser) else 422
    return problem(status, _printable(asking.in_field_names(error)), part, *error.path)


def _printable(part: Any) -> Any:
    return part.encode(errors="replace").decode() if isinstance(part, str) else part
