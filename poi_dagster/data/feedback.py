"""What an app reports of the places that it showed, and what that does to the same user's later lists."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.own_places import own_key
from poi_dagster.data.query import Preferences, Query
from poi_dagster.data.visits import DAY

FeedbackKind = Literal["shown", "clicked", "saved", "dismissed", "cleared"]
MARKS = ("saved", "dismissed", "cleared")
"""Of these kinds, a place's latest counts."""
MICROSECONDS = 10**6
SHOWINGS_TO_GIVE_WAY, MOST_HALVINGS, REST = 3, 10, 30 * DAY
"""From that showing on, each one halves a new place's weight, until it has not been shown for this long."""
SAVED_WEIGHT = 2.0
"""On top of that of its category, which is liked."""


class Report(NamedTuple):
    """One row of feedback."""

    user_id: str
    poi_id: str
    kind: str
    time: int | None
    """In epoch microseconds, since a user can dismiss a place and undo that within a second. None means on arrival."""
    request_id: str


class Standing(NamedTuple):
    """What a user's feedback on one place comes to."""

    kind: str
    """`saved`, `dismissed`, or `shown` for a place that was shown often and got no other report."""
    time: int
    """The second of the latest report of that kind."""
    showings: int = 0


class Standings(NamedTuple):
    """One user's."""

    places: Mapping[str, Standing]
    last: int
    """The number of the latest row that these follow from."""


def place_for(catalog: Catalog, user_id: str, poi_id: str) -> int:
    """The place that the id means to this user, or -1."""
    if poi_id in catalog.split_ids and (place := catalog.place_of(own_key(poi_id, user_id))) >= 0:
        return place
    return catalog.place_of(poi_id)


def with_feedback(query: Query, standings: Standings | None) -> Query:
    """For a query that is served. A saved place's category joins its likes."""
    if standings is None or not standings.places:
        return query
    catalog, saved = query.catalog, []
    dismissed, weights = np.zeros(len(catalog), bool), np.ones(len(catalog))
    for poi_id, (kind, time, showings) in standings.places.items():
        if (place := place_for(catalog, query.user_id, poi_id)) < 0:
            continue
        if kind == "dismissed":
            dismissed[place] = True
        elif kind == "saved":
            saved.append(place)
        elif time > query.as_of - REST:
            weights[place] = 0.5 ** min(showings - SHOWINGS_TO_GIVE_WAY + 1, MOST_HALVINGS)
    weights[query.history.place] = 1
    likes = query.likes
    # The category of someone else's private place must not show in this user's list.
    if saved and len(seen := (places := np.array(saved, np.int32))[query.may_see(places, by_today=True)]):
        weights[seen] = SAVED_WEIGHT
        liked = np.isin(catalog.category_codes, catalog.category_codes[seen[catalog.categories[seen] != ""]])
        likes = liked if likes is None else likes | liked
    preferences = Preferences(dismissed, weights if (weights != 1).any() else None, standings.last)
    return replace(query, likes=likes, preferences=preferences)
