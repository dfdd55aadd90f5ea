"""The compiled loops of `timing`. Numba is slow to import, so that imports this late."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, compiled
from poi_dagster.data.crowd_loops import rows_before
from poi_dagster.data.groups import Groups, Rows
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.visits import DAY, DAY_TURNS, HOUR, SAME_OUTING

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Seconds = NDArray[np.int64]
Histories = tuple[Ints, Seconds, Seconds]
Room = tuple[Rows, Rows, Floats, Ints]
"""For one query at a time: its futures in order, the same as they were found, two rows of numbers, and buckets."""
OWN_GAPS, CROWD_GAPS = 300, 200
EXPECTED = 0.45
"""Gaps have a long tail, so on validation an estimate a little before the median was nearer more often."""
LEAST_SHARE, LEAST_SECONDS = 0.02, 15 * 60
"""The interval reaches this share of the wait to either side of the shared time, and this much further after it."""
CROWD_WEIGHT = 0.5
"""The crowd's gaps together count as much as this many own gaps that fit the present well."""
PLACE_VISITS, VISITORS_WEIGHT = 100, 4
"""A place's hours come from the newcomers among its latest visits. They count as this many of the user's own."""
LONGER = np.geomspace(0.05, 8, 12)
"""Further waits, as multiples of the wait so far, for someone who has been away longer than usual."""
FUTURE = np.dtype(
    [
        ("time", np.float64),
        ("weight", np.float64),
        ("reach", np.float64),  # how far the trip behind this time went, as `_reach` has it
        ("end", np.int32),  # and where it ended, or -1
        ("is_own", np.bool_),
    ],
    align=True,
)
"""One possible time of the next check-in."""
_NEARBY_HOURS = np.exp(-0.5 * (((np.arange(24)[:, None] - np.arange(24) + 12) % 24 - 12) / 1.2) ** 2) / 3
"""Spreads a visit over the hours around it."""
_BUCKETS = 1024
_FADE = 0.5 ** (np.arange(1000) / 40)


def room_for_futures() -> Room:
    most = OWN_GAPS + CROWD_GAPS + len(LONGER)
    return (
        np.empty(most, FUTURE),
        np.empty(most, FUTURE),
        np.empty((2, most)),
        np.empty(_BUCKETS + 1, np.int32),
    )


@called_from_python
def fill_futures(
    place: Ints,
    time: Seconds,
    local: Seconds,
    category: Ints,
    points: Floats,
    crowd: Rows,
    now: int,
    local_now: int,
    room: Room,
) -> int:
    """Writes a `FUTURE` for each of the user's and the crowd's gaps, and for `LONGER` waits. Returns how many."""
    place, time, local, out = place[-OWN_GAPS - 1 :], time[-OWN_GAPS - 1 :], local[-OWN_GAPS - 1 :], room[1]
    waited, count, crowd_gaps = now - time[-1] if len(time) else 0, 0, 0
    start, start_clock = now - waited, local_now - waited
    for j in range(1, len(place)):
        out[count].time = start + _aligned(1.0 * time[j] - time[j - 1], 1.0 * local[j], start_clock, waited)
        out[count].weight, out[count].is_own = _likeness(place, time, local, category, j - 1), True
        out[count].reach, out[count].end = _reach(points, place[j - 1], place[j]), place[j]
        count += out[count].time >= now + 1
    for row in crowd:
        crowd_gaps += row.origin >= 0
    for row in crowd:
        if row.origin >= 0:
            out[count].time = start + _aligned(
                60 * np.expm1(np.float64(row.gap)), HOUR * np.float64(row.hour), start_clock, waited
            )
            out[count].weight, out[count].is_own = CROWD_WEIGHT / crowd_gaps, False
            out[count].reach, out[count].end = _reach(points, row.origin, row.place), row.place
            count += out[count].time >= now + 1
    for i in range(len(LONGER)):
        gap, clock = (
            waited + min(max(waited, HOUR), 30 * DAY) * LONGER[i],
            local[-1 - i % len(local)] if len(local) else 12 * HOUR,
        )
        out[count].time = start + _aligned(gap, 1.0 * clock, start_clock, waited)
        out[count].weight, out[count].is_own = (0.1 if waited else 0.001) / len(LONGER), False
        out[count].reach, out[count].end = 1.0, -1
        count += out[count].time >= now + 1
    _sort(out[:count], now, room[3], room[0])
    return count


