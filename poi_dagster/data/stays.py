"""Check-ins that repeat at one place, such as a kiosk's or a phone's pings, are one stay."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.groups import stable_order
from poi_dagster.data.visits import HOUR, Visits, seconds

STAY_GAP = 5 * HOUR // 2
"""A check-in that comes sooner than this after its user's last one, at the same place, continues that stay.

It allows for a phone that reports every two hours, and is late. After a longer silence the person may have left.
"""


def as_stays(rows: pd.DataFrame) -> pd.DataFrame:
    """The first check-in of each stay. `rows` are in time order."""
    users, places = (pd.factorize(rows[name])[0] for name in ("user_id", "poi_id"))
    order, begins = stable_order(users), np.empty(len(rows), bool)
    user_and_place = users * len(rows) + places
    begins[order] = _begins_stay(user_and_place[order], seconds(rows["time"])[order])
    return rows[begins]


def stays_of(visits: Visits) -> Visits:
    """The same for one user."""
    return visits[_begins_stay(visits.place, visits.time)]


def _begins_stay(places: NDArray[np.integer], times: NDArray[np.int64]) -> NDArray[np.bool_]:
    begins = np.ones(len(places), bool)
    begins[1:] = (places[1:] != places[:-1]) | (times[1:] - times[:-1] >= STAY_GAP)
    return begins
