"""Checks what a caller sends as a file's rows are checked, and completes it from the catalog."""

import re
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import numpy as np

from poi_dagster.data.checkin import Checkin, Sent, instant_and_clock
from poi_dagster.data.events.rules import CANCELLED_TITLE, YEARS_AHEAD, end_of
from poi_dagster.data.feedback import MICROSECONDS, Report, Standings
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.own_places import same_place_km
from poi_dagster.data.present import Present
from poi_dagster.data.privacy import is_personal_id
from poi_dagster.data.readers import checks
from poi_dagster.data.visits import HOUR, clock
from poi_dagster.errors import BadField
from poi_dagster.serving.incoming import NewCheckin, NewEvent, NewFeedback, PlaceChanges, Visit
from poi_dagster.store.received.corrections import SentEvents

SWAPPED = "The position looks swapped; give the latitude, then the longitude."


class Details(NamedTuple):
    """Of a place, in the order of a `Checkin`."""

    category: str
    latitude: float
    longitude: float
    name: str
    address: str


class EventChange(NamedTuple):
    event_id: str
    """As the city spells it."""
    fields: dict[str, Any]
    """As a row of the table `events`."""
    is_needed: bool
    """If not, the city has the event just so."""


def known_id(text: str, known: Container[str]) -> str:
    """As a file's reader spells it, unless the city has it as it is."""
    return text if text in known else checks.as_id(text, known)


def as_history(visits: Sequence[Visit], user_id: str, present: Present) -> list[Checkin]:
    """For one answer."""
    return _completed(
        [visit.model_copy(update={"user_id": user_id}) for visit in visits], present, ("checkins",)
    )


def to_keep(checkins: Sequence[NewCheckin], present: Present, start: float) -> tuple[list[Sent], list[str]]:
    """And what the caller should know about them. `start` is when the city's check-ins begin."""
    named = [
        checkin.model_copy(update={"user_id": known_id(checkin.user_id, present)}) for checkin in checkins
    ]
    rows, catalog, notes = _completed(named, present, (), are_kept=True), present.catalog, []
    for index, (given, row) in enumerate(zip(checkins, rows, strict=True)):
        notes += _time_notes(index, row.time, start)
        # The distance to a private place would give away where it is.
        if _has_position(given) and (place := catalog.place_of(row.poi_id)) >= 0 and present.public[place]:
            position = catalog.latitudes[place], catalog.longitudes[place]
            if km := checks.km_too_far(given.latitude, given.longitude, *position):
                notes.append(
                    f"[{index}] puts '{row.poi_id}' {km:,.0f} km from where it is; the id may be two places'."
                )
    return [Sent(row, given.id) for given, row in zip(checkins, rows, strict=True)], notes


def to_report(
    feedback: Sequence[NewFeedback], present: Present, start: float, standings: Mapping[str, Standings]
) -> tuple[list[Report], list[str]]:
    """As `to_keep`. A place must be one that the user could check in at with no position."""
    catalog, reports, notes = present.catalog, [], []
    for index, given in enumerate(feedback):
        user_id, poi_id, moment = known_id(given.user_id, present), known_id(given.poi_id, catalog), None
        place = _known_place(present, user_id, poi_id, None, is_kept=True)
        # What was saved or dismissed can be cleared, although the place has gone or become private since.
        if place < 0 and not (user_id in standings and poi_id in standings[user_id].places):
            raise BadField(f"The city has no place '{poi_id}' for this user; check the id.", index, "poi_id")
        if given.time is not None:
            position = catalog.centre if place < 0 else _details_of(present, place)[1:3]
            second = instant_and_clock(given.time, *position)[0]
            notes += _time_notes(index, second, start)
            moment = second * MICROSECONDS + given.time.microsecond
        reports.append(Report(user_id, poi_id, given.kind, moment, given.request_id or ""))
    return reports, notes


def _time_notes(index: int, second: int, start: float) -> list[str]:
    if checks.is_ahead(second):
        raise BadField("The time is more than a day ahead; check the clock.", index, "time")
    if checks.is_far_before(second, start):
        return [f"[{index}] is over {checks.FAR_YEARS} years before the city's others; check the clock."]
    return []


def place_changes(poi_id: str, changes: PlaceChanges, present: Present) -> tuple[str, dict[str, Any]]:
    """The place's id, and the fields to set."""
    catalog, poi_id = present.catalog, known_id(poi_id, present.catalog)
    fields = changes.model_dump(exclude_none=True)
    if poi_id in catalog.split_ids:
        raise BadField(
            f"'{poi_id}' is a different place to each of its users; give the place an id of its own.",
            "poi_id",
        )
    if {"latitude", "longitude"} & fields.keys() or poi_id not in catalog:
        if not _has_position(changes):
            raise BadField(
                "A new or moved place needs a latitude and a longitude (other than 0, 0).", "latitude"
            )
        if checks.looks_swapped(changes.latitude, changes.longitude, catalog.centre):
            raise BadField(SWAPPED, "latitude")
        return poi_id, fields
    place = catalog.place_of(poi_id)
    is_only_closed = fields.keys() <= {"closed"} and not present.public[place]
    # What its visitors said of a place that stays private is theirs, and goes when they are forgotten.
    if fields.get("private", catalog.private[place] or is_only_closed):
        return poi_id, fields
    # The list must be able to stand alone, as after a rollback to a release that lacks the place.
    known = _details_of(present, place)._asdict()
    return poi_id, {name: value for name, value in known.items() if value != ""} | fields