@compiled
def _sort(futures: Rows, now: int, starts: Ints, out: Rows) -> None:
    """By time, with ties as they were. Numba's own sort allocates. Buckets leave an insertion sort little to do."""
    for bucket in range(len(starts)):
        starts[bucket] = 0
    for future in futures:
        starts[_bucket(future.time - now) + 1] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for j in range(len(futures)):
        out[j].time = -1e300  # An insertion stops at a slot that is not filled yet.
    for future in futures:
        bucket = _bucket(future.time - now)
        at = starts[bucket]
        starts[bucket] += 1
        while at and out[at - 1].time > future.time:
            out[at] = out[at - 1]
            at -= 1
        out[at] = future


@compiled
def _bucket(seconds: float) -> int:
    """There are 32 for each doubling from one second on, as the first bits of a float tell."""
    return min(int(np.float32(seconds).view(np.int32) >> 18) - (127 << 5), _BUCKETS - 1)


@called_from_python
def quantile(futures: Rows, level: float) -> float:
    """Of futures that are sorted by time. Each one's weight lies half before it, and half after."""
    left = 0.0
    for future in futures:
        left += level * future.weight
    left -= futures[0].weight / 2
    for j in range(1, len(futures)):
        step = (futures[j - 1].weight + futures[j].weight) / 2
        if left < step:
            return futures[j - 1].time + max(left, 0) / step * (futures[j].time - futures[j - 1].time)
        left -= step
    return futures[-1].time


