"""Turns what a caller says of a user and a time into queries on a live city."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from poi_dagster.data.checkin import Checkin
from poi_dagster.data.feedback import with_feedback
from poi_dagster.data.query import Query
from poi_dagster.data.request_ids import FirstPage
from poi_dagster.errors import BadField, UnknownUser
from poi_dagster.serving.filters import Filters, shaping
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.paging import LaterPage, Page, first_page_of
from poi_dagster.store.received.feedback import standings_up_to

NOW_WITHIN = 60
"""A time that is this many seconds from the clock, at most, is taken to mean now when pages are matched."""


def query_for(
    live: LiveCity,
    user_id: str,
    history: Sequence[Checkin] | None,
    at: datetime | None,
    after: datetime | None,
    filters: Filters,
    ends_with_history: bool = False,
    first: FirstPage | None = None,
) -> Query:
    """For a user's check-ins, feedback and `history`. Someone of whom nothing at all is said must be known.

    With `first`, it has the moment and the feedback of that page, for which it may have to read the record.
    """
    # A forgotten id must not lead to a text that was written about its user.
    known_as = "" if user_id in live.forgotten else user_id
    present, visits = live.present.with_history(known_as, history or ())
    if (
        not len(visits)
        and history is None
        and filters.get("position") is None
        and not filters.get("likes")
        and known_as not in live.standings
    ):
        raise UnknownUser(
            f"{live.city.city} has no user '{user_id}'; check the id, or give their check-ins with --history.",
            "user_id",
        )
    end = max(checkin.time for checkin in history) if history and ends_with_history else None
    when = _moment(live, at, after, end, visits.time[-1] if len(visits) else 0)
    shaped = shaping(present, filters, lambda: present.public | np.isin(present.catalog.places, visits.place))
    query, standings = present.query(known_as, visits, when, at is not None), live.standings.get(known_as)
    if first and first.as_of != query.as_of:
        query = present.query(known_as, visits, datetime.fromtimestamp(first.as_of, UTC), at is not None)
    if first and standings and standings.last != first.last_feedback:
        with live.received.reading() as session:
            standings = standings_up_to(session, known_as, first.last_feedback)
    return with_feedback(shaped(query), standings)


def paged_query(
    live: LiveCity,
    page: Page,
    user_id: str,
    history: Sequence[Checkin] | None,
    at: datetime | None,
    after: datetime | None,
    filters: Filters,
    ends_with_history: bool = False,
) -> tuple[Query, LaterPage | None]:
    """As `query_for`, with what `Answers.rows` needs for any page but a list's first."""
    when = at or after
    if when and when.tzinfo and abs(when.timestamp() - time.time()) <= NOW_WITHIN:
        when = None
    asked = (
        user_id,
        tuple(history or ()),
        at is None,
        when,
        repr(sorted(filters.items())) if filters else "",
    )
    if page.starts_a_list:
        query = query_for(live, user_id, history, at, after, filters, ends_with_history)
        live.first_pages.note(asked, query, page.k)
        return query, None
    first = live.first_pages.find(asked, page)
    query = query_for(live, user_id, history, at, after, filters, ends_with_history, first)
    now = with_feedback(replace(query, preferences=None), live.standings.get(query.user_id)).preferences
    first = first or FirstPage(*first_page_of(query, min(page.k, page.offset)))
    return query, LaterPage(first, page.offset, now.dismissed if now else None)


def operator_queries(
    live: LiveCity, user_ids: Sequence[str], at: datetime | None, after: datetime | None, filters: Filters
) -> list[Query]:
    """The operator may see every place."""
    present, queries = live.present, []
    shaped = shaping(present, filters, lambda: np.ones(len(present.catalog), bool))
    for user_id in user_ids:
        if len(visits := present.visits(user_id)):
            when = _moment(live, at, after, None, visits.time[-1])
            query = shaped(present.query(user_id, visits, when, at is not None))
            queries.append(with_feedback(query, live.standings.get(user_id)))
    return queries


def _moment(
    live: LiveCity, at: datetime | None, after: datetime | None, end: int | None, latest: int
) -> datetime | None:
    if at is not None and after is not None:
        raise BadField(
            "--at says when the next check-in comes, and --after that this is unknown; give only one.",
            "after",
        )
    if at is not None or after is not None:
        return after if at is None else at
    # A check-in may be a little ahead of the clock, and must still count.
    second = max(int(time.time()), int(latest)) if live.is_live else end
    return None if second is None else datetime.fromtimestamp(second, UTC)
