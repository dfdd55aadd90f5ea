"""Places as vectors, and the candidates that CoMaPOI retrieves by them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from poi_dagster.assets.columns import QUERY
from poi_dagster.assets.inputs import (
    CityCatalog,
    Data,
    Splits,
    Vectors,
)
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import (
    CityFolder,
    Out,
    Setting,
    Uses,
)

if TYPE_CHECKING:
    from poi_dagster.methods.comapoi.retrieval import Retriever

VECTORS_FILE = "vectors.safetensors"
CANDIDATES = {**QUERY, "stage": "text", "rank": "integer", "poi_id": "text"}
InitialCount = Annotated[int, Setting("comapoi.initial_candidates")]
OwnCount = Annotated[int, Setting("comapoi.own_candidates")]


@asset("comapoi", "chroma", "huggingface", code_version=1)
def poi_index(
    catalog: CityCatalog,
    embedder: Annotated[str, Setting("comapoi.embedder")],
    store: Vectors,
    city_folder: CityFolder,
    out: Out,
) -> AssetOutput:
    """One vector per fitted place, in Chroma. A copy stays here, so a lost collection is restored."""
    from poi_dagster.methods.comapoi.retrieval import index_texts

    vectors = store.embed(embedder, index_texts(catalog))
    save_file({"vectors": vectors}, out / VECTORS_FILE)
    store.index(city_folder, vectors)
    return AssetOutput(facts={"rows": len(vectors), "dimensions": vectors.shape[1]})


@asset("comapoi", "chroma", "parquet", code_version=3, columns=CANDIDATES)
def initial_candidates(
    data: Data, poi_index: Artifact, count: InitialCount, store: Vectors, city_folder: CityFolder, out: Out
) -> AssetOutput:
    """One row per held-out query and candidate: the nearest neighbours of the current trajectory's places."""
    from poi_dagster.methods.comapoi.retrieval import NEIGHBOURS_FILE, Retriever, neighbours_needed

    vectors = load_file(poi_index.folder / VECTORS_FILE)["vectors"]
    neighbours = store.neighbours(city_folder, vectors, neighbours_needed(count))
    save_file({"neighbours": neighbours}, out / NEIGHBOURS_FILE)
    retrieve = Retriever(neighbours, count, own_count=0)
    lists = {
        split: [retrieve(query).initial for query in queries] for split, queries in data.held_out.items()
    }
    return AssetOutput(pd.concat(candidate_rows(data, split, "initial", lists[split]) for split in lists))


def load_retriever(initial_candidates: Artifact, count: InitialCount, own_count: OwnCount) -> "Retriever":
    from poi_dagster.methods.comapoi.retrieval import NEIGHBOURS_FILE, Retriever

    return Retriever(load_file(initial_candidates.folder / NEIGHBOURS_FILE)["neighbours"], count, own_count)


Retrieval = Annotated["Retriever", Uses(load_retriever)]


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
