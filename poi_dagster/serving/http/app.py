"""The routes."""

from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import Body, FastAPI, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import ASGIApp, Scope

from poi_dagster.common.version import VERSION
from poi_dagster.errors import BadField, NotFound, PoiError
from poi_dagster.serving.completing import event_change, place_changes
from poi_dagster.serving.filters import public_categories
from poi_dagster.serving.http import asking, schemas
from poi_dagster.serving.http.cities import Cities
from poi_dagster.serving.http.city_metrics import CityGauges, TimedAnswers
from poi_dagster.serving.http.direct import DirectPosts
from poi_dagster.serving.http.guard import Guard, problem
from poi_dagster.serving.http.pages import add_page
from poi_dagster.serving.http.similar import add_similar
from poi_dagster.serving.incoming import (
    MAX_TEXT,
    NewCheckin,
    NewEvent,
    NewFeedback,
    NewId,
    PlaceChanges,
    Time,
)
from poi_dagster.serving.live import Receipt
from poi_dagster.serving.lookups import known_event, known_user, second_of, venue_of
from poi_dagster.serving.marked import marked_places
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import STILL_IN_WEIGHTS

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
        version=VERSION,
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
    _add_city_routes(app, cities, TimedAnswers(cities, registry), tiles)
    _add_corrections(app, cities)
    _add_events(app, cities)
    _add_feedback(app, cities)
    _add_monitoring(app, cities, registry)
    add_similar(app, cities)
    add_page(app, tiles)
    for kind in (PoiError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_problem)
    app.add_middleware(DirectPosts, api=app, names=["recommend", "add_checkins", "add_feedback"])
    return Guard(app, key, registry)


def _add_city_routes(app: FastAPI, cities: Cities, answers: TimedAnswers, tiles: str | None) -> None:
    @app.get("/cities", response_model=schemas.Site)
    async def list_cities() -> Response:
        """The cities that are served."""
        served = [asking.city_facts(await service.current()) for _, service in sorted(cities.served.items())]
        return _json({"cities": served, "tiles": tiles})

    @app.post("/cities/{city}/recommendations", response_model=list[schemas.Recommendation])
    async def recommend(city: str, ask: schemas.Ask) -> Response:
        """Where a user will go next, when and why. An unknown user gets a 404, unless more is said of them."""
        return _json(await answers.recommend(city, ask))

    @app.post("/cities/{city}/checkins", response_model=schemas.Stored)
    async def add_checkins(
        city: str, checkins: Annotated[list[NewCheckin], Body(max_length=schemas.MAX_CHECKINS)]
    ) -> Response:
        """Keeps them all, or none. They are on disk before the response, and count in the next answer."""
        return _stored(*await cities[city].add(checkins))

    @app.get("/cities/{city}/categories", response_model=list[schemas.Category])
    async def list_categories(city: str) -> Response:
        """The categories of the places that anyone may be offered, the commonest first."""
        return _json(public_categories((await cities[city].current()).present))

    @app.get("/cities/{city}/places", response_model=list[schemas.Place])
    async def list_places(city: str, user_id: QueryText = "") -> Response:
        """The most visited public places, for the page. With `user_id`, the places that this user has been to."""
        live = await cities[city].current()
        return _json(asking.own_places(live, user_id) if user_id else asking.public_places(live))

    @app.get("/cities/{city}/users", response_model=list[str])
    async def list_users(city: str, prefix: QueryText = "", after: QueryText = "") -> Response:
        """The first ids that start with `prefix` and sort after `after`, for the page."""
        return _json(asking.users_starting(await cities[city].current(), prefix, after))

    @app.get("/cities/{city}/users/{user_id:path}", response_model=list[schemas.PastVisit])
    async def list_visits(city: str, user_id: UserId, before: Time | None = None) -> Response:
        """A user's latest check-ins, oldest first."""
        return _json(asking.latest_visits(await cities[city].current(), user_id, before))


