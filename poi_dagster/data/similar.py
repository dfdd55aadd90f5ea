"""Which places are like a given one, by who goes there, what they are and where.

score = log(1 + people who have been to both) + 0.25 log(1 + its visitors)
        + 2 (share of the categories' words that both have) - 0.75 log(0.3 + km between them)
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.geo import distance_km
from poi_dagster.data.groups import spans
from poi_dagster.data.kinds import Kind, words_of
from poi_dagster.data.present import Present
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.query import NEAR_KM, Places

POPULARITY, CATEGORY, DISTANCE = 0.25, 2.0, 0.75
MOST_VISITORS, MOST_CHECKINS = 300, 200
"""A place's latest visitors are looked at, and the latest check-ins of each, so that a busy place takes no longer."""


class Similar(NamedTuple):
    place: int
    score: float
    km: float
    has_same_category: bool
    people: int
    """At least this many have been to both. It is 0 where they are too few to speak of."""


def candidates(present: Present, place: int) -> Places:
    """What anyone may be offered beside it. Asking about a place of a withheld kind names its category."""
    catalog = present.catalog
    is_offered = (catalog.kinds == Kind.LEISURE) | (catalog.category_codes == catalog.category_codes[place])
    return catalog.places[present.public & ~catalog.closed & is_offered & (catalog.places != place)]


def similar_places(present: Present, place: int, k: int) -> list[Similar]:
    """The best `k` of the candidates, best first."""
    catalog, crowd, places = present.catalog, present.crowd, candidates(present, place)
    km, alike = distance_km(catalog.points[places], catalog.points[place]), _alike(catalog, place, places)
    # A listed place is public however few have been there, and its score must not tell of them.
    both, visitors = (
        np.where(people >= MIN_PEOPLE, people, 0)
        for people in (
            _shared_visitors(present, place)[places],
            crowd.visitors_by(places, crowd.end, crowd.end),
        )
    )
    scores = (
        np.log1p(both) + POPULARITY * np.log1p(visitors) + CATEGORY * alike - DISTANCE * np.log(NEAR_KM + km)
    )
    best = (
        np.flatnonzero(scores >= np.partition(scores, -k)[-k]) if k < len(scores) else np.arange(len(scores))
    )
    best = best[np.argsort(-scores[best], kind="stable")[:k]]
    columns = places[best], scores[best], km[best], alike[best] == 1, both[best]
    return list(map(Similar, *(column.tolist() for column in columns)))


def _alike(catalog: Catalog, place: int, places: Places) -> NDArray[np.float64]:
    """1 for the same category, 1/3 for `Wine Bar` and `Sports Bar`, and 0 where either has none."""
    own = _words(catalog.categories[place])
    shares = [len(own & words) / (len(own | words) or 1) for words in map(_words, catalog.category_names)]
    return np.array(shares)[catalog.category_codes[places]]


@lru_cache(2**16)
def _words(category: str) -> frozenset[str]:
    return frozenset(words_of(category).split() if category else ())


def _shared_visitors(present: Present, place: int) -> NDArray[np.int64]:
    """For every place, how many of this one's visitors have been there. One person stands for a household."""
    by_place, by_user = present.crowd.arrays.by_place, present.crowd.arrays.by_user
    visits = by_place.rows[by_place.starts[place] : by_place.ends[place]]
    users = visits["user"][visits["is_first_visit"]][-MOST_VISITORS:]
    ends = by_user.ends[users]
    starts = np.maximum(by_user.starts[users], ends - MOST_CHECKINS)
    slots, people = spans(starts, ends), np.arange(len(users)).repeat(ends - starts)
    places = by_user.rows["place"][slots]
    # In order of place, and then of who came to this one first.
    pairs = places.astype(np.int64) * MOST_VISITORS + people
    at_home = _distinct(pairs[_may_be_homes(present)[places] & ~by_user.rows["is_first_visit"][slots]])
    homes, members = np.divmod(at_home, MOST_VISITORS)
    is_counted = np.ones(len(users), bool)
    is_counted[members[1:][homes[1:] == homes[:-1]]] = False
    return np.bincount(_distinct(pairs[is_counted[people]]) // MOST_VISITORS, minlength=len(present.catalog))


def _may_be_homes(present: Present) -> NDArray[np.bool_]:
    """Those who come back to the same one of these are taken to be a household."""
    visitors, found = present.crowd.arrays.visitors, ~present.public
    is_visited = visitors.ends > visitors.starts
    found[is_visited] |= visitors.rows["is_household"][visitors.ends[is_visited] - 1]
    return found


def _distinct(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sorted. `np.unique` takes several times as long."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) > 0]
