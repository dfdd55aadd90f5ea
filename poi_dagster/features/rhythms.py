"""Features of rhythm and loyalty: how regularly the user comes to a place, and when and from how far others do."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import compiled, index
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.features.arrays import (
    CatalogArrays,
    Floats,
    Ints,
    Peers,
    QueryArrays,
    Records,
    rows_before,
)
from poi_dagster.features.maths import (
    bell,
    day_of,
    hour_of,
    hours_apart,
    km,
    km_to_column,
    ln,
    log_minutes,
)
from poi_dagster.features.of_place import NEVER, OF_PLACE
from poi_dagster.features.of_query import OF_QUERY

OWN_ROWS, ACTIVE_DAYS, INTERVALS = 300, 10, 12
"""Of the user's latest check-ins, the latest days that have any, and a place's latest intervals, this many count."""
CITY_ROWS, BUSY_SPOTS = 2048, 64
"""The city's latest check-ins tell what its categories are like, and a few of them where it is busy."""
WEEK = 7 * DAY
_AN_HOUR = np.log1p(60 - 1 / 120)
"""As a row's gap, less half a second, so that rounding cannot put a whole hour under it."""
ROUTINE = np.dtype(
    [
        ("next_time", np.int64),  # of the place's visit after the one being read, or 0
        ("last_day", np.int32),  # the active day, counted back from 1, that was last added to `days`
        ("days", np.float32),  # on how many of the active days the user came
        ("intervals", np.float32),  # how many intervals between visits are summed below,
        ("total", np.float32),  # in log minutes,
        ("squares", np.float32),  # and squared
        ("weekly", np.float32),  # visits at this time of earlier weeks, the later the more
        ("hours_off", np.float32),  # from the time of day now to that of the latest visit
    ]
)
KIND = np.dtype(
    [
        ("since", np.float32),  # log minutes since the user's latest visit in the category
        ("visits", np.float32),  # the city's latest check-ins in it,
        ("firsts", np.float32),  # those that were someone's first at the place,
        ("quick", np.float32),  # those within an hour of that person's last,
        ("at_hours", np.float32),  # and all, weighted by the chance that the target comes at their hour
    ]
)


class Rhythms(NamedTuple):
    """Scratch buffers for one query."""

    routines: Records
    """Of type `ROUTINE`, indexed by pool position."""
    kinds: Records
    """Of type `KIND`, indexed by category."""
    busy: NDArray[np.float64]
    """[axis, spot]: the points of some of the city's latest check-ins."""


@compiled
def read_routines(query: QueryArrays, catalog: CatalogArrays, position: Ints, own: int, out: Rhythms) -> None:
    """Fills the routines of the user's `own` places, and clears the kinds but for `since`."""
    for one in out.routines[: own + 1]:
        one.next_time = one.last_day = 0
        one.days = one.intervals = one.total = one.squares = one.weekly = 0
        one.hours_off = 12
    for kind in out.kinds:
        kind.since = NEVER
        kind.visits = kind.firsts = kind.quick = kind.at_hours = 0
    count, today, active_day = len(query.place), day_of(query.local_now), 0
    for j in range(count - 1, max(count - OWN_ROWS, 0) - 1, -1):
        one, day = out.routines[position[query.place[j]]], day_of(query.local[j])
        apart = hours_apart(hour_of(query.local[j]), hour_of(query.local_now))
        active_day += j == count - 1 or day != day_of(query.local[j + 1])
        one.days += one.last_day != active_day and active_day <= ACTIVE_DAYS
        if day != today and (today - day) % 7 == 0:
            one.weekly += bell(apart, 4.0) * bell(today - day, 30.0)
        if not one.last_day:
            kind, one.hours_off = out.kinds[catalog.category[query.place[j]]], apart
            kind.since = min(kind.since, log_minutes(query.now - query.time[j]))
        elif one.intervals < INTERVALS:
            interval = log_minutes(one.next_time - query.time[j]) - 9
            one.intervals += 1
            one.total += interval
            one.squares += interval * interval
        one.next_time, one.last_day = query.time[j], active_day


