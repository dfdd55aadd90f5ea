"""Sources and features for places that are new to the user, about which their own visits say nothing."""

from typing import Any, NamedTuple

import numpy as np

from poi_dagster.common.compiling import compiled, index
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.features.arrays import (
    ALL_ALIKE,
    FAVOURITES,
    RECENT_12,
    RECENT_50,
    CatalogArrays,
    Favourites,
    Floats,
    Ints,
    Peers,
    Pool,
    QueryArrays,
    Records,
    add,
    rows_before,
    select_best,
)
from poi_dagster.features.maths import (
    bell,
    hour_of,
    hours_apart,
    km,
    km_to_column,
    ln,
    log_minutes,
    log_ratio,
)
from poi_dagster.features.of_place import OF_PLACE
from poi_dagster.features.of_query import OF_QUERY
from poi_dagster.features.sources import VOTES

CITY_ROWS, CITY_STEP = 1500, 4
"""The city's latest check-ins stand for the city as it is now. Its shares are read from every fourth."""
RINGS = 20
"""Distances from the last place fall into rings, each about 1.5 times as far out as the one before."""
RING = np.dtype(
    [
        ("city", np.float32),  # the share of the city's check-ins in the ring
        ("nearer", np.float32),  # and in the rings inside it
        ("hops", np.float32),  # the share of the user's moves in like circumstances that went this far
        ("first_hops", np.float32),  # and of those that went to a new place
    ]
)


class Surroundings(NamedTuple):
    """Histograms for one query."""

    rings: Records
    """Of type `RING`."""
    hours: Floats
    """For each hour of the day, the chance that the target comes then, times 24."""


@VOTES.computes
def add_covisits(query: QueryArrays, crowd: CrowdArrays, pool: Pool, votes: Records) -> None:
    for back in range(1, min(len(query.place), 4) + 1):
        visits = rows_before(crowd.by_place, query.place[-back], query.until)[-25:]
        share = 1 / (back * np.sqrt(len(visits) + 1))
        for visit in visits:
            if visit.user != query.user:
                theirs = rows_before(crowd.by_user, visit.user, query.until)
                at = len(rows_before(crowd.by_user, visit.user, visit.time))
                for row in theirs[max(at - 4, 0) : at + 6]:
                    votes[add(pool, row.place)].covisits += share
                    """the check-ins that others made shortly before and after visiting the last four places"""
    for row in rows_before(crowd.everyone, np.int32(0), query.until)[-CITY_ROWS:]:
        if row.is_first_visit:
            votes[add(pool, row.place)].discovered += 1
            """people's first visits, among the city's last 1,500 check-ins"""


@VOTES.computes
def add_companions(query: QueryArrays, crowd: CrowdArrays, found: Peers, pool: Pool, votes: Records) -> None:
    """A companion checked in at one of the user's last 50 visits within 20 minutes, the fewer others the better."""
    for j in range(max(len(query.place) - 50, 0), len(query.place)):
        rows = rows_before(crowd.by_place, query.place[j], min(query.time[j] + 1200, query.until))[-8:]
        present = 0
        for row in rows:
            present += row.time >= query.time[j] - 1200 and row.user != query.user
        for row in rows:
            if row.time >= query.time[j] - 1200 and row.user != query.user:
                is_new = found.pool.position[row.user] == 0
                at = add(found.pool, row.user)
                weight = (1 + 2 * bell((query.now - row.time) / HOUR, 12.0)) / present
                found.likeness[at] = weight + (0 if is_new else found.likeness[at])
    count = select_best(found.likeness, np.int64(1), np.int64(found.pool.members[0]), found.best)
    for at in found.best[:count]:
        for row in rows_before(crowd.by_user, found.pool.members[at], query.until)[-40:]:
            out, closeness = votes[add(pool, row.place)], min(found.likeness[at], 5.0) ** 2 / 10
            out.companions += closeness * (1.0 if row.is_first_visit else 0.3)
            """the last 40 check-ins of the 10 people who most often checked in with the user"""
            out.companions_now += 4 * closeness * bell((query.now - row.time) / HOUR, 1.5)
            """those people's check-ins in the last hour or two"""


