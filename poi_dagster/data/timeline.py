"""Turns a protocol's rows into queries. This is the one place that decides what a query may see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, cast, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.crowd import Crowd, visits_of
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.events.sites import with_stand_ins
from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.data.protocols import Protocol
from poi_dagster.data.query import MAX_HISTORY, Query
from poi_dagster.data.questions import Question, questions_of
from poi_dagster.data.shares import bounded
from poi_dagster.data.visits import DAY, seconds

History = Literal["all", "train"]
STALE_SHARE = 0.4
"""With history `train`, a train query's past ends up to this share of the train period before it."""
TARGET_FAVOUR = 6.0
"""The papers score the ends of trajectories, so training draws such check-ins this many times as often."""
SHORTEST_WAIT, LONGEST_WAIT = 120, 30 * DAY
QUERY_SEED = 0
"""It draws every sample of queries that is scored, so that a model's seed does not change what it is asked."""


def query_table(
    rows: pd.DataFrame, protocol: Protocol, history: History, most: Mapping[str, int | None] | None = None
) -> pd.DataFrame:
    """One row per query: the protocol's targets, and every train check-in that has an earlier one.

    A split that has more targets than `most` allows it keeps a fixed sample. Under `temporal`, so does a heavy user.
    """
    train = rows["split"] == "train"
    has_past = train & rows["user_id"].where(train).duplicated()
    targets = rows[rows["is_target"] | has_past]
    for _, asked in targets.groupby("split") if protocol == "temporal" else ():
        targets = targets.drop(asked.index[~bounded(asked["user_id"], QUERY_SEED)])
    for split, limit in (most or {}).items():
        ids = targets.index[targets["split"] == split]
        targets = targets.drop(np.random.default_rng(QUERY_SEED).permutation(ids)[limit or len(ids) :])
    seen_until = seconds(targets["time"]) + 1
    if history == "train" and protocol != "last30":
        # A held-out query is weeks past the end of what it sees. Train queries must look the same.
        fitting = (targets["split"] == "train").to_numpy()
        seen_until[fitting] -= _lags(seconds(rows.loc[train, "time"]), fitting.sum(), QUERY_SEED)
    columns = targets[["split", "user_id", "time", "poi_id"]].rename(columns={"poi_id": "true_poi_id"})
    return columns.assign(query_id=query_ids(rows)[targets.index], seen_until=seen_until).reset_index(
        drop=True
    )


def query_ids(rows: pd.DataFrame) -> NDArray[np.int64]:
    """For each row, the id of the query whose answer it is. A table of an earlier release has row numbers."""
    return rows["query_id"].to_numpy() if "query_id" in rows else np.arange(len(rows))


def are_row_numbers(ids: NDArray[np.int64]) -> bool:
    """Whether the query ids are of an earlier release. A hash is almost never this small."""
    return bool((ids < 2**32).all())


def _lags(train_times: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).uniform(0, STALE_SHARE * np.ptp(train_times), count).astype(np.int64)


def rows_by(rows: pd.DataFrame, column: str) -> dict[str, NDArray[np.intp]]:
    return cast(dict[str, NDArray[np.intp]], rows.groupby(column, observed=True).indices)


