"""The Forecaster's first step: places whose descriptions resemble those of the current trajectory (Eq. 6)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.methods.baselines.counting import tally
from poi_dagster.methods.comapoi.brief import Brief
from poi_dagster.methods.comapoi.tools import current_trajectory

NEIGHBOURS_FILE = "neighbours.safetensors"


def neighbours_needed(count: int) -> int:
    """For each place, so that a trajectory that stays at one place still gets `count` initial candidates.

    Some are spare, since closed and private places are passed over.
    """
    return count + count // 4


def index_texts(catalog: Catalog) -> list[str]:
    table = catalog.table[catalog.table["fitted"]]
    return [
        f"{catalog.label(place)}, {row['category']} in {row['area']} at {row['latitude']:.3f}, {row['longitude']:.3f}"
        for place, row in enumerate(table.to_dict("records"))
    ]


@dataclass(frozen=True)
class Retriever:
    neighbours: NDArray[np.int32]
    """[fitted place, rank], from the vector store."""
    count: int
    own_count: int
    """How many of the user's most visited places join the pool."""

    def __call__(self, query: Query) -> Brief:
        """Takes every current place's nearest neighbour, then every second nearest, until there are `count`."""
        current = pd.unique(current_trajectory(query).place[::-1])
        near = pd.unique(self.neighbours[current[current < len(self.neighbours)]].T.ravel())
        initial = near[query.may_see(near)][: self.count]
        own, counts = tally(query.history.place)
        favourites = own[np.argsort(-counts, kind="stable")[: self.own_count]]
        return Brief(query, initial, pd.unique(np.concatenate([initial, current, favourites])))