@compiled
def ring_of(distance: float) -> int:
    return min(int(2.5 * ln(1.0 + distance / 0.04)), RINGS - 1)


@OF_QUERY.computes
def survey(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    position: Ints,
    visits: Records,
    around: Surroundings,
    categories: Records,
    out: Any,
) -> None:
    """Fills `around`, and the city's shares in `categories`."""
    place, time, rings, hours = query.place, query.time, around.rings, around.hours
    hops = first_hops = hour_total = 0.0
    for ring in rings:
        ring.city = ring.hops = ring.first_hops = 0
    for hour in range(24):
        hours[hour] = 0
    for j in range(max(len(place) - 100, 1), len(place)):
        gap = time[j] - time[j - 1]
        if query.time_given:
            weight = 0.1 + bell(log_ratio(gap, query.now - time[-1]), 1.5)
        else:
            apart = hours_apart(hour_of(query.local[j - 1]), hour_of(query.local[-1]))
            weight = (0.1 + bell(apart, 3.0)) * (1.0 if gap > query.now - time[-1] else 0.1)
            hours[int(hour_of(query.local[j]))] += weight
            hour_total += weight
        ring = rings[ring_of(km(catalog.points, place[j - 1], place[j]))]
        ring.hops += weight
        hops += weight
        if visits[position[place[j]]].first == j:
            ring.first_hops += weight
            first_hops += weight
    for hour in range(24):
        apart = hours_apart(hour + 0.5, hour_of(query.local_now + (0 if query.time_given else HOUR)))
        prior = bell(apart, 2.0) if query.time_given else 0.1 + 0.3 * bell(apart, 3.0)
        hours[hour] += prior
        hour_total += prior
    for hour in range(24):
        hours[hour] *= 24 / hour_total

    rows, newcomers = rows_before(crowd.everyone, np.int32(0), query.until)[-CITY_ROWS::CITY_STEP], 0
    share = 1 / (len(rows) + 1)
    for row in rows:
        rings[ring_of(km(catalog.points, row.place, place[-1]))].city += share
        of_category = categories[catalog.category[row.place]]
        of_category.city += share
        of_category.city_at_hour += share * hours[index(row.hour) % np.uint32(24)]
        newcomers += row.is_first_visit
    nearer = 0.0
    for ring in rings:
        ring.nearer, nearer = nearer, nearer + ring.city
        ring.hops, ring.first_hops = ring.hops / (hops + 1), ring.first_hops / (first_hops + 1)
    out.city_exploring = newcomers * share
    """Share of the city's latest check-ins that were someone's first at a place."""
    out.city_pace = log_minutes((query.until - rows[0].time) * share / CITY_STEP if len(rows) else 0.0)
    """Log minutes between the city's latest check-ins."""


@OF_PLACE.computes
def against_city(distance: float, rings: Records, of_category: Any, out: Any) -> None:
    """A ring's share is taken with half of each neighbouring ring's."""
    at = ring_of(distance)
    ring, inner, outer = rings[at], rings[max(at - 1, 0)], rings[min(at + 1, RINGS - 1)]
    out.city_nearer = ln(0.002 + ring.nearer + 0.5 * ring.city)
    """Log share of the city's latest check-ins that are nearer to the last place than it is."""
    out.city_as_far = ln(0.002 + ring.city + 0.5 * (inner.city + outer.city))
    """Log share of the city's latest check-ins that are about as far from the last place."""
    out.hops_as_far = ln(0.03 + ring.hops + 0.5 * (inner.hops + outer.hops))
    """Log share of the user's moves in like circumstances that went about this far."""
    out.first_hops_as_far = ln(0.03 + ring.first_hops + 0.5 * (inner.first_hops + outer.first_hops))
    """The same, among moves to a new place."""
    out.category_in_city = ln(0.001 + of_category.city)
    """Log share of the city's latest check-ins that are in its category."""
    out.category_hour_fit = ln((0.003 + of_category.city_at_hour) / (0.003 + of_category.city))
    """Log ratio of its category's share at the target's likely hours to its share at all hours."""