class Timeline:
    """A city's kept check-ins under one protocol."""

    def __init__(
        self,
        rows: pd.DataFrame,
        catalog: Catalog,
        protocol: Protocol,
        history: History,
        events: Calendar | None = None,
    ) -> None:
        # The papers' protocols score only places that they know.
        if events and protocol == "temporal":
            catalog = with_stand_ins(catalog, events.table, np.zeros(len(catalog), bool))
        self.rows, self.catalog, self.protocol, self.events = rows, catalog, protocol, events
        self.tells_time = protocol != "last30"
        """Whether a query may be given its target's time."""
        self.sees_all = history == "all" or protocol == "last30"
        self.visits = visits_of(rows, catalog)
        self.query_ids = query_ids(rows)
        self._is_bounded = protocol == "temporal" and not are_row_numbers(self.query_ids)
        """Models of earlier releases go on seeing the crowd as they were trained on it."""
        self._user_ids = rows["user_id"].to_numpy()
        self._trajectory_ids = rows["trajectory_id"].to_numpy()
        self._is_train = (rows["split"] == "train").to_numpy()
        self._ends_trajectory = ~rows.duplicated(["trajectory_id", "split"], keep="last").to_numpy()
        self._filters = {q: PlaceFilter(protocol == "temporal", new=q == Question.NEW) for q in Question}
        self._by_user = rows_by(rows, "user_id")
        self._train_by_user = {user: own[self._is_train[own]] for user, own in self._by_user.items()}

    def examples(self, queries: pd.DataFrame, split: str) -> "Examples":
        """The split's queries, asking the protocol's own question."""
        chosen = queries[queries["split"] == split]
        rows, questions = self.rows_of(chosen["query_id"]), _all(questions_of(self.protocol)[0], len(chosen))
        return Examples(self, rows, chosen["seen_until"].to_numpy(), questions, np.zeros(len(rows), np.int64))

    def first_checkins(self, split: str) -> "Examples":
        """Each user's very first check-in, if it is in the split, with its time given."""
        rows = np.flatnonzero(~self.rows["user_id"].duplicated() & (self.rows["split"] == split))
        questions = _all(Question.AT_TIME, len(rows))
        return Examples(self, rows, self.visits.time[rows] + 1, questions, np.zeros(len(rows), np.int64))

    def rows_of(self, query_ids: ArrayLike) -> NDArray[np.int64]:
        """The row number of each query's target."""
        return pd.Index(self.query_ids).get_indexer(pd.Index(np.asarray(query_ids)))

    def settled_rows(self, row: int, seen_until: int) -> NDArray[np.intp]:
        """The user's rows that a query sees whatever its trajectory is."""
        user_id, end = self._user_ids[row], self._end_of_past(row)
        if self.sees_all and not self._is_train[row]:
            own = self._by_user[user_id]
            return own[: own.searchsorted(end)][-MAX_HISTORY:]
        own = self._train_by_user[user_id]
        limit = (
            end
            if seen_until > self.visits.time[row]
            else min(end, int(self.visits.time.searchsorted(seen_until)))
        )
        return own[: own.searchsorted(limit)][-MAX_HISTORY:]

    def seen_rows(self, row: int, seen_until: int) -> NDArray[np.intp]:
        seen = self.settled_rows(row, seen_until)
        if self.sees_all:
            return seen
        own = self._by_trajectory[self._trajectory_ids[row]]
        own = own[: own.searchsorted(self._end_of_past(row))][-MAX_HISTORY:]
        return np.union1d(seen, own[self._is_train[own]] if self._is_train[row] else own)[-MAX_HISTORY:]

    def query(self, row: int, seen_until: int, question: Question, wait: int = 0) -> Query:
        """With no time given, it is asked `wait` seconds after the last check-in that it sees."""
        seen, time_given = self.seen_rows(row, seen_until), question == Question.AT_TIME
        crowd = self._whole_crowd if self.sees_whole_crowd(row) else self._train_crowd
        if time_given or len(seen):
            now = row if time_given else seen[-1]
            as_of, local_now = int(self.visits.time[now]) + wait, int(self.visits.local[now]) + wait
        else:
            as_of = local_now = min(crowd.end, seen_until - 1)
        until = min(as_of, seen_until) if self.sees_all else min(as_of, seen_until, crowd.end)
        user_id, history, allowed = self._user_ids[row], self.visits[seen], self._filters[question]
        return Query(
            user_id, history, as_of, local_now, time_given, crowd, until, allowed, events=self.events
        )

    def sees_whole_crowd(self, row: int) -> bool:
        return self.sees_all and self.protocol != "last30" and not self._is_train[row]

    def resembles_target(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which rows stand out as the kind that the protocol scores. None does under `temporal`."""
        return self._ends_trajectory[rows] & (self.protocol != "temporal")

    @cached_property
    def previous_times(self) -> NDArray[np.int64]:
        """For each row, when its user's row before it was, or 0."""
        return pd.Series(self.visits.time).groupby(self._user_ids).shift(fill_value=0).to_numpy()

    def _end_of_past(self, row: int) -> int:
        """No caller can ask between two check-ins of one second, so under `temporal` neither sees the other."""
        times = self.visits.time
        is_tied = self.protocol == "temporal" and times[row - 1] == times[row]
        return int(times.searchsorted(times[row])) if is_tied else row

    @cached_property
    def _by_trajectory(self) -> dict[str, NDArray[np.intp]]:
        return rows_by(self.rows, "trajectory_id")

    @cached_property
    def _train_crowd(self) -> Crowd:
        return Crowd(self.rows[self._is_train], self.catalog, self._is_bounded)

    @cached_property
    def _whole_crowd(self) -> Crowd:
        return Crowd(self.rows, self.catalog, self._is_bounded)


@dataclass(frozen=True)
class Examples(Sequence[Query]):
    """Queries, built on demand, with their answers kept apart in `targets`."""

    timeline: Timeline
    rows: NDArray[np.int64]
    """The targets' row numbers in the timeline."""
    seen_until: NDArray[np.int64]
    questions: NDArray[np.object_]
    waits: NDArray[np.int64]
    """Seconds after the last check-in at which a query with no time is asked."""

    @property
    def ids(self) -> NDArray[np.int64]:
        """The `query_id` of each, for tables."""
        return self.timeline.query_ids[self.rows]

    @property
    def time_given(self) -> NDArray[np.bool_]:
        return self.questions == Question.AT_TIME

    @property
    def targets(self) -> NDArray[np.int32]:
        """The true places; -1 where the catalog lacks one."""
        return self.timeline.visits.place[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Query]:
        columns = self.rows, self.seen_until, self.questions, self.waits
        return map(self.timeline.query, *(column.tolist() for column in columns))

    @overload
    def __getitem__(self, index: int) -> Query: ...
    @overload
    def __getitem__(self, index: slice) -> list[Query]: ...
    def __getitem__(self, index: int | slice) -> Query | list[Query]:
        return (
            list(self.take(index)) if isinstance(index, slice) else next(iter(self.take(np.array([index]))))
        )

    def pasts(self) -> Iterator[list[int]]:
        """The places of each query's history, which are quicker to find than the whole query."""
        for row, seen_until in zip(self.rows.tolist(), self.seen_until.tolist(), strict=True):
            yield self.timeline.visits.place.take(self.timeline.seen_rows(row, seen_until)).tolist()

    def take(self, index: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Examples":
        columns = ("rows", "seen_until", "questions", "waits")
        return replace(self, **{name: getattr(self, name)[index] for name in columns})

    def in_order_asked(self) -> "Examples":
        """About in the order of `crowd_until`, in which the crowd is quickest to read."""
        timeline, rows = self.timeline, self.rows
        asked = np.where(
            self.time_given, timeline.visits.time[rows], timeline.previous_times[rows] + self.waits
        )
        return self.take(np.argsort(np.minimum(asked, self.seen_until), kind="stable"))

    def asking(self, question: Question) -> "Examples":
        """The same targets under another question. `new` keeps those that are new to their user."""
        if question == Question.AT_TIME and not self.timeline.tells_time:
            question = Question.NEXT
        asked = replace(self, questions=_all(question, len(self)))
        if question != Question.NEW:
            return asked
        is_new = [
            target not in places for places, target in zip(self.pasts(), self.targets.tolist(), strict=True)
        ]
        return asked.take(np.array(is_new, bool))

    def with_some_times(self, share: float, seed: int) -> "Examples":
        """For training a model that answers with and without the time: this share of the queries are given it."""
        questions = _all(Question.NEXT, len(self))
        questions[np.random.default_rng(seed).random(len(self)) < share] = Question.AT_TIME
        return replace(self, questions=questions)

    def after_waits(self, seed: int) -> "Examples":
        """The queries asked a random while after their last check-in, less those whose target came sooner.

        The wait is drawn with no regard to the target, or it would give the target's time away.
        """
        low, high = np.log([SHORTEST_WAIT, LONGEST_WAIT])
        waits = np.exp(np.random.default_rng(seed).uniform(low, high, len(self))).astype(np.int64)
        untimed = self.asking(Question.NEXT)
        asked_at = np.array([query.as_of for query in untimed], np.int64) + waits
        return replace(untimed, waits=waits).take(asked_at < self.timeline.visits.time[self.rows])

    def with_other_pasts(self, copies: int, seed: int) -> "Examples":
        """Adds copies of the train queries that resemble targets, each with a past that ends elsewhere."""
        again = np.tile(np.flatnonzero(self.timeline.resembles_target(self.rows)), copies)
        times = self.timeline.visits.time[self.rows]
        seen_until = np.append(self.seen_until, times[again] + 1 - _lags(times, len(again), seed + 1))
        return replace(self.take(np.append(np.arange(len(self)), again)), seen_until=seen_until)

    def sample(self, count: int, seed: int, favour: float = 1.0) -> "Examples":
        """At most `count`, in time order. Those like the protocol's targets are `favour` times as likely."""
        odds = np.where(self.timeline.resembles_target(self.rows), favour, 1.0)
        wait = np.random.default_rng(seed).exponential(size=len(self)) / odds
        return self.take(np.sort(np.argsort(wait)[:count]))


def _all(question: Question, count: int) -> NDArray[np.object_]:
    return np.array([Question(question)], object).repeat(count)
