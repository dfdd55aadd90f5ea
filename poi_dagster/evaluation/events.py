"""Which targets were at an event. This is judged afterwards, so no method may be told it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.agenda import Agenda
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.data.timeline import Examples
from poi_dagster.data.visits import DAY


def event_slices(examples: Examples, calendar: Calendar) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which targets were at an event's venue while it was on, and which others fell on the day of such an event."""
    visits, is_at_event = examples.timeline.visits, np.zeros(len(examples), bool)
    if len(examples):
        query, end = examples[0], int(visits.time[-1]) + 1
        moment = {"as_of": end, "local_now": int(visits.local[-1]) + 1, "crowd_until": query.crowd.end}
        afterwards = Agenda(calendar, replace(query, filter=PlaceFilter(), **moment))  # type: ignore[arg-type]
        is_at_event[afterwards.attended(visits[examples.rows])[0]] = True
    days, events = visits.local[examples.rows] // DAY * DAY, calendar.by_site
    begun = np.sort(calendar.start[events]).searchsorted(days + DAY)
    ended = np.sort(calendar.end[events]).searchsorted(days, "right")
    return is_at_event, (begun > ended) & ~is_at_event
