"""What an app's list weighs beside a method's scores: whether a place is likely to be open, and variety."""

from hashlib import blake2b

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.attendance import attendance
from poi_dagster.data.query import Places, Query
from poi_dagster.data.visits import DAY, HOUR

DESERTED = 1e-3
"""The weight of a place that the crowd's hours say is closed. It is a guess, so it never shortens a list."""
OWN_HOURS = 2 * HOUR
"""The user's own visit this near the time of day shows that the place is open to them."""
FAME = 0.5
"""What one of the best known places loses, for each factor of e by which it has more people than the others."""
POPULARITY, CHANCE = 0.3, 0.45
"""After a long wait, any place also loses this for each such factor, and a draw of this scale is added."""
HALF_WAIT = 7 * DAY
"""Half of that has come after this long. Sooner, it would cost active users a third of their hits."""


def openness(query: Query, places: Places) -> NDArray[np.float64] | None:
    """A weight for each place by the crowd's hours, or None if all are 1. Given hours and events overrule them."""
    catalog, history = query.catalog, query.history
    # With no time given, the next check-in may well be tomorrow. A newcomer's list is for its moment, if it has one.
    if not query.time_given and (len(history) or query.as_of == query.crowd.end):
        return None
    known = attendance(query.crowd, query.crowd_until)
    deserted = known.is_deserted(catalog, places, query.local_now % DAY // HOUR)
    if not deserted.any():
        return None
    is_open = catalog.hours.are_given.copy()
    is_open[history.place[(history.local - query.local_now + OWN_HOURS) % DAY <= 2 * OWN_HOURS]] = True
    deserted &= ~is_open.take(places)
    deserted[deserted] = ~query.has_event(places[deserted])
    return np.where(deserted, DESERTED, 1.0)


def variety(query: Query, places: Places) -> NDArray[np.float64] | None:
    """What to add to each place's log-probability, so that people's lists of new places differ. None for other lists.

    Just after a check-in, where the user is sets their list apart, and only the best known places need holding back.
    As that wears off, a method falls back on what is popular, and would give everyone the same.
    """
    if not query.filter.new or not len(query.history):
        return None
    crowd, until = query.crowd, query.crowd_until
    people = np.log1p(crowd.visitors_by(places, until, until))
    change = -FAME * np.maximum(people - np.log1p(attendance(crowd, until).well_known), 0)
    if query.waited > 0:
        later = CHANCE * _draws(query, places) - POPULARITY * people
        change += later * query.waited / (query.waited + HALF_WAIT)
    return change * query.filter.variety


def _draws(query: Query, places: Places) -> NDArray[np.float64]:
    """Gumbel noise, which is always the same for a user's id and a place's."""
    key = blake2b(query.user_id.encode(errors="replace"), digest_size=8).hexdigest()
    hashes = pd.util.hash_array(query.catalog.poi_ids[places], hash_key=key, categorize=False)
    return -np.log(-np.log(((hashes >> 12) + 0.5) / 2**52))
