"""The three ways of cleaning and splitting check-ins. docs/protocols.md defines them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from poi_dagster.common.files import digest
from poi_dagster.data.own_places import with_own_places
from poi_dagster.data.shares import weights
from poi_dagster.data.stays import as_stays
from poi_dagster.data.visits import DAY, seconds
from poi_dagster.errors import PoiError

Protocol = Literal["temporal", "llm4poi", "last30"]
SPLITS = ("train", "validation", "test")
MIN_CHECKINS = 10
QUERY_IDS = 10**15
"""JSON and spreadsheets hold 15 digits exactly."""
FOLDING = "fold repeats at a place into stays"
CURRENT_LENGTH = 29
"""Under `last30`, how many check-ins before the target make the current trajectory."""


@dataclass
class Funnel:
    """What is left after each step."""

    steps: list[dict[str, int | str]] = field(default_factory=list)

    def record(self, step: str, rows: pd.DataFrame) -> pd.DataFrame:
        left = {"checkins": len(rows), "users": rows["user_id"].nunique(), "places": rows["poi_id"].nunique()}
        before = self.steps[-1] if self.steps else left
        dropped = {f"{name}_dropped": int(before[name]) - count for name, count in left.items()}
        self.steps.append({"step": step, **left, **dropped})
        if rows.empty:
            raise PoiError(
                f"No check-ins are left after the step '{step}'; add data, or use --protocol temporal."
            )
        return rows


def apply_protocol(
    checkins: pd.DataFrame, protocol: Protocol, data_set: str | None = None
) -> tuple[pd.DataFrame, Funnel]:
    """The check-ins that are kept, in time order, each with `trajectory_id`, `split`, `is_target` and `query_id`.

    `split` is also `current` under `last30`: rows that queries see and that nothing is fitted on.
    """
    funnel = Funnel()
    rows = funnel.record("read", checkins)
    if protocol == "last30":
        rows = _last30(rows, funnel)
    elif protocol == "temporal":
        rows = _temporal(rows, funnel)
    else:
        rows = _llm4poi(rows, funnel, data_set)
        is_last = ~rows.duplicated(["trajectory_id", "split"], keep="last")
        rows = rows.assign(is_target=is_last & (rows["split"] != "train"))
    for split in SPLITS:
        if not (rows["split"] == split).any():
            raise PoiError(
                f"The {split} split is empty under the {protocol} protocol ({len(rows):,} check-ins are left); "
                "add check-ins, or choose another --protocol."
            )
        if split != "train" and not rows.loc[rows["split"] == split, "is_target"].any():
            raise PoiError(
                f"No check-in of the {split} split has an earlier one by its user, so there is nothing to predict; "
                "check the user column, or add check-ins."
            )
    return rows.assign(query_id=_query_ids(rows)).reset_index(drop=True), funnel


def _query_ids(rows: pd.DataFrame) -> NDArray[np.int64]:
    """A hash of the user and the second, so that it stays when other rows come or go. A tie takes the next number."""
    users, names = pd.factorize(rows["user_id"])
    of_users = np.array([int(digest(str(name))[:16], 16) for name in names], np.uint64)
    mixed = pd.util.hash_array(of_users[users] + seconds(rows["time"]).astype(np.uint64))
    ids = pd.Series((mixed % np.uint64(QUERY_IDS)).astype(np.int64))
    while (ties := ids.groupby(ids).cumcount()).any():
        ids += ties
    return np.asarray(ids, np.int64)


def without_duplicates(rows: pd.DataFrame) -> pd.DataFrame:
    # Comparing ids is the slow part, so only rows that share their second are compared.
    is_repeat = rows["time"].duplicated(keep=False).to_numpy(copy=True)
    is_repeat[is_repeat] = rows[is_repeat].duplicated(["user_id", "poi_id", "time"])
    return rows[~is_repeat] if is_repeat.any() else rows


def _temporal(rows: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    rows = funnel.record("drop exact duplicates", without_duplicates(rows))
    rows = funnel.record(FOLDING, as_stays(with_own_places(rows)))
    if "split" in rows:
        rows = _given_split(rows)
    else:
        # A user with one stay has no query, and a heavy user must not push everyone else out of a split.
        rows = _with_trajectories(
            _cut_by_time(rows, weights(rows["user_id"]) * rows.duplicated("user_id", False))
        )
    has_earlier = rows["time"] > rows.groupby("user_id")["time"].transform("min")
    return rows.assign(is_target=has_earlier & (rows["split"] != "train"))


def _llm4poi(rows: pd.DataFrame, funnel: Funnel, data_set: str | None) -> pd.DataFrame:
    if "split" in rows:
        rows = _given_split(rows)
    elif data_set == "nyc":
        rows = _cut_by_time(_clean(rows, funnel, shortest=3))
    else:
        for _ in range(2 if data_set == "ca" else 1):
            rows = _with_trajectories(_cut_by_time(_drop_rare(rows, funnel)))
            rows = _drop_short(rows, funnel, shortest=2)
    train = rows[rows["split"] == "train"]
    known = rows["user_id"].isin(train["user_id"]) & rows["poi_id"].isin(train["poi_id"])
    return funnel.record("drop users and places not in train", rows[known])


def _last30(rows: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    rows = _clean(rows, funnel, shortest=3)
    rows = funnel.record(f"keep users with {MIN_CHECKINS} check-ins left", _frequent(rows, "user_id"))
    from_end = rows.groupby("user_id").cumcount(ascending=False)
    split = np.select(
        [from_end == 0, from_end <= CURRENT_LENGTH, from_end == CURRENT_LENGTH + 1],
        ["test", "current", "validation"],
        "train",
    ).astype(object)
    return rows.assign(split=split, is_target=np.isin(split, ["validation", "test"]))


def _clean(rows: pd.DataFrame, funnel: Funnel, shortest: int) -> pd.DataFrame:
    return _drop_short(_with_trajectories(_drop_rare(rows, funnel)), funnel, shortest)


def _drop_rare(rows: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    rows = funnel.record(f"keep places with {MIN_CHECKINS} check-ins", _frequent(rows, "poi_id"))
    return funnel.record(f"keep users with {MIN_CHECKINS} check-ins", _frequent(rows, "user_id"))


def _drop_short(rows: pd.DataFrame, funnel: Funnel, shortest: int) -> pd.DataFrame:
    return funnel.record(
        f"keep trajectories of {shortest} or more", _frequent(rows, "trajectory_id", shortest)
    )


def _frequent(rows: pd.DataFrame, column: str, least: int = MIN_CHECKINS) -> pd.DataFrame:
    return rows[rows.groupby(column)[column].transform("size") >= least]


def _cut_by_time(rows: pd.DataFrame, weight: ArrayLike = 1) -> pd.DataFrame:
    weight = np.broadcast_to(weight, len(rows))
    position, total = np.cumsum(weight) - weight, weight.sum()
    part = (position >= int(0.8 * total)).astype(int) + (position >= int(0.9 * total))
    return rows.assign(split=np.array(SPLITS, object)[part])


def _with_trajectories(rows: pd.DataFrame) -> pd.DataFrame:
    gap = pd.Series(seconds(rows["time"]), rows.index).groupby(rows["user_id"]).diff()
    number = (gap.isna() | (gap > DAY)).groupby(rows["user_id"]).cumsum()
    return rows.assign(trajectory_id=rows["user_id"] + "_" + number.astype(str))


def _given_split(rows: pd.DataFrame) -> pd.DataFrame:
    """Received check-ins belong to no part of a ready-made split, so they are served and not trained on."""
    rows = rows[rows["split"] != ""]
    if (rows["trajectory_id"] == "").any():
        return _with_trajectories(rows)
    if rows.groupby("trajectory_id")["user_id"].nunique().max() > 1:
        return rows.assign(trajectory_id=rows["user_id"] + "_" + rows["trajectory_id"])
    return rows
