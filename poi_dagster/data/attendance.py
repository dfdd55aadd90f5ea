"""The hours at which next to nobody goes to each place, and how many people it takes to be well known."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.visits import DAY

LATEST_ROWS, LEAST_SPAN = 200_000, 7 * DAY
"""The hours are read from this many check-ins at most, and only if those span this long."""
LEADING_BITS = 4
"""It is worked out again when these digits of the count of check-ins change, so it lacks under an eighth of them."""
LEAST_SHARE, ENOUGH_PEOPLE = 0.02, 2
"""A place is taken to be closed at an hour if under this share of its visitors, and fewer than this many, came then."""
PRIOR_PEOPLE, PRIOR_SHARE = 5, 0.2
"""A place's share is smoothed with its category's, and that with this one, as if by this many visitors."""
BEST_KNOWN, BEST_KNOWN_SHARE = 60, 0.1
"""How many places count as the city's best known, and their largest share of the visited ones."""
_HOURS = np.arange(24)
_AROUND = sum(1 << (_HOURS + step) % 24 for step in (-1, 0, 1))
"""A visit counts for its own hour and for those to either side. Hours are kept as bits."""


class Attendance:
    """A person counts once at a place, and once there at each hour."""

    def __init__(self, crowd: Crowd, until: int) -> None:
        people = crowd.visitors_by(crowd.catalog.places, until, until)
        best_known = min(BEST_KNOWN, int(BEST_KNOWN_SHARE * np.count_nonzero(people)))
        self.well_known = int(np.sort(np.append(people, 0))[-1 - best_known])
        """Only the best known places have had more people than this."""
        rows = crowd.latest(LATEST_ROWS, until)
        pairs, pair = np.unique(rows["place"].astype(np.int64) << 32 | rows["user"], return_inverse=True)
        hours = np.zeros(len(pairs), np.int64)
        np.bitwise_or.at(hours, pair, np.take(_AROUND, rows["hour"].astype(int), mode="clip"))
        self._places, starts, self._people = np.unique(pairs >> 32, return_index=True, return_counts=True)
        self._by_hour = np.array([np.add.reduceat(hours >> hour & 1, starts) for hour in _HOURS], np.int32)
        self._tells_hours = len(rows) > 0 and rows["time"][-1] - rows["time"][0] >= LEAST_SPAN
        self._hours = WeakKeyDictionary[Catalog, NDArray[np.int32]]()

    def is_deserted(self, catalog: Catalog, places: NDArray[np.int32], hour: int) -> NDArray[np.bool_]:
        # A served catalog grows, and its categories change.
        if (hours := self._hours.get(catalog)) is None:
            hours = self._hours[catalog] = self._deserted_hours(catalog.category_codes)
        return hours.take(places) & (1 << hour) > 0

    def _deserted_hours(self, categories: NDArray[np.int32]) -> NDArray[np.int32]:
        hours, (people, came) = np.zeros(len(categories), np.int32), np.zeros((2, len(categories)))
        people[self._places] = self._people
        in_category = np.bincount(categories, people) + PRIOR_PEOPLE
        for hour in _HOURS.tolist() if self._tells_hours else ():
            came[self._places] = self._by_hour[hour]
            usual = (np.bincount(categories, came) + PRIOR_PEOPLE * PRIOR_SHARE) / in_category
            share = (came + PRIOR_PEOPLE * usual[categories]) / (people + PRIOR_PEOPLE)
            hours[(share < LEAST_SHARE) & (came < ENOUGH_PEOPLE)] |= 1 << hour
        return hours


def attendance(crowd: Crowd, until: int) -> Attendance:
    """As of some while before `until`, so that one serves many queries. It depends on the check-ins alone."""
    count = crowd.count(until)
    newer = count % (1 << max(count.bit_length() - LEADING_BITS, 0))
    time = int(crowd.latest(newer + 1, until)["time"][0]) if count else 0
    # The crowd keeps other things by midnight.
    noon = (time - DAY // 2) // DAY * DAY + DAY // 2
    if (found := crowd.daily.get(noon)) is None:
        found = crowd.daily[noon] = Attendance(crowd, noon)
    return found