def _add_corrections(app: FastAPI, cities: Cities) -> None:
    erasing: dict[str, Any] = {
        "response_model": schemas.Erasure,
        "responses": {
            202: {
                "model": schemas.Erasure,
                "description": "The files will be erased once a run ends, or by Dagster.",
            }
        },
    }

    async def erased(city: str, user_id: str, only_history: bool) -> Response:
        is_done = await cities.forget(city, user_id, only_history)
        return _json({"erased": is_done, "note": STILL_IN_WEIGHTS.format(city=city)}, 200 if is_done else 202)

    @app.put("/cities/{city}/places/{poi_id:path}", response_model=schemas.ListedPlace)
    async def put_place(city: str, poi_id: Annotated[NewId, Path()], changes: PlaceChanges) -> Response:
        """Creates, corrects, closes or hides a place. It counts as listed in `--places`, from the next answer on."""
        live = await (service := cities[city]).current()
        poi_id, fields = place_changes(poi_id, changes, live.present)
        return _json(asking.listed_place(await service.put_place(poi_id, fields), poi_id))

    @app.post("/cities/{city}/users/{user_id:path}/merge", response_model=schemas.Merged)
    async def merge_user(city: str, user_id: Annotated[NewId, Path()], merge: schemas.Merge) -> Response:
        """Makes a guest's check-ins and feedback the user's, in every later answer and training. A retry is safe."""
        return _json((await cities[city].merge(user_id, merge.guest))._asdict())

    async def delete_checkin(city: str, user_id: UserId, time: Annotated[Time, Path()]) -> Response:
        """Deletes the user's check-in at that second, received or from the source."""
        live = await (service := cities[city]).catch_up()
        second = second_of(live, user_id := known_user(live, user_id), time)
        count = int((live.present.checkins(user_id).time == second).sum())
        await service.correct(live.received.delete, user_id, second, second)
        return _json({"deleted": count})

    async def forget_history(city: str, user_id: UserId) -> Response:
        """`poi forget --history`: erases the user's past, and lets them start again."""
        return await erased(city, user_id, only_history=True)

    async def forget(city: str, user_id: UserId) -> Response:
        """`poi forget`: takes the user out of the answers and the files, for good."""
        return await erased(city, user_id, only_history=False)

    user = "/cities/{city}/users/{user_id:path}"
    add = partial(app.router.add_api_route, methods=["DELETE"], route_class_override=_CheckinsRoute)
    add(f"{user}/checkins/{{time}}", delete_checkin, response_model=schemas.Deleted)
    add(f"{user}/checkins", forget_history, **erasing)
    add(user, forget, **erasing)


class _CheckinsRoute(APIRoute):
    """An id may itself hold `/checkins`, with the slash escaped. So only the unescaped word picks the route."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        after_id = scope.get("raw_path", b"").partition(b"/users/")[2].split(b"/")[1:]
        at = {"checkins": after_id[-1:], "{time}": after_id[-2:-1]}.get(self.path.rpartition("/")[2])
        # A slip such as a slash at the end must not turn the deletion of a check-in into that of a user.
        if b"checkins" in after_id if at is None else at != [b"checkins"]:
            return Match.NONE, {}
        return super().matches(scope)


def _add_events(app: FastAPI, cities: Cities) -> None:
    @app.put("/cities/{city}/events/{event_id:path}", response_model=schemas.Event)
    async def put_event(city: str, event_id: Annotated[NewId, Path()], event: NewEvent) -> Response:
        """Creates or replaces an event. It is on disk before the response, and counts in the next answer."""
        live = await (service := cities[city]).catch_up()
        event_id, fields, is_needed = event_change(event_id, event, live.present, live.sent_events)
        if is_needed:
            live = await service.correct(live.received.put_event, event_id, fields)
        return _json({"event_id": event_id, **fields, "poi_id": venue_of(live, event_id)})

    @app.delete("/cities/{city}/events/{event_id:path}", response_model=schemas.Deleted)
    async def delete_event(city: str, event_id: Annotated[NewId, Path()]) -> Response:
        """Cancels an event that was sent."""
        live = await (service := cities[city]).catch_up()
        await service.correct(live.received.put_event, known_event(live, event_id), None)
        return _json({"deleted": 1})


def _add_feedback(app: FastAPI, cities: Cities) -> None:
    @app.post("/cities/{city}/feedback", response_model=schemas.Stored)
    async def add_feedback(
        city: str, feedback: Annotated[list[NewFeedback], Body(max_length=schemas.MAX_CHECKINS)]
    ) -> Response:
        """Keeps it all, or none. It is on disk before the response, and counts in its user's next answer."""
        return _stored(*await cities[city].add_feedback(feedback))

    @app.get("/cities/{city}/feedback", response_model=list[schemas.MarkedPlace])
    async def list_marked_places(city: str, user_id: Annotated[NewId, Query()]) -> Response:
        """The places that the user has saved or dismissed, the latest first."""
        return _json(marked_places(await cities[city].current(), user_id))


def _add_monitoring(app: FastAPI, cities: Cities, registry: CollectorRegistry) -> None:
    registry.register(CityGauges(cities))

    @app.get("/health", response_model=dict[str, str])
    async def health() -> Response:
        """200 once a city is served. `status` is `degraded` while a release cannot be read, or writes fail."""
        if not cities.served:
            return problem(503, "No city is served yet.")
        return _json({"status": "degraded" if cities.is_degraded else "ok"})

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _stored(receipt: Receipt, notes: list[str]) -> Response:
    return _json(receipt._asdict() | ({"notes": notes} if notes else {}))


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
    status = 404 if isinstance(error, NotFound) else 422
    return problem(status, _printable(asking.in_field_names(error)), part, *error.path)


def _printable(part: Any) -> Any:
    return part.encode(errors="replace").decode() if isinstance(part, str) else part
