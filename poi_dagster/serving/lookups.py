"""Finds the user, check-in or event that a caller names in a city as it is now."""

from datetime import UTC, datetime

import numpy as np

from poi_dagster.data.present import NO_VISITS
from poi_dagster.errors import BadField, NotFound, UnknownUser
from poi_dagster.serving.completing import known_id
from poi_dagster.serving.live import LiveCity


def known_user(live: LiveCity, user_id: str) -> str:
    """The id as the city spells it."""
    if (known := known_id(user_id, live.present)) not in live.present:
        raise UnknownUser(f"{live.city.city} has no user '{user_id}'; check the id.", "user_id")
    return known


def known_event(live: LiveCity, event_id: str) -> str:
    """The id as the city spells it."""
    if (known := known_id(event_id, live.sent_events)) not in live.sent_events:
        raise NotFound(
            f"{live.city.city} has not been sent an event '{event_id}'; check the id. One of the events file is "
            "cancelled in that file.",
            "event_id",
        )
    return known


def venue_of(live: LiveCity, event_id: str) -> str | None:
    """The id of the place that a sent event is now taken to be at."""
    if event_id not in live.sent_events or not (agenda := live.present.query("", NO_VISITS).agenda()):
        return None
    (place,) = agenda.venues(np.flatnonzero(agenda.calendar.table["id"] == event_id)).places
    return live.present.catalog.shown_ids[place] if place >= 0 else None


def second_of(live: LiveCity, user_id: str, when: datetime) -> int:
    """Of the user's check-in at this time, which without a zone is on their own clock."""
    own, second = live.present.checkins(user_id), int(when.replace(tzinfo=when.tzinfo or UTC).timestamp())
    found = np.unique(own.time[(own.time if when.tzinfo else own.local) == second])
    if len(found) > 1:
        raise BadField("The user's clock showed that time twice; give it with its zone.", "time")
    if not len(found):
        raise NotFound("The user has no check-in at that second.", "time")
    return int(found[0])
