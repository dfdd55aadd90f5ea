"""The compiled loops of `reasons`. Numba is slow to import, so that imports this late."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, compiled
from poi_dagster.data.crowd_loops import rows_before
from poi_dagster.data.groups import Groups, Rows
from poi_dagster.data.visits import DAY, PARTS_OF_DAY

Ints = NDArray[np.int32]
Seconds = NDArray[np.int64]
WEEKS = 12
_PART_OF_DAY = DAY // len(PARTS_OF_DAY)
COUNTS = np.dtype(
    [
        ("visits", np.int64),  # by the user
        ("days_ago", np.int64),  # the latest of them
        ("followed", np.int64),  # how often they came straight from their last place,
        ("out_of", np.int64),  # and how often they left it
        (
            "routine",
            np.int64,
        ),  # a bit for each week in which they came on this weekday, in this part of the day,
        ("weeks", np.int64),  # and how many weeks were looked at
        ("visitors", np.int64),  # for a place that is new to them: how many other people have been there,
        ("followers", np.int64),  # and have come straight from the user's last place
    ]
)
"""What a reason may say of one place."""


@called_from_python
def fill_counts(
    histories: tuple[Ints, Seconds, Seconds],
    queries: Rows,
    places: Ints,
    crowd: tuple[Any, Any, Any],
    room: tuple[Ints, Ints],
    out: Rows,
) -> None:
    """For a `QueryBatch`. `crowd` is its groups by place, user and origin. `room` has zeros, by place and by user."""
    by_place, by_user, by_origin = Groups(*crowd[0]), Groups(*crowd[1]), Groups(*crowd[2])
    slots, counted_for = room  # A place's slot is its row of `out`, plus one.
    for query in queries:
        own = slice(query.start, query.end)
        history, asked = histories[0][own], range(query.first_place, query.end_place)
        for i in asked:
            slots[places[i]] = i + 1
        left, weeks = _count_own(history, histories[1][own], histories[2][own], query, slots, out)
        for i in asked:
            out[i].out_of, out[i].weeks = left, weeks
            if not out[i].visits:
                visits = rows_before(by_place, places[i], query.until)
                out[i].visitors = visits[-1].visitors if len(visits) else 0
        # A history may be cut short, so the user may be among the visitors of a place that it lacks.
        if query.user >= 0:
            for row in rows_before(by_user, query.user, query.until):
                if slots[row.place] and row.is_first_visit:
                    out[slots[row.place] - 1].visitors -= 1
        for i in asked:
            slots[places[i]] = 0
            if len(history) and not out[i].visits:
                for row in rows_before(by_origin, history[-1], query.until):
                    if row.place == places[i] and row.user != query.user and counted_for[row.user] != i + 1:
                        out[i].followers += 1
                        counted_for[row.user] = i + 1


@compiled
def _count_own(
    place: Ints, time: Seconds, local: Seconds, query: Any, slots: Ints, out: Rows
) -> tuple[int, int]:
    """Returns how often the user has left their last place, and how many weeks a routine is looked for in."""
    today, part, left = query.local_now // DAY, query.local_now % DAY // _PART_OF_DAY, 0
    weeks = min(WEEKS, (today - local[0] // DAY) // 7) if query.time_given and len(place) else 0
    for j in range(len(place)):
        follows = j > 0 and place[j - 1] == place[-1]
        left += follows
        if slots[place[j]]:
            counts, days = out[slots[place[j]] - 1], today - local[j] // DAY
            counts.visits += 1
            counts.followed += follows
            counts.days_ago = (query.now - time[j]) // DAY
            if 0 < days <= 7 * weeks and days % 7 == 0 and local[j] % DAY // _PART_OF_DAY == part:
                counts.routine |= 1 << days // 7
    return left, weeks
