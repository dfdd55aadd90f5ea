"""The Python side of `poi recommend`."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from poi_dagster.common.progress import log
from poi_dagster.data.checkin import Checkin, checkins_in
from poi_dagster.data.place_fields import PLACE_FIELDS
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.readers.checkins import history_owner, read_history
from poi_dagster.data.readers.times import parse_stamps
from poi_dagster.errors import PoiError
from poi_dagster.serving.answers import FIELDS, TIME_FIELDS
from poi_dagster.serving.completing import event_change, known_id, place_changes, to_keep, to_report
from poi_dagster.serving.filters import Filters, public_categories, settled
from poi_dagster.serving.incoming import (
    Rows,
    as_time,
    parsed,
    parsed_event,
    parsed_feedback,
    parsed_place,
    parsed_users,
)
from poi_dagster.serving.live import LiveCity, Receipt
from poi_dagster.serving.lookups import known_event, known_user, second_of, venue_of
from poi_dagster.serving.marked import MARKED_FIELDS, marked_places
from poi_dagster.serving.paging import LaterPage, Page
from poi_dagster.serving.queries import operator_queries, paged_query
from poi_dagster.serving.sides import Answering, Sides
from poi_dagster.serving.similar import SIMILAR_FIELDS, similar_rows
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.merging import Merged

BATCH_USERS = 256
When = str | datetime | None
History = str | Path | pd.DataFrame


class NextPlaces:
    """A built city's recommender. Each call returns one row per user and rank.

    It may be kept for as long as you like: each call answers from the release that is in service, and from every
    check-in that the city has received. Threads may share it, and take turns.

    Args:
        city: The name that it was built under.
        method: By default, the city's own for each call's question, or in a trial each user's side.
        home: By default, POI_HOME.

    Every call takes these, and the keywords of `Filters`:
        at: The time of the check-in to predict. It may be "now"; without a zone it is local time.
        after: Predicts the first check-in after this time. By default now, in a city that takes live
            check-ins, and otherwise the user's latest check-in.
        k: How many places, from 1 to 100. There are fewer only if the filters leave fewer.

    A call for one person also takes:
        offset: How many places of the list to skip, for its later pages. With `k` it is 100 at most.
        request_id: That of an earlier page of the list. By default, the latest first page of the same call.
    """

    def __init__(self, city: str, method: str | None = None, home: str | Path | None = None) -> None:
        self._live, self._chosen, self._lock = LiveCity(open_home(home), city), method, threading.Lock()
        self._sides = Sides(method)
        self._live.answers.recommender(self.method)

    @property
    def method(self) -> str:
        """The method that answers the question `next`, as of the latest call. It leaves any trial aside."""
        return self._chosen or self._live.answers.best[Question.NEXT]

    def for_user(
        self,
        user_id: str,
        at: When = None,
        k: int = 10,
        explain: bool = False,
        *,
        after: When = None,
        history: History | None = None,
        offset: int = 0,
        request_id: str | None = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one user, with any check-ins of theirs that the city lacks in `history`.

        With `explain`, the column `context` holds the texts and lists that AWARE or CoMaPOI worked from.
        """
        with self._current() as live:
            user_id = known_id(str(user_id), live.present)
            more = None if history is None else self._read(history, user_id)[0]
            page, side = Page(k, offset, request_id), self._sides.of_user(live, user_id)
            query, later = paged_query(side.live, page, user_id, more, *_times(at, after), filters)
            return _table(side, [query], k, explain, later)

    def for_all(
        self, at: When = None, k: int = 10, *, after: When = None, **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """For every known user."""
        batches = list(self.in_batches(at, k, after=after, **filters))
        return pd.concat([batch for batch in batches if len(batch)] or batches[:1], ignore_index=True)

    def in_batches(
        self, at: When = None, k: int = 10, *, after: When = None, **filters: Unpack[Filters]
    ) -> Iterator[pd.DataFrame]:
        """The rows of `for_all`, for a few hundred users at a time. Other calls can be made between them."""
        with self._current() as live:
            users, times, filters = (
                live.present.user_ids,
                _times(at, after),
                settled(filters, live.present.catalog),
            )
        for start in range(0, len(users) or 1, BATCH_USERS):
            with self._current() as live:
                tables = [
                    _table(side, queries, k, False)
                    for side, own in self._sides.split(live, users[start : start + BATCH_USERS])
                    if (queries := operator_queries(side.live, own, *times, filters))
                ]
            yield _in_order_of_user(tables) if tables else _no_rows(at is not None)

    def for_history(
        self,
        file: History,
        at: When = None,
        k: int = 10,
        explain: bool = False,
        *,
        after: When = None,
        offset: int = 0,
        request_id: str | None = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one person's check-ins: place ids and times, and positions only for unknown places.

        If they carry a known user's id, the answer is that user's, as of the last of them.
        """
        with self._current() as live:
            checkins, owner = self._read(file, None)
            page, side = Page(k, offset, request_id), self._sides.of_user(live, owner)
            query, later = paged_query(
                side.live, page, owner, checkins, *_times(at, after), filters, ends_with_history=True
            )
            return _table(side, [query], k, explain, later)

    def for_newcomer(
        self,
        at: When = None,
        k: int = 10,
        *,
        after: When = None,
        offset: int = 0,
        request_id: str | None = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For someone with no check-in. The time, `position` and `likes` each improve it.

        For their feedback to count too, give their id to `for_user`.
        """
        with self._current() as live:
            query, later = paged_query(live, Page(k, offset, request_id), "", [], *_times(at, after), filters)
            return _table(self._sides.of_user(live, ""), [query], k, False, later)

    def add_checkins(self, checkins: Rows) -> Receipt:
        """Keeps them on disk, for every later answer and training. If any is at fault, none is kept.

        Args:
            checkins: Each has `user_id`, `poi_id` and `time`. A place that the city lacks also needs `latitude` and
                `longitude`, and may have a `category`, a `name` and an `address`. With an `id`, a retry is stored once.
        """
        with self._current() as live:
            sent, notes = to_keep(parsed(checkins), live.present, live.start)
            for note in notes:
                log.warning("checkins%s", note)
            return live.receipt(sent, live.received.add(live.to_store(sent)))

    def add_feedback(self, feedback: Rows) -> Receipt:
        """Keeps it on disk, for the same users' later answers. If any row is at fault, none is kept.

        Args:
            feedback: Each has `user_id`, `poi_id` and `kind`, and may have a `time` and the answer's `request_id`.
                The kinds are `shown`, `clicked`, `saved`, `dismissed` and `cleared`.
        """
        with self._current() as live:
            reports, notes = to_report(parsed_feedback(feedback), live.present, live.start, live.standings)
            for note in notes:
                log.warning("feedback%s", note)
            return live.add_feedback([reports])[0]

    def marked_places(self, user_id: str) -> pd.DataFrame:
        """Those that the user has saved or dismissed, the latest first."""
        with self._current() as live:
            return pd.DataFrame(marked_places(live, str(user_id)), columns=MARKED_FIELDS)

    def merge_user(self, user_id: str, guest: str) -> Merged:
        """Makes the guest's check-ins and feedback the user's, in every later answer and training. A retry is safe."""
        with self._current() as live:
            return live.merging(**parsed_users(user_id=user_id, guest=guest))()

    def delete_checkin(self, user_id: str, time: str | datetime) -> None:
        """Takes the user's check-in at that second out of every later answer and training, wherever it came from."""
        with self._current() as live:
            user_id, when = known_user(live, str(user_id)), _time(time, "time")
            second = second_of(live, user_id, cast(datetime, when))
            live.received.delete(user_id, second, second)

    def put_place(self, poi_id: str, **fields: Any) -> None:
        """Creates or corrects a place, with the fields of `--places`. It counts as listed there."""
        with self._current() as live:
            live.received.put_place(*place_changes(*parsed_place(poi_id, fields), live.present))

    def put_event(self, event_id: str, **fields: Any) -> str | None:
        """Creates or replaces an event, with the fields of `--events`. Returns the id of the place that it is at."""
        with self._current() as live:
            change = event_change(*parsed_event(event_id, fields), live.present, live.sent_events)
            if change.is_needed:
                live.received.put_event(change.event_id, change.fields)
        with self._current() as live:
            return venue_of(live, change.event_id)

    def delete_event(self, event_id: str) -> None:
        """Cancels an event that was sent, for every later answer and training."""
        with self._current() as live:
            live.received.put_event(known_event(live, str(event_id)), None)

    def similar(self, poi_id: str, k: int = 10) -> pd.DataFrame:
        """The places that are most like this public one, by who goes there, what they are and where."""
        with self._current() as live:
            rows = similar_rows(live, str(poi_id), k)
        return pd.DataFrame(rows, columns=None if rows else SIMILAR_FIELDS)

    def categories(self) -> pd.DataFrame:
        """The categories of the places that anyone may be offered, with how many `places` each has."""
        with self._current() as live:
            return pd.DataFrame(public_categories(live.present), columns=["category", "places"])

    @contextmanager
    def _current(self) -> Iterator[LiveCity]:
        with self._lock:
            self._live = self._live.caught_up()
            if self._live.has_new_release():
                self._live = LiveCity(self._live.city.home, self._live.city.city)
            yield self._live

    def _read(self, history: History, user_id: str | None) -> tuple[list[Checkin], str]:
        """The check-ins, and whose they are. They take details only from public places and that user's own."""
        present, source = self._live.present, self._live.city.settings.source
        places = present.catalog.table[PLACE_FIELDS].set_axis(
            pd.Index(present.catalog.shown_ids, name="poi_id")
        )
        owner = known_id(history_owner(history, source), present)
        if owner and user_id not in (None, owner):
            raise PoiError(
                f"The history is that of '{owner}', not of '{user_id}'; give one user's check-ins."
            )
        own = present.checkins(user_id or owner).place
        places = places.iloc[[*own.tolist(), *np.flatnonzero(present.public).tolist()]]
        read = read_history(history, source, places[~places.index.duplicated()])
        for note in read.notes:
            log.warning("%s", note)
        return checkins_in(read.table), owner


def _table(
    side: Answering, queries: Sequence[Query], k: int, explain: bool, later: LaterPage | None = None
) -> pd.DataFrame:
    live, method = side
    rows = list(chain.from_iterable(live.answers.rows(live.present, queries, method, k, explain, later)))
    if trouble := live.city.tally.counts():
        log.info("So far: %s", ", ".join(f"{name} {count}" for name, count in trouble.items()))
    return pd.DataFrame(rows) if rows else _no_rows(queries[0].time_given)


def _in_order_of_user(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(filled := [table for table in tables if len(table)] or tables[:1]) == 1:
        return filled[0]
    return pd.concat(filled).sort_values("user_id", kind="stable", ignore_index=True)


def _no_rows(time_given: bool) -> pd.DataFrame:
    return pd.DataFrame(columns=FIELDS + TIME_FIELDS * (not time_given))


def _times(at: When, after: When) -> tuple[datetime | None, datetime | None]:
    return _time(at, "--at"), _time(after, "--after")


def _time(when: When, option: str) -> pd.Timestamp | None:
    if not isinstance(when, str):
        return None if when is None else pd.Timestamp(when)
    if when.strip().casefold() == "now":
        return pd.Timestamp.now("UTC")
    with suppress(ValueError):  # The reader of any spelling takes several times as long as an answer.
        return pd.Timestamp(as_time(when))
    wall, offset = parse_stamps(pd.Series([when.strip()], [1]), Path(option)).iloc[0]
    if pd.isna(wall):
        raise PoiError(
            f"{option} '{when}' is not a time; write now, '2024-05-17 18:30' or 2024-05-17T18:30+02:00."
        )
    return wall if pd.isna(offset) else (wall - pd.Timedelta(minutes=offset)).tz_localize("UTC")
