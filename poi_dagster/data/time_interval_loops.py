"""The compiled loops of `time_interval`. Numba is slow to import, so that imports this late."""

import numpy as np

from poi_dagster.common.compiling import called_from_python, compiled
from poi_dagster.data.groups import Rows
from poi_dagster.data.timing_loops import Floats, Histories, Ints, Seconds, normal
from poi_dagster.data.visits import DAY, HOUR

HALF_LIFE = 20
ANY_GAP, ANY_GAP_SPREAD, ANY_GAP_WEIGHT = 7.0, 1.8, 2.0
"""A wide distribution around 18 hours, as log(1 + minutes), for what the user has not done before."""
_IS_HERE, _HOUR, _PAST_GAP, _GAP, _LEVEL, _SPARE = range(6)
"""The rows of a scratch table. The first three are of a person's check-ins, newest first. Gaps are log(1 + minutes)."""


@called_from_python
def fill_seconds_ahead(
    histories: Histories,
    queries: Rows,
    checkins: int,
    ahead: Floats,
    found: tuple[Floats, Seconds],
    wanted: tuple[float, float],
    scratch: Floats,
    out: Floats,
) -> None:
    """For a `QueryBatch`, from each user's latest `checkins`. `found` is end to end, with where each one's begins."""
    (place, time, local), (levels, starts) = histories, found
    for i, query in enumerate(queries):
        if query.end > query.start:
            own, waited = (
                slice(max(query.start, query.end - checkins), query.end),
                query.now - time[query.end - 1],
            )
            out[i, 0], out[i, 1] = _seconds_ahead(
                place[own],
                time[own],
                local[own],
                waited,
                ahead,
                levels[starts[i] : starts[i + 1]],
                wanted,
                scratch,
            )


@compiled
def _seconds_ahead(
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
        weight = (0.3 + 2 * normal(hours_apart / 2)) * (0.4 + scratch[_IS_HERE, back])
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
