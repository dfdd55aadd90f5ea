"""One id that stands for a different place to each person, as `home` does, is split into a place for each.

The first person keeps the id. Each other's place has a key of its own in the catalog, and is shown under the id.
"""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.privacy import MIN_PEOPLE, is_personal_id, is_public_category

SAME_KM, SAME_KM_IF_PERSONAL, AROUND_KM = 0.1, 0.01, 1.0
OWN_SUFFIX = re.compile(r"#own-[0-9a-f]{12}$")
_POSITION = ["latitude", "longitude"]


def own_key(poi_id: str, user_id: str) -> str:
    return f"{poi_id}#own-{digest([poi_id, user_id])[:12]}"


def shown_id(key: str) -> str:
    return OWN_SUFFIX.sub("", key)


@lru_cache(2**16)
def same_place_km(poi_id: str) -> float:
    """How near two people's positions must be for a private place to be the same one."""
    return SAME_KM_IF_PERSONAL if is_personal_id(poi_id) else SAME_KM


def with_own_places(rows: pd.DataFrame, catalog: pd.DataFrame | None = None) -> pd.DataFrame:
    """Gives a person a key of their own if they never were where the id is: as in `catalog`, or as first seen.

    A venue is not split, since phones give its position roughly.
    """
    if rows.empty:
        return rows
    codes, ids = pd.factorize(rows["poi_id"])
    first = rows.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))]
    known = first.head(0) if catalog is None else catalog[catalog["poi_id"].isin(ids)]
    if len(ids) == len(rows) and known.empty:  # Each id is where its one row says.
        return rows
    described = [table[["poi_id", "category", *_POSITION]] for table in (known, first) if len(table)]
    anchors = pd.concat(described).drop_duplicates("poi_id").set_index("poi_id").loc[ids]
    in_doubt = _in_doubt(rows, codes, anchors).take(codes)
    seen = rows.loc[in_doubt, ["poi_id", "user_id", *_POSITION]].drop_duplicates()
    people = seen.assign(km=_km(seen, anchors)).sort_values("km").drop_duplicates(["poi_id", "user_id"])
    away = people[people["km"] > people["poi_id"].map(same_place_km).astype(float)]
    if away.empty:
        return rows
    people = people[people["poi_id"].isin(away["poi_id"])]
    centres = people.groupby("poi_id")[_POSITION].median()
    centres.update(anchors.loc[known["poi_id"], _POSITION])
    around = (
        pd.Series(_km(people, centres) <= AROUND_KM, people["poi_id"]).groupby(level=0).agg(["sum", "mean"])
    )
    is_venue = (around["sum"] >= MIN_PEOPLE) & (around["mean"] > 0.5)
    away = away[
        ~away["poi_id"].isin([poi_id for poi_id in around.index[is_venue] if not is_personal_id(poi_id)])
    ]
    is_own = ids.isin(away["poi_id"]).take(codes)
    is_own[is_own] = pd.MultiIndex.from_frame(rows.loc[is_own, ["poi_id", "user_id"]]).isin(
        list(zip(away["poi_id"], away["user_id"], strict=True))
    )
    keys = rows["poi_id"].copy()
    keys[is_own] = list(map(own_key, rows.loc[is_own, "poi_id"], rows.loc[is_own, "user_id"]))
    return rows.assign(poi_id=keys)


def _in_doubt(rows: pd.DataFrame, codes: np.ndarray, anchors: pd.DataFrame) -> np.ndarray:
    """For each id, whether it may have to be split. Few may, and the others need no closer look."""
    here, there = rows[_POSITION].to_numpy(float), anchors[_POSITION].to_numpy(float).take(codes, axis=0)
    moved, farthest = np.flatnonzero((here != there).any(axis=1)), np.zeros(len(anchors))
    np.fmax.at(farthest, codes[moved], distance_km(to_points(*here[moved].T), to_points(*there[moved].T)))
    in_doubt = farthest > SAME_KM_IF_PERSONAL
    far = zip(anchors.index[in_doubt], anchors["category"][in_doubt], farthest[in_doubt], strict=True)
    in_doubt[in_doubt] = [
        is_personal_id(poi_id) or (km > SAME_KM and not is_public_category(category))
        for poi_id, category, km in far
    ]
    return in_doubt


def _km(rows: pd.DataFrame, places: pd.DataFrame) -> np.ndarray:
    """From each row to its place."""
    ends = (table[_POSITION].to_numpy(float).T for table in (rows, places.loc[rows["poi_id"]]))
    return distance_km(*(to_points(*end) for end in ends))