@OF_PLACE.computes
def near_own(catalog: CatalogArrays, totals: Records, favourites: Favourites, place: int, out: Any) -> None:
    lately = alike = next_door = places = np.float32(0)
    for i in range(FAVOURITES):
        counts = np.float32((favourites.places[i] != place) & (favourites.places[i] >= 0))
        apart = km_to_column(catalog.points, place, favourites.points, i)
        near = counts * bell(apart, 0.7)
        lately += favourites.totals[RECENT_12, i] * near
        alike += favourites.totals[ALL_ALIKE, i] * near
        next_door += counts * favourites.totals[RECENT_50, i] * bell(apart, 0.1)
        places += near
    out.own_near_lately = ln(1e-3 + lately / totals[0].recent_12)
    """Log share of the user's last dozen or so visits that were to other places within about 700 m."""
    out.own_near_alike = ln(1e-3 + alike / totals[0].all_alike)
    """The same, among visits in circumstances like these."""
    out.own_within_100m = ln(1e-3 + next_door / totals[0].recent_50)
    """Log share of the user's recent visits that were to other places within about 100 m."""
    out.own_places_near = ln(0.02 + places)
    """Log number of the user's other places within about 700 m."""


@OF_PLACE.computes
def visitors(
    query: QueryArrays,
    catalog: CatalogArrays,
    every: Records,
    peers: Peers,
    hours: Floats,
    out: Any,
) -> None:
    """`every` is the place's visits so far. All but the first two features read the last 40."""
    rows, last = every[-40:], query.place[-1]
    likeness = from_nearby = from_category = hour_fit = today = np.float32(0)
    for row in rows:
        if row.is_first_visit:
            peer = peers.pool.position[index(row.user)]
            likeness += peers.likeness[peer] if peer else np.float32(0)
            today += bell((query.until - row.time) / DAY, 2.0)
        if row.origin >= 0:
            from_nearby += bell(km(catalog.points, row.origin, last), 1.0)
            from_category += np.float32(catalog.category[index(row.origin)] == catalog.category[last])
        hour_fit += hours[index(row.hour) % np.uint32(24)]
    out.newcomers_month = ln(1.0 + _newcomers(every, query.until - 30 * DAY))
    """Log number of people who first came in the last 30 days."""
    out.newcomers_season = ln(1.0 + _newcomers(every, query.until - 120 * DAY))
    """Log number of people who first came in the last 120 days."""
    out.crowd_pace = log_minutes((query.until - rows[0].time) / len(rows) if len(rows) else 3e7)
    """Log minutes between its latest visits."""
    out.newcomers_days = ln(1.0 + 4 * today)
    """Log number of people who first came in the last day or two."""
    out.newcomers_alike = ln(0.01 + likeness / (len(rows) + 2))
    """Log of how much its newcomers resemble the user, per visit."""
    out.crowd_from_nearby = ln((from_nearby + 0.1) / (len(rows) + 2))
    """Log share of its visits that came from within about a km of the last place."""
    out.crowd_from_category = ln((from_category + 0.2) / (len(rows) + 2))
    """Log share of its visits that came from the last place's category."""
    out.crowd_likely_hours = ln((hour_fit + 2.0) / (len(rows) + 2))
    """Log of how well its visits' hours fit the target's likely hours."""


@compiled
def _newcomers(rows: Records, since: int) -> int:
    """How many people first came at or after `since`."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle].time < since else (low, middle)
    return (rows[-1].visitors if len(rows) else 0) - (rows[low - 1].visitors if low else 0)
