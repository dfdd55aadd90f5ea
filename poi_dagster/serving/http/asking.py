"""From a request to its answer."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any, cast

import numpy as np

from poi_dagster.common.progress import log
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Query
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.readers.checks import id_fault
from poi_dagster.data.visits import clock
from poi_dagster.errors import BadField, MissingLibrary, PoiError
from poi_dagster.serving.answers import Row
from poi_dagster.serving.completing import as_history, known_id
from poi_dagster.serving.filters import Filters
from poi_dagster.serving.http.offline import RANKED_BY_RULES
from poi_dagster.serving.http.schemas import LISTED_PLACES, LISTED_USERS, LISTED_VISITS, Ask
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.lookups import known_user
from poi_dagster.serving.paging import LaterPage
from poi_dagster.serving.queries import paged_query


class NeedsChatModel(BadField):
    def __init__(self, method: str) -> None:
        super().__init__(
            f"Here {method} ranks by asking a chat model, and no request waits on one; name another method, or "
            "use `poi recommend`.",
            "method",
        )


def method_for(live: LiveCity, ask: Ask) -> str:
    if ask.method is not None and ask.method not in live.answers.methods:
        raise BadField(f"The city serves {', '.join(live.answers.methods)}; choose one.", "method")
    return ask.method or live.answers.best[Question.of(ask.at is not None, ask.new)]


def answer(live: LiveCity, ask: Ask) -> list[Row]:
    (query, later), method, before = _query(live, ask), method_for(live, ask), _ranked_by_rules(live)
    (rows,) = live.answers.rows(live.present, [query], method, ask.k, ask.explain, later)
    if live.answers.recommender(method).is_slow and _ranked_by_rules(live) > before:
        raise NeedsChatModel(method)
    return rows


def answer_together(live: LiveCity, asks: Sequence[Ask]) -> list[list[Row] | Exception]:
    """For first pages, by methods that are not slow. Like requests share a batch, and one that fails harms no other."""
    outcomes: dict[int, list[Row] | Exception] = {}
    groups: dict[tuple[Any, ...], dict[int, Query]] = {}
    for index, ask in enumerate(asks):
        try:
            query, _ = _query(live, ask)
            # One that is to be explained is a group of its own.
            kind = method_for(live, ask), ask.k, ask.explain, ask.explain and index, ask.new_share
            groups.setdefault((*kind, query.question, query.time_given), {})[index] = query
        except Exception as error:  # Its own request raises it.
            outcomes[index] = error
    for (method, k, explain, *_), queries in groups.items():
        answers: Sequence[list[Row] | Exception]
        try:
            answers = live.answers.rows(live.present, list(queries.values()), method, k, explain)
        except Exception as error:
            if len(queries) > 1:
                log.warning(
                    "A batch failed with %s, so its requests are answered singly.", type(error).__name__
                )
            answers = [error] if len(queries) == 1 else [answer_together(live, [asks[i]])[0] for i in queries]
        outcomes.update(zip(queries, answers, strict=True))
    return [outcomes[index] for index in range(len(asks))]


def _query(live: LiveCity, ask: Ask) -> tuple[Query, LaterPage | None]:
    named = {ask.user_id, *(visit.user_id for visit in ask.checkins or ())}
    owners = {known_id(user_id, live.present) for user_id in named if user_id}
    if len(owners) > 1:
        raise BadField("These are not all one user's; give one user's check-ins.", "checkins")
    if not owners and ask.checkins is None and ask.position is None and not ask.likes:
        raise BadField(
            "Say who it is for, with user_id, checkins or both. A newcomer's checkins are [].", "user_id"
        )
    user_id = next(iter(owners), "")
    history = None if ask.checkins is None else as_history(ask.checkins, user_id, live.present)
    filters = cast(
        Filters, {name: getattr(ask, name) for name in ask.model_fields_set & Filters.__annotations__.keys()}
    )
    return paged_query(
        live, ask.page, user_id, history, ask.at, ask.after, filters, ends_with_history=ask.user_id is None
    )


def warm_up(live: LiveCity, methods: set[str]) -> set[str]:
    """Loads and asks each question's default method, and those of `methods` that it has. Returns all of these.

    A method that needs a chat model to rank, or a library that is not installed, is passed over as a default.
    """
    someone = next(iter(live.present.user_ids), None)
    works: dict[str, bool] = {}

    def is_usable(method: str) -> bool:
        if method not in works:
            try:
                answer(live, Ask(user_id=someone, method=method, checkins=[]))
                works[method] = True
            except NeedsChatModel:
                works[method] = False
            except MissingLibrary as error:
                log.warning("%s: %s The next best method answers in its place.", live.city.city, error)
                works[method] = False
        return works[method]

    # Otherwise each early request would have to find some.
    live.present.catalog.neighbours(live.present.catalog.places)
    for question in QUESTIONS:
        ranked = live.answers.best_methods(question)
        live.answers.best[question] = next(filter(is_usable, ranked), ranked[0])
    return set(filter(is_usable, {*works, *methods} & set(live.answers.methods)))


def in_field_names(error: PoiError) -> str:
    """The message, with the request's fields in place of the command's options."""
    message = str(error).replace("--near and --within (near and within_km)", "near and within_km")
    message = message.replace("`poi categories`", "GET categories")
    return re.sub(r"--(at|after)\b", r"`\1`", message.replace("with --history", "in `checkins`"))


def city_facts(live: LiveCity) -> Row:
    present, city = live.present, live.city
    return {
        "city": city.city,
        "release": city.release.number,
        "methods": live.answers.methods,
        "trial": live.trial and live.trial.described(),
        "live": live.is_live,
        "users": len(present.user_ids),
        "checkins": present.checkin_count,
        "folded": present.checkin_count - present.stay_count,
        "latest": clock(present.last_clock),
        "places_version": live.places_version,
        "synthetic": city.settings.source.synthetic,
    }


def public_places(live: LiveCity) -> list[Row]:
    """The most visited of those that anyone may be offered."""
    catalog, crowd = live.present.catalog, live.present.crowd
    places = catalog.places[live.present.public & ~catalog.closed]
    order = np.argsort(-crowd.counts(crowd.end)[places], kind="stable")[:LISTED_PLACES]
    return [_place(catalog, place) for place in places[order].tolist()]


def own_places(live: LiveCity, user_id: str) -> list[Row]:
    """The open ones that the user has been to, the most visited first."""
    catalog, visits = live.present.catalog, live.present.checkins(known_id(user_id, live.present))
    places, counts = np.unique(visits.place[~catalog.closed[visits.place]], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:LISTED_PLACES]
    return [_place(catalog, place) for place in places[order].tolist()]


def users_starting(live: LiveCity, prefix: str, after: str) -> list[str]:
    """Less any id that an earlier release took in and that no URL can reach."""
    users = (user for user in live.present.user_ids if user > after and user.startswith(prefix))
    return list(islice((user for user in users if not id_fault(user)), LISTED_USERS))


def latest_visits(live: LiveCity, user_id: str, before: datetime | None) -> list[Row]:
    if (user_id := known_id(user_id, live.present)) not in live.standings:
        user_id = known_user(live, user_id)
    visits = live.present.visits(user_id)
    if before is not None:
        visits = live.present.query(user_id, visits, before, time_given=True).history
    visits = visits[-LISTED_VISITS:]
    return [
        _place(live.present.catalog, place)
        | {"time": datetime.fromtimestamp(time, timezone(timedelta(minutes=round((local - time) / 60))))}
        for place, time, local in zip(visits.place, visits.time.tolist(), visits.local.tolist(), strict=True)
    ]


def listed_place(live: LiveCity, poi_id: str) -> Row:
    catalog = live.present.catalog
    place = catalog.place_of(poi_id)
    flags = {"closed": bool(catalog.closed[place]), "private": bool(catalog.private[place])}
    hours = {"opening_hours": found.text if (found := catalog.hours.schedules.get(place)) else ""}
    return _place(catalog, place) | {"address": catalog.addresses[place]} | hours | flags


def _place(catalog: Catalog, place: int) -> Row:
    return {
        "poi_id": catalog.shown_ids[place],
        "name": catalog.names[place],
        "category": catalog.categories[place],
        "latitude": float(catalog.latitudes[place]),
        "longitude": float(catalog.longitudes[place]),
    }


def _ranked_by_rules(live: LiveCity) -> int:
    counts = live.city.tally.counts()
    return sum(counts.get(name, 0) for name in RANKED_BY_RULES)