@compiled
def _fill_usual_hours(place: int, own: Ints, local: Seconds, latest: Rows, hours: Floats) -> None:
    """When the user and other people come to the place, which has these `latest` visits."""
    people = 0
    for hour in range(24):
        hours[hour] = 0.02
    for row in latest:
        people += row.is_first_visit
    for row in latest:
        if row.is_first_visit and people >= MIN_PEOPLE:
            _add_visit(hours, np.int64(row.hour), VISITORS_WEIGHT / max(people, VISITORS_WEIGHT))
    for j in range(len(own)):
        if own[j] == place:
            _add_visit(hours, local[j] % DAY // HOUR, 1.0)


@called_from_python
def fill_times(
    batch: tuple[Histories, Rows, Ints],
    crowd: tuple[Any, Any],
    catalog: tuple[Ints, Floats],
    room: Room,
    times: Seconds,
    expected: Seconds,
) -> None:
    """Fills in the fields of `Times`. A row of `times` comes with its interval, which may be widened.

    `crowd` is its groups of everyone and by place, and `catalog` its categories and points.
    """
    (histories, queries, places), (category, points) = batch, catalog
    everyone, by_place = Groups(*crowd[0]), Groups(*crowd[1])
    for i, query in enumerate(queries):
        if query.time_given or query.end == query.start:
            continue
        own, asked = slice(query.start, query.end), slice(query.first_place, query.end_place)
        place, time, local = histories[0][own], histories[1][own], histories[2][own]
        lately = rows_before(everyone, np.int32(0), query.until)[-CROWD_GAPS:]
        count = fill_futures(place, time, local, category, points, lately, query.now, query.local_now, room)
        shared = max(round(quantile(room[0][:count], EXPECTED)), query.now + 1)
        margin = int(LEAST_SHARE * (shared - query.now))
        earliest, latest = (
            min(times[i, 0], shared - margin),
            max(times[i, 1], shared + margin + LEAST_SECONDS),
        )
        times[i, 0], times[i, 1], times[i, 2] = earliest, latest, shared
        _fill_expected(
            (room[0][:count], earliest, latest),
            (place[-OWN_GAPS:], local[-OWN_GAPS:], query.local_now - query.now),
            (by_place, query.until),
            points,
            places[asked],
            room[2],
            expected[asked],
        )


@compiled
def _fill_expected(
    times: tuple[Rows, int, int],
    user: tuple[Ints, Seconds, int],
    crowd: tuple[Groups, int],
    points: Floats,
    places: Ints,
    room: Floats,
    out: Seconds,
) -> None:
    """The trips that resemble one to a place say about how soon. Of the futures near that, its usual hours pick one.

    `offset` turns an instant into the user's clock.
    """
    (futures, earliest, latest), (own, local, offset), (by_place, until) = times, user, crowd
    hours, scratch = room[0], room[1]
    for i in range(len(places)):
        _fill_usual_hours(
            places[i], own, local, rows_before(by_place, places[i], until)[-PLACE_VISITS:], hours
        )
        coming, total = _reach(points, places[i], own[-1]), 0.0
        for j in range(len(futures)):
            future = futures[j]
            alike = min(future.reach, coming) / max(future.reach, coming) if future.end >= 0 else 0.3
            # A user has made few trips of any one kind, so the crowd's count for more here.
            scratch[j] = (
                future.weight * (0.02 + alike) * (0.3 + (future.end == places[i])) * (3 - 2 * future.is_own)
            )
            total += scratch[j]
        so_far, best, chosen, most = 0.0, 0.0, futures[0].time, 0.0
        for hour in range(24):
            most = max(most, hours[hour])
        for j in range(len(futures)):
            time, away = futures[j].time, ((so_far + scratch[j] / 2) / total - EXPECTED) / 0.1
            so_far += scratch[j]
            if earliest <= time <= latest:
                nearness = normal(away)
                if away > 0 and nearness * most < best:  # No later one can do better.
                    break
                fit = nearness * hours[(np.int64(time) + offset) % DAY // HOUR]
                best, chosen = (fit, time) if fit > best else (best, chosen)
        out[i] = np.rint(min(max(chosen, earliest), latest))


@compiled
def _aligned(gap: float, clock: float, start_clock: int, waited: int) -> float:
    """A gap within an outing keeps its length. A longer one keeps the time of day at which it ended."""
    if gap < SAME_OUTING:
        return gap
    aligned = gap + _clock_difference(clock, start_clock + gap)
    return aligned + DAY * (aligned < HOUR or aligned <= waited < gap)


@compiled
def _likeness(place: Ints, time: Seconds, local: Seconds, category: Ints, j: int) -> float:
    """How much the check-in `j` resembles the latest one."""
    day, today = ((local[j] - DAY_TURNS) // DAY + 3) % 7, ((local[-1] - DAY_TURNS) // DAY + 3) % 7
    pause, last_pause = 60 + (time[j] - time[j - 1] if j else DAY), 60 + time[-1] - time[-2]
    return (
        (0.1 + normal(_clock_difference(1.0 * local[j], 1.0 * local[-1]) / HOUR / 2))
        * (0.3 + 0.3 * (category[place[j]] == category[place[-1]]) + (place[j] == place[-1]))
        * (0.6 + 0.4 * ((day >= 5) == (today >= 5)) + 0.5 * (day == today))
        * (0.5 + min(pause, last_pause) / max(pause, last_pause))
        * (0.1 + _FADE[len(place) - 1 - j])
    )


@compiled
def _reach(points: Floats, a: int, b: int) -> float:
    """Two trips are alike by the ratio of this."""
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    km = 0.1 + np.sqrt(x * x + y * y + z * z)
    return km * np.sqrt(km)


@compiled
def _add_visit(hours: Floats, hour: int, weight: float) -> None:
    for other in range(24):
        hours[other] += weight * _NEARBY_HOURS[hour % 24, other]


@compiled
def _clock_difference(clock: float, other: float) -> float:
    return clock - other - DAY * np.floor((clock - other) / DAY + 0.5)


@compiled
def normal(deviations: float) -> Any:
    return np.exp(np.float32(-0.5 * deviations * deviations))
