"""The Forecaster's first step: places whose descriptions resemble those of the current trajectory (Eq. 6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Query
from poi_dagster.methods.baselines.counting import tally
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import AgentState
from poi_dagster.methods.comapoi.tools import current_trajectory
from poi_dagster.services.vectors import VectorStore
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits

NEIGHBOURS_FILE = "neighbours.safetensors"
VECTORS_FILE = "vectors.safetensors"


@dataclass(frozen=True)
class Retriever:
    neighbours: NDArray[np.int32]
    """[fitted place, rank], from the vector store."""
    count: int
    own_count: int
    """How many of the user's most visited places join the pool."""

    def __call__(self, query: Query) -> AgentState:
        """Takes every current place's nearest neighbour, then every second nearest, until there are `count`."""
        current = pd.unique(current_trajectory(query).place[::-1])
        near = pd.unique(self.neighbours[current[current < len(self.neighbours)]].T.ravel())
        initial = near[query.may_see(near)][: self.count]
        own, counts = tally(query.history.place)
        favourites = own[np.argsort(-counts, kind="stable")[: self.own_count]]
        return AgentState(query, initial, pd.unique(np.concatenate([initial, current, favourites])))


def index_places(
    catalog: Catalog, embedder: str, store: VectorStore, city_folder: Path, out: Path
) -> AssetOutput:
    texts = [
        f"{catalog.label(place)}, {row['category']} in {row['area']} at {row['latitude']:.3f}, {row['longitude']:.3f}"
        for place, row in enumerate(catalog.table[catalog.table["fitted"]].to_dict("records"))
    ]
    vectors = store.embed(embedder, texts)
    save_file({"vectors": vectors}, out / VECTORS_FILE)
    store.index(city_folder, vectors)
    return AssetOutput(facts={"rows": len(vectors), "dimensions": vectors.shape[1]})


def retrieve_candidates(
    data: Splits, index: Path, count: int, store: VectorStore, city_folder: Path, out: Path
) -> AssetOutput:
    vectors = load_file(index / VECTORS_FILE)["vectors"]
    # A trajectory that stays at one place must still get `count`, though closed and private places are passed over.
    neighbours = store.neighbours(city_folder, vectors, count + count // 4)
    save_file({"neighbours": neighbours}, out / NEIGHBOURS_FILE)
    retrieve = Retriever(neighbours, count, own_count=0)
    lists = {
        split: [retrieve(query).initial for query in queries] for split, queries in data.held_out.items()
    }
    return AssetOutput(pd.concat(candidate_rows(data, split, "initial", lists[split]) for split in lists))


def load_retriever(initial_candidates: Path, settings: Comapoi) -> Retriever:
    neighbours = load_file(initial_candidates / NEIGHBOURS_FILE)["neighbours"]
    return Retriever(neighbours, settings.initial_candidates, settings.own_candidates)


def candidate_rows(data: Splits, split: str, stage: str, lists: Sequence[np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "split": split,
            "query_id": np.repeat(data.examples(split).ids, [len(places) for places in lists]),
            "stage": stage,
            "rank": np.concatenate([np.arange(1, len(places) + 1) for places in lists]),
            "poi_id": data.catalog.poi_ids[np.concatenate(lists)],
        }
    )
