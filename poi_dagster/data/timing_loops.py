"""The compiled loops of `timing` and `time_interval`. Numba is slow to import, so those import this late."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, compiled
from poi_dagster.data.groups import Rows
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.visits import DAY, DAY_TURNS, HOUR, SAME_OUTING

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Seconds = NDArray[np.int64]
HALF_LIFE = 20
ANY_GAP, ANY_GAP_SPREAD, ANY_GAP_WEIGHT = 7.0, 1.8, 2.0
"""A wide distribution around 18 hours, as log(1 + minutes), for what the user has not done before."""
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
_FADE = 0.5 ** (np.arange(1000) / 40)
_IS_HERE, _HOUR, _PAST_GAP, _GAP, _LEVEL, _SPARE = range(6)
"""The rows of a scratch table. The first three are of a person's check-ins, newest first. Gaps are log(1 + minutes)."""


@called_from_python
def seconds_ahead(
    place: Ints,
    time: Seconds,
    local: Seconds,
    waited: int,
    ahead: Floats,
    found: Floats,
    wanted: tuple[float, float],
    scratch: Floats,
) -> tuple[float, float]:
    """How long until the next check-in has come with each `wanted` chance, read at the seconds `ahead`.

    `found` corrects the first distribution. It is where the crowd's gaps fell in theirs, rising from 0 to 1.
    """
    for back in range(len(place)):
        now, before = len(place) - 1 - back, max(len(place) - 2 - back, 0)
        scratch[_IS_HERE, back], scratch[_HOUR, back] = place[now] == place[-1], local[now] % DAY / HOUR
        scratch[_PAST_GAP, back] = np.log1p((time[now] - time[before]) / 60)
    for i in range(len(ahead)):
        scratch[_GAP, i] = np.log(1 + (waited + ahead[i]) / 60)
    _fill_first_levels(len(place), len(ahead), scratch)
    levels, step = scratch[_LEVEL], ahead[1] / ahead[0]
    for i in range(len(ahead)):
        levels[i] = _position(found, levels[i])
    early, late = (
        _position(levels, levels[0] + wanted[0] * (levels[-1] - levels[0])),
        _position(levels, levels[0] + wanted[1] * (levels[-1] - levels[0])),
    )
    return ahead[0] * step**early, ahead[0] * step**late


@called_from_python
def fill_levels_found(
    own: Rows, ends: Seconds, counts: Seconds, tried: Rows, scratch: Floats, out: Floats
) -> None:
    """Where each tried gap fell in its user's first distribution. Their past is `counts` of `own`, up to `ends`."""
    for i in range(len(tried)):
        for back in range(counts[i]):
            row = own[ends[i] - 1 - back]
            scratch[_IS_HERE, back], scratch[_HOUR, back] = row.place == own[ends[i] - 1].place, row.hour
            scratch[_PAST_GAP, back] = row.gap
        scratch[_GAP, 0] = tried[i].gap
        _fill_first_levels(counts[i], np.int64(1), scratch)
        out[i] = scratch[_LEVEL, 0]


@compiled
def _fill_first_levels(checkins: int, gaps: int, scratch: Floats) -> None:
    """The chance, by a person's latest check-ins, that their next gap is shorter than each of some gaps."""
    # A few gaps say little about the next, however alike they are, so they are blurred more.
    blur, total, levels, shrunk = 0.1 + 1.5 / checkins, ANY_GAP_WEIGHT, scratch[_LEVEL], scratch[_SPARE]
    for i in range(gaps):
        shrunk[i] = np.exp(-scratch[_GAP, i] / blur)
        levels[i] = ANY_GAP_WEIGHT / (1 + np.exp((ANY_GAP - scratch[_GAP, i]) / ANY_GAP_SPREAD))
    for back in range(1, checkins):
        hours_apart = (scratch[_HOUR, back] - scratch[_HOUR, 0] + 12) % 24 - 12
        weight = (0.3 + 2 * _normal(hours_apart / 2)) * (0.4 + scratch[_IS_HERE, back])
        weight *= 0.5 ** ((back - 1) / HALF_LIFE)
        past, total = np.exp(scratch[_PAST_GAP, back - 1] / blur), total + weight
        for i in range(gaps):
            levels[i] += weight / (1 + shrunk[i] * past)
    for i in range(gaps):
        levels[i] /= total


@compiled
def _position(rising: Floats, value: float) -> float:
    """The index at which `rising` passes the value, with a fraction. It is `np.interp`, which allocates."""
    low, count = 0, len(rising)
    while count > 1:
        half = count >> 1
        low, count = low + half * (rising[low + half] <= value), count - half
    if low == len(rising) - 1 or value <= rising[low]:
        return 1.0 * low
    return low + (value - rising[low]) / (rising[low + 1] - rising[low])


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
    out: Rows,
) -> int:
    """Writes a `FUTURE` for each of the user's and the crowd's gaps, and for `LONGER` waits. Returns how many."""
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
    return count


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
def _fill_usual_hours(place: int, own: Ints, local: Seconds, visits: Rows, until: int, hours: Floats) -> None:
    """When the user and other people come to the place, whose `visits` may go on past `until`."""
    end, high, people = 0, len(visits), 0
    while end < high:
        middle = (end + high) >> 1
        end, high = (middle + 1, high) if visits[middle].time < until else (end, middle)
    for hour in range(24):
        hours[hour] = 0.02
    latest = visits[max(end - PLACE_VISITS, 0) : end]
    for row in latest:
        people += row.is_first_visit
    for row in latest:
        if row.is_first_visit and people >= MIN_PEOPLE:
            _add_visit(hours, np.int64(row.hour), VISITORS_WEIGHT / max(people, VISITORS_WEIGHT))
    for j in range(len(own)):
        if own[j] == place:
            _add_visit(hours, local[j] % DAY // HOUR, 1.0)


@called_from_python
def fill_expected(
    times: tuple[Rows, float, int, int],
    user: tuple[Ints, Seconds, int],
    crowd: tuple[Seconds, Seconds, Rows, int],
    points: Floats,
    places: Ints,
    room: Floats,
    out: Seconds,
) -> None:
    """For each place, the one of the `futures` that is near this `level` among like trips, and suits its hours.

    `offset` turns an instant into the user's clock. `rows` are the crowd's, by place.
    """
    (futures, level, earliest, latest), (own, local, offset), (starts, ends, rows, until) = times, user, crowd
    hours, scratch = room[:24], room[24:]
    for i in range(len(places)):
        _fill_usual_hours(places[i], own, local, rows[starts[places[i]] : ends[places[i]]], until, hours)
        coming, total = _reach(points, places[i], own[-1]), 0.0
        for j in range(len(futures)):
            future = futures[j]
            alike = min(future.reach, coming) / max(future.reach, coming) if future.end >= 0 else 0.3
            # A user has made few trips of any one kind, so the crowd's count for more here.
            scratch[j] = (
                future.weight * (0.02 + alike) * (0.3 + (future.end == places[i])) * (3 - 2 * future.is_own)
            )
            total += scratch[j]
        so_far, best, chosen = 0.0, 0.0, futures[0].time
        for j in range(len(futures)):
            time, away = futures[j].time, ((so_far + scratch[j] / 2) / total - level) / 0.1
            so_far += scratch[j]
            if earliest <= time <= latest:
                fit = _normal(away) * hours[(np.int64(time) + offset) % DAY // HOUR]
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
        (0.1 + _normal(_clock_difference(1.0 * local[j], 1.0 * local[-1]) / HOUR / 2))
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
def _normal(deviations: float) -> Any:
    return np.exp(np.float32(-0.5 * deviations * deviations))
