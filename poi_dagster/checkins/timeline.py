"""Turns a protocol's rows into queries. This is the one place that decides what a query may see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, cast, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.crowd import Crowd, visits_of
from poi_dagster.checkins.protocols import Protocol
from poi_dagster.checkins.query import MAX_HISTORY, Query
from poi_dagster.checkins.visits import seconds

History = Literal["all", "train"]
STALE_SHARE = 0.4
"""With history `train`, a train query's past ends up to this share of the train period before it."""
TARGET_FAVOUR = 6.0
"""Scored targets end a trajectory, so training draws such check-ins this many times as often."""


def query_table(rows: pd.DataFrame, protocol: Protocol, history: History, seed: int) -> pd.DataFrame:
    """One row per query: the protocol's targets, and every train check-in that has an earlier one."""
    train = rows["split"] == "train"
    has_past = train & rows["user_id"].where(train).duplicated()
    targets = rows[rows["is_target"] | has_past]
    seen_until = seconds(targets["time"]) + 1
    if history == "train" and protocol != "last30":
        # A held-out query is weeks past the end of what it sees. Train queries must look the same.
        fitting = (targets["split"] == "train").to_numpy()
        seen_until[fitting] -= _lags(seconds(rows.loc[train, "time"]), fitting.sum(), seed)
    columns = targets[["split", "user_id", "time", "poi_id"]].rename(columns={"poi_id": "true_poi_id"})
    return columns.assign(query_id=targets.index, seen_until=seen_until).reset_index(drop=True)


def _lags(train_times: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).uniform(0, STALE_SHARE * np.ptp(train_times), count).astype(np.int64)


def rows_by(rows: pd.DataFrame, column: str) -> dict[str, NDArray[np.intp]]:
    return cast(dict[str, NDArray[np.intp]], rows.groupby(column).indices)


class Timeline:
    """A city's kept check-ins under one protocol. A query's id is the row number of its target."""

    def __init__(self, rows: pd.DataFrame, catalog: Catalog, protocol: Protocol, history: History) -> None:
        self.rows, self.catalog = rows, catalog
        self.time_given = protocol != "last30"
        self.sees_all = history == "all" or protocol == "last30"
        self.visits = visits_of(rows, catalog)
        self._user_ids = rows["user_id"].to_numpy()
        self._trajectory_ids = rows["trajectory_id"].to_numpy()
        self._is_train = (rows["split"] == "train").to_numpy()
        self._ends_trajectory = ~rows.duplicated(["trajectory_id", "split"], keep="last").to_numpy()
        self._by_user = rows_by(rows, "user_id")
        self._train_by_user = {user: own[self._is_train[own]] for user, own in self._by_user.items()}

    def examples(self, queries: pd.DataFrame, split: str) -> "Examples":
        chosen = queries[queries["split"] == split]
        return Examples(self, chosen["query_id"].to_numpy(), chosen["seen_until"].to_numpy())

    def settled_rows(self, row: int, seen_until: int) -> NDArray[np.intp]:
        """The user's rows that a query sees whatever its trajectory is."""
        user_id = self._user_ids[row]
        if self.sees_all and not self._is_train[row]:
            own = self._by_user[user_id]
            return own[: np.searchsorted(own, row)][-MAX_HISTORY:]
        own = self._train_by_user[user_id]
        limit = min(row, int(np.searchsorted(self.visits.time, seen_until)))
        return own[: np.searchsorted(own, limit)][-MAX_HISTORY:]

    def seen_rows(self, row: int, seen_until: int) -> NDArray[np.intp]:
        seen = self.settled_rows(row, seen_until)
        if self.sees_all:
            return seen
        own = self._by_trajectory[self._trajectory_ids[row]]
        own = own[: np.searchsorted(own, row)][-MAX_HISTORY:]
        return np.union1d(seen, own[self._is_train[own]] if self._is_train[row] else own)[-MAX_HISTORY:]

    def query(self, row: int, seen_until: int) -> Query:
        seen = self.seen_rows(row, seen_until)
        crowd = self._whole_crowd if self.sees_whole_crowd(row) else self._train_crowd
        if self.time_given or len(seen):
            now = row if self.time_given else seen[-1]
            as_of, local_now = int(self.visits.time[now]), int(self.visits.local[now])
        else:
            as_of = local_now = 0
        until = min(as_of, seen_until) if self.sees_all else min(as_of, seen_until, crowd.end)
        return Query(self._user_ids[row], self.visits[seen], as_of, local_now, self.time_given, crowd, until)

    def sees_whole_crowd(self, row: int) -> bool:
        return self.sees_all and self.time_given and not self._is_train[row]

    def resembles_target(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which rows are of the kind that the protocol scores."""
        return self._ends_trajectory[rows]

    @cached_property
    def _by_trajectory(self) -> dict[str, NDArray[np.intp]]:
        return rows_by(self.rows, "trajectory_id")

    @cached_property
    def _train_crowd(self) -> Crowd:
        return Crowd(self.rows[self._is_train], self.catalog)

    @cached_property
    def _whole_crowd(self) -> Crowd:
        return Crowd(self.rows, self.catalog)


@dataclass(frozen=True)
class Examples(Sequence[Query]):
    """Queries, built on demand, with their answers kept apart in `targets`."""

    timeline: Timeline
    ids: NDArray[np.int64]
    seen_until: NDArray[np.int64]

    @property
    def targets(self) -> NDArray[np.int32]:
        """The true places; -1 where the catalog lacks one."""
        return self.timeline.visits.place[self.ids]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Query]:
        return map(self.timeline.query, self.ids.tolist(), self.seen_until.tolist())

    @overload
    def __getitem__(self, index: int) -> Query: ...
    @overload
    def __getitem__(self, index: slice) -> list[Query]: ...
    def __getitem__(self, index: int | slice) -> Query | list[Query]:
        if isinstance(index, slice):
            return list(self.take(index))
        return self.timeline.query(int(self.ids[index]), int(self.seen_until[index]))

    def take(self, index: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Examples":
        return Examples(self.timeline, self.ids[index], self.seen_until[index])

    def with_other_pasts(self, copies: int, seed: int) -> "Examples":
        """Adds copies of the train queries that resemble targets, each with a past that ends elsewhere."""
        again = np.tile(self.ids[self.timeline.resembles_target(self.ids)], copies)
        times = self.timeline.visits.time
        seen_until = times[again] + 1 - _lags(times[self.ids], len(again), seed + 1)
        return Examples(self.timeline, np.append(self.ids, again), np.append(self.seen_until, seen_until))

    def sample(self, count: int, seed: int, favour: float = 1.0) -> "Examples":
        """At most `count`, in time order. Those like the protocol's targets are `favour` times as likely."""
        odds = np.where(self.timeline.resembles_target(self.ids), favour, 1.0)
        wait = np.random.default_rng(seed).exponential(size=len(self)) / odds
        return self.take(np.sort(np.argsort(wait)[:count]))