def event_change(event_id: str, event: NewEvent, present: Present, sent: SentEvents) -> EventChange:
    event_id, fields = known_id(event_id, sent), _event_fields(event, present)
    return EventChange(event_id, fields, fields != sent.get(event_id))


def _event_fields(event: NewEvent, present: Present) -> dict[str, Any]:
    def wall(when: date) -> datetime:
        moment = when if isinstance(when, datetime) else datetime(*when.timetuple()[:3])
        return clock(instant_and_clock(moment, *present.catalog.centre)[1])

    start, given = wall(event.start), wall(event.end) if event.end else None
    end = end_of(start, type(event.start) is date, given, type(event.end) is date)
    if end < start:
        raise BadField("The end is before the start; check both.", "end")
    if end.year > date.today().year + YEARS_AHEAD:
        raise BadField(
            f"The event ends over {YEARS_AHEAD} years ahead; give its real dates.",
            "end" if event.end else "start",
        )
    if re.match(CANCELLED_TITLE, event.title):
        raise BadField("The title says that the event is cancelled; delete the event instead.", "title")
    if (event.latitude is None) != (event.longitude is None):
        raise BadField("Give both a latitude and a longitude, or neither.", "latitude")
    if _has_position(event) and checks.looks_swapped(event.latitude, event.longitude, present.catalog.centre):
        raise BadField(SWAPPED, "latitude")
    return {
        **{name: getattr(event, name) or "" for name in ("title", "category", "venue")},
        **{
            name: getattr(event, name) if _has_position(event) else None for name in ("latitude", "longitude")
        },
        "start": start.isoformat(),
        "end": end.isoformat(),
        "published": event.published and wall(event.published).isoformat(),
        "source": event.source or "received",
    }


def _completed(
    visits: Sequence[Visit], present: Present, path: tuple[str, ...], are_kept: bool = False
) -> list[Checkin]:
    ids, checkins = [known_id(visit.poi_id, present.catalog) for visit in visits], []
    # One with no position borrows from its user's other check-ins here, or else from anyone's.
    described: dict[tuple[str, str | None], Visit] = {}
    for poi_id, visit in zip(ids, visits, strict=True):
        if _has_position(visit):
            described.setdefault((poi_id, visit.user_id), visit)
            if not is_personal_id(poi_id):
                described.setdefault((poi_id, None), visit)
    for index, (poi_id, visit) in enumerate(zip(ids, visits, strict=True)):
        user_id = visit.user_id or ""
        said = described.get((poi_id, visit.user_id)) or described.get((poi_id, None))
        if (place := _known_place(present, user_id, poi_id, said, are_kept)) >= 0:
            details = _details_of(present, place)
        elif said is None:
            # The same words for a private place as for an unknown one.
            raise BadField(
                f"The city has no place '{poi_id}' for this user; check the id, or give its latitude and longitude "
                "(other than 0, 0).",
                *path, index, "poi_id",
            )  # fmt: skip
        elif checks.looks_swapped(said.latitude, said.longitude, present.catalog.centre):
            raise BadField(SWAPPED, *path, index, "latitude")
        else:
            position = said.latitude or 0.0, said.longitude or 0.0
            details = Details(said.category or "", *position, said.name or "", said.address or "")
        time, local = instant_and_clock(visit.time, details.latitude, details.longitude)
        if visit.local_time:
            local = _as_if_utc(visit.local_time)
            if abs(local - time) > 14 * HOUR:
                raise BadField("No zone is that far from the time given.", *path, index, "local_time")
        checkins.append(Checkin(user_id, poi_id, time, local, *details))
    return checkins


def _known_place(present: Present, user_id: str, poi_id: str, said: Visit | None, is_kept: bool) -> int:
    """The place whose details the check-in takes, or -1. Someone else's private place is taken only for good cause."""
    catalog, place = present.catalog, present.own_place(user_id, poi_id)
    if place >= 0 or (place := catalog.place_of(poi_id)) < 0:
        return place
    if present.events and present.is_unused(np.array([place], np.int32))[0]:
        return -1 if said else place
    is_personal = not catalog.listed[place] and (is_personal_id(poi_id) or poi_id in catalog.split_ids)
    if present.public[place] and not (is_personal and (said or is_kept)):
        return place
    if not is_kept:
        return -1
    if catalog.listed[place] or (catalog.has_public_category[place] and not is_personal):
        return place
    if said is None:
        return -1 if is_personal or catalog.private[place] else place
    km = distance_km(to_points(said.latitude or 0.0, said.longitude or 0.0), catalog.points[place])
    return place if km <= same_place_km(poi_id) else -1


def _details_of(present: Present, place: int) -> Details:
    catalog = present.catalog
    position = float(catalog.latitudes[place]), float(catalog.longitudes[place])
    return Details(catalog.categories[place], *position, catalog.names[place], catalog.addresses[place])


def _has_position(said: Visit | PlaceChanges | NewEvent) -> bool:
    """As in a file, 0, 0 stands for none."""
    return None not in (said.latitude, said.longitude) and bool(said.latitude or said.longitude)


def _as_if_utc(clock: datetime) -> int:
    return int(clock.replace(tzinfo=UTC).timestamp())
