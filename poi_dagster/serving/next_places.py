"""The Python side of `poi recommend`."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from poi_dagster.checkins.checkin import Checkin, checkins_in
from poi_dagster.checkins.place_fields import PLACE_FIELDS
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.questions import Question
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.project import open_home
from poi_dagster.readers.checkins import read_history
from poi_dagster.readers.times import parse_stamps
from poi_dagster.serving.answers import FIELDS, TIME_FIELDS
from poi_dagster.serving.filters import Filters, place_filter
from poi_dagster.serving.incoming import completed, parsed
from poi_dagster.serving.live import LiveCity, Receipt, moment

When = str | datetime | None
History = str | Path | pd.DataFrame


class NextPlaces:
    """A built city's recommender. Each call returns one row per user and rank.

    It may be kept for as long as you like: each call answers from the release that is in service, and from every
    check-in that the city has received. Threads may share it, and take turns.

    Args:
        city: The name that it was built under.
        method: By default, the best on validation for each call's question.
        home: By default, POI_HOME.

    Every call takes these, and the keywords of `Filters`:
        at: The time of the check-in to predict. It may be "now"; without a zone it is local time.
        after: Predicts the first check-in after this time. By default, the user's latest check-in.
        k: How many places, from 1 to 100. There are fewer only if the filters leave fewer.
    """

    def __init__(self, city: str, method: str | None = None, home: str | Path | None = None) -> None:
        self._live, self._chosen, self._lock = LiveCity(open_home(home), city), method, threading.Lock()
        self._live.answers.recommender(self.method)

    @property
    def method(self) -> str:
        """The method that answers the question `next`, as of the latest call."""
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
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one user, with any check-ins of theirs that the city lacks in `history`.

        With `explain`, the column `context` holds the texts and lists that AWARE or CoMaPOI worked from.
        """
        with self._current() as live:
            more, owner = ([], "") if history is None else self._read(history)
            if owner not in ("", str(user_id)):
                raise PoiError(
                    f"The history is that of '{owner}', not of '{user_id}'; give one user's check-ins."
                )
            return self._table([live.query(str(user_id), more, *_times(at, after), filters)], k, explain)

    def for_all(
        self, at: When = None, k: int = 10, *, after: When = None, **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """For every known user."""
        with self._current() as live:
            present, when = live.present, moment(*_times(at, after))
            allowed = place_filter(present.catalog, present.guard, filters)
            queries = [
                present.query(u, present.visits(u), when, at is not None, allowed) for u in present.user_ids
            ]
            return self._table(queries, k, False)

    def for_history(
        self,
        file: History,
        at: When = None,
        k: int = 10,
        explain: bool = False,
        *,
        after: When = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one person's check-ins: place ids and times, and positions only for unknown places.

        If they carry a known user's id, the answer is that user's, as of the last of them.
        """
        with self._current() as live:
            checkins, owner = self._read(file)
            if at is None and after is None and checkins:
                after = pd.Timestamp(checkins[-1].time, unit="s", tz="UTC")
            query = live.query(owner, checkins, *_times(at, after), filters, must_be_known=False)
            return self._table([query], k, explain)

    def add_checkins(self, checkins: pd.DataFrame | Iterable[Mapping[str, Any]]) -> Receipt:
        """Keeps them on disk, for every later answer and training. If any is at fault, none is kept.

        Args:
            checkins: Each has `user_id`, `poi_id` and `time`. A place that the city lacks also needs `latitude` and
                `longitude`, and may have a `category`, a `name` and an `address`.
        """
        with self._current() as live:
            rows = completed(parsed(checkins), live.present, are_past=True)
            return live.receipt(rows, live.received.add(live.to_store(rows)))

    @contextmanager
    def _current(self) -> Iterator[LiveCity]:
        with self._lock:
            if self._live.has_new_release():
                self._live = LiveCity(self._live.city.home, self._live.city.city)
            elif self._live.has_more_forgotten():
                self._live = self._live.gathered_again()
            else:
                self._live.catch_up()
            yield self._live

    def _read(self, history: History) -> tuple[list[Checkin], str]:
        """The check-ins, and whose they are, if they say."""
        places = self._live.present.catalog.table.set_index("poi_id")[PLACE_FIELDS]
        read = read_history(history, self._live.city.settings.source, places)
        for note in read.notes:
            log.warning("%s", note)
        return checkins_in(read.table), next(iter(read.table["user_id"]), "")

    def _table(self, queries: Sequence[Query], k: int, explain: bool) -> pd.DataFrame:
        live = self._live
        rows = live.answers.rows(live.present, queries, self._chosen, k, explain) if queries else []
        if trouble := live.city.context.tally.counts():
            log.info("So far: %s", ", ".join(f"{name} {count}" for name, count in trouble.items()))
        is_timed = any(query.time_given for query in queries)
        return pd.DataFrame(rows or None, columns=None if rows else FIELDS + TIME_FIELDS * (not is_timed))


def _times(at: When, after: When) -> tuple[datetime | None, datetime | None]:
    return _time(at, "--at"), _time(after, "--after")


def _time(when: When, option: str) -> pd.Timestamp | None:
    if not isinstance(when, str):
        return None if when is None else pd.Timestamp(when)
    if when.strip().casefold() == "now":
        return pd.Timestamp.now("UTC")
    wall, offset = parse_stamps(pd.Series([when.strip()], [1]), Path(option)).iloc[0]
    if pd.isna(wall):
        raise PoiError(
            f"{option} '{when}' is not a time; write now, '2024-05-17 18:30' or 2024-05-17T18:30+02:00."
        )
    return wall if pd.isna(offset) else (wall - pd.Timedelta(minutes=offset)).tz_localize("UTC")