@compiled
def read_city(
    query: QueryArrays, catalog: CatalogArrays, crowd: CrowdArrays, hours: Floats, out: Rhythms
) -> None:
    """After `read_routines`, adds the city's latest check-ins to the kinds, and fills `busy`."""
    rows = rows_before(crowd.everyone, np.int32(0), query.until)[-CITY_ROWS:]
    for row in rows:
        kind = out.kinds[index(catalog.category[index(row.place)])]
        kind.visits += 1
        kind.firsts += row.is_first_visit
        kind.quick += row.gap < _AN_HOUR
        kind.at_hours += hours[index(row.hour) % np.uint32(24)]
    for spot in range(BUSY_SPOTS):
        place = rows[spot * len(rows) // BUSY_SPOTS].place if len(rows) else query.place[-1]
        for axis in range(3):
            out.busy[axis, spot] = catalog.points[place, axis]


@OF_QUERY.computes
def stay(query: QueryArrays, catalog: CatalogArrays, crowd: CrowdArrays, favourites: Ints, out: Any) -> None:
    """How long people stay where the user is, by their last 100 trips from there, and from its category."""
    last, waited = query.place[-1], log_minutes(query.now - query.time[-1])
    here = rows_before(crowd.by_origin, last, query.until)
    alike = rows_before(crowd.by_origin_category, catalog.category[last], query.until)[-100:]
    fame = places = 0.0
    for place in favourites[:16]:
        if place >= 0:
            rows = rows_before(crowd.by_place, place, query.until)
            fame, places = fame + ln(1.0 + (rows[-1].visitors if len(rows) else 0)), places + 1
    out.moves_on = (len(here) + 0.5) / (len(rows_before(crowd.by_place, last, query.until)) + 1)
    """Share of the visits to the last place that were followed by a check-in within a day."""
    out.short_stays = _share_sooner(here[-100:], _AN_HOUR)
    """Share of the trips from the last place that took under an hour."""
    out.shorter_stays = _share_sooner(here[-100:], waited)
    """Share of those trips that took less than the time since the last check-in."""
    out.category_short_stays = _share_sooner(alike, _AN_HOUR)
    """Share of the trips from the last place's category that took under an hour."""
    out.category_shorter_stays = _share_sooner(alike, waited)
    """Share of those trips that took less than the time since the last check-in."""
    out.usual_fame = fame / places
    """Mean log number of people who have been to the user's 16 likeliest places."""


@compiled
def _share_sooner(trips: Records, gap: float) -> float:
    """A trip of about that very length counts as half, so that rounding cannot tip it."""
    count = 1.0
    for trip in trips:
        count += min(max(0.5 + 2 * (gap - trip.gap), 0.0), 1.0)
    return count / (len(trips) + 2)


@OF_PLACE.computes
def routine(own: Any, kind: Any, out: Any) -> None:
    """`own` is of type `ROUTINE`, and `kind` of type `KIND`."""
    mean = own.total / max(own.intervals, 1)
    out.active_days = np.sqrt(own.days)
    """Root of how many of the user's last ten days with a check-in had one there."""
    out.usual_interval = mean
    """Mean log of the user's last 12 intervals between visits, over about six days."""
    out.irregularity = np.sqrt(max((own.squares + 1) / own.intervals - mean**2, 0)) if own.intervals else 0
    """How much the logs of those intervals vary."""
    out.weekly = ln(1 + 4 * own.weekly)
    """Log visits by the user at about this time in the last few weeks."""
    out.last_hour_miss = ln(1 + own.hours_off)
    """Log hours from the time of day now to that of the latest visit."""
    out.since_category = kind.since
    """Log minutes since the user's latest visit in its category."""
    out.category_firsts = (kind.firsts + 1.5) / (kind.visits + 3)
    """Share of the city's latest check-ins in its category that were someone's first at the place."""
    out.category_quick = (kind.quick + 0.6) / (kind.visits + 3)
    """Share of them that came within an hour of that person's last."""
    out.category_likely_hours = ln((kind.at_hours + 3) / (kind.visits + 3))
    """Log of how well their hours fit the target's likely hours."""


@OF_PLACE.computes
def guests(
    query: QueryArrays,
    catalog: CatalogArrays,
    every: Records,
    companions: Peers,
    busy: NDArray[np.float64],
    place: int,
    out: Any,
) -> None:
    """`every` is the place's visits so far, of which the last 32 are read. `stay` must have filled `out`."""
    rows, distance = every[-32:], km(catalog.points, place, query.place[-1])
    others = returns = quick = hops = hop_total = this_time = this_day = just_now = friends = np.float32(0)
    for row in rows:
        age = query.now - row.time
        off_week = np.float32(WEEK // 2 - abs(WEEK // 2 - age % WEEK))
        this_time += bell(off_week, 4.0 * HOUR)
        this_day += bell(off_week, 1.0 * DAY)
        if row.user != query.user:
            others += 1
            returns += not row.is_first_visit
            quick += row.gap < _AN_HOUR
            if row.origin >= 0:
                hops += 1
                hop_total += ln(0.1 + km(catalog.points, row.origin, place))
            if age < 6 * HOUR:
                at = companions.pool.position[row.user]
                just_now += bell(age, 900.0)
                friends += (companions.likeness[at] if at else np.float32(0)) * bell(age, 1800.0)
    around = np.float32(0)
    for spot in range(BUSY_SPOTS):
        around += bell(km_to_column(catalog.points, place, busy, spot), 0.7)
    out.own_part = (len(rows) - others) / (len(rows) + 1)
    """Share of its visits that were the user's."""
    out.others_return = (returns + 0.6) / (others + 2)
    """Share of others' visits that were not their first there."""
    out.others_quick = (quick + 0.5) / (others + 2)
    """Share of others' visits that came within an hour of their last check-in."""
    out.others_km = hop_total / (hops + 1)
    """Mean log km from which others came."""
    out.crowd_week_hour = ln((this_time + 0.2) / (len(rows) + 4))
    """Log share of its visits that came at about this hour of the week."""
    out.crowd_weekday = ln((this_day + 0.8) / (len(rows) + 4))
    """Log share of its visits that came within about a day of this time of the week."""
    out.others_just_now = ln(1 + 4 * just_now)
    """Log visits by others in the last quarter of an hour or so."""
    out.companions_just_now = ln(1 + 4 * friends)
    """Log visits by the user's companions in the last half hour or so, the closer they are the more."""
    out.busy_area = ln(0.03 + around)
    """Log of how many of the city's latest check-ins were within about 700 m."""
    out.fame_miss = abs(ln(1.0 + (rows[-1].visitors if len(rows) else 0)) - out.usual_fame)
    """How far the log number of its visitors is from that of the user's places."""
    out.metres_last = ln(0.003 + min(distance, 0.3))
    """Log km from the last check-in, finely, and up to 300 m."""
