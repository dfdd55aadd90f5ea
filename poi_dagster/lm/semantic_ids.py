"""A short token sequence for each place: where it is, what it is, and a counter to tell twins apart.

These are the SIDs of AWARE's section 3.3: two tokens from S2 cells, then two from clusters of the place's embedding.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import s2sphere
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from poi_dagster.lm.tokens import BLANK, ID_FAMILIES, INDEX, TOKENS, first_of, marker

Embed = Callable[[list[str]], NDArray[np.float32]]
FINEST_REGION_LEVEL = 12
"""S2 cells of about 2 km. Four levels further down, the 256 children are about 130 m."""


@dataclass(frozen=True)
class Codebook:
    """Two levels of cluster centres over the embeddings of what places are."""

    centres: NDArray[np.float32]
    child_centres: NDArray[np.float32]
    """[cluster, child, dimension]; infinite where a cluster has fewer children."""

    @classmethod
    def fit(cls, vectors: NDArray[np.float32], seed: int) -> "Codebook":
        centres = _centres(vectors, ID_FAMILIES["a"], seed)
        children = np.full((len(centres), ID_FAMILIES["b"], vectors.shape[1]), np.inf, np.float32)
        clusters = _nearest(vectors, centres)
        for cluster in range(len(centres)):
            members = vectors[clusters == cluster]
            found = _centres(members, ID_FAMILIES["b"], seed) if len(members) else centres[[cluster]]
            children[cluster, : len(found)] = found
        return cls(centres, children)

    def encode(self, vectors: NDArray[np.float32]) -> NDArray[np.int64]:
        clusters = _nearest(vectors, self.centres)
        children = [
            _nearest(v[None], self.child_centres[c])[0] for v, c in zip(vectors, clusters, strict=True)
        ]
        return np.stack([clusters, children], axis=1)


@dataclass(frozen=True)
class SemanticIds:
    """The ids of a catalog's fitted places, in its order."""

    table: pd.DataFrame
    """`poi_id`, and `semantic_id`, which is the names of its tokens."""
    codebook: Codebook

    @classmethod
    def build(
        cls, catalog: pd.DataFrame, embed: Embed, seed: int, codebook: Codebook | None = None
    ) -> "SemanticIds":
        """With another city's `codebook`, the meaning tokens are that city's and the geography is no city's."""
        places = catalog[catalog["fitted"]]
        text_of, texts = pd.factorize(
            (places["category"] + " " + places["name"]).str.strip().replace("", "place")
        )
        vectors = embed(list(texts))
        families = ["m", "n", "a", "b"] if codebook is None else ["x", "x", "a", "b"]
        codebook = codebook or Codebook.fit(vectors, seed)
        codes = pd.DataFrame(np.hstack([_geography(places), codebook.encode(vectors)[text_of]]))
        counter = codes.groupby(list(codes.columns)).cumcount().to_numpy()
        digits = [counter % ID_FAMILIES["c"]]
        while (counter := counter // ID_FAMILIES["c"]).any():
            digits.insert(0, counter % ID_FAMILIES["c"])
        firsts = [first_of(family) for family in families + ["c"] * len(digits)]
        tokens = (np.column_stack([codes, *digits]) + firsts).tolist()
        names = ["".join(TOKENS[token] for token in row) for row in tokens]
        return cls(pd.DataFrame({"poi_id": places["poi_id"], "semantic_id": names}), codebook)

    @cached_property
    def tokens(self) -> NDArray[np.int32]:
        """[place, level], as indexes into `TOKENS`."""
        names = (re.findall("<.*?>", semantic_id) for semantic_id in self.table["semantic_id"])
        return np.array([[INDEX[name] for name in row] for row in names], np.int32)

    @cached_property
    def _tokens_then_unknown(self) -> NDArray[np.int32]:
        unknown = [marker("unknown")] + [BLANK] * (self.tokens.shape[1] - 1)
        return np.vstack([self.tokens, unknown]).astype(np.int32)

    def of(self, places: NDArray[np.int32] | int) -> NDArray[np.int32]:
        """A place that turned up after fitting has no id, and reads `<unknown>`."""
        return self._tokens_then_unknown.take(np.minimum(places, len(self.tokens)), axis=0)

    def save(self, folder: Path) -> None:
        self.table.to_parquet(folder / "table.parquet")
        save_file(vars(self.codebook), folder / "codebook.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "SemanticIds":
        return cls(
            pd.read_parquet(folder / "table.parquet"), Codebook(**load_file(folder / "codebook.safetensors"))
        )


def _geography(places: pd.DataFrame) -> NDArray[np.int64]:
    """Regions are the finest S2 cells of which at most 256 hold places, so no two share a token."""
    positions = zip(places["latitude"], places["longitude"], strict=True)
    leaves = np.array(
        [s2sphere.CellId.from_lat_lng(s2sphere.LatLng.from_degrees(*p)).id() for p in positions], np.uint64
    )
    for level in range(FINEST_REGION_LEVEL, -1, -1):
        shift = 2 * (s2sphere.CellId.MAX_LEVEL - level) + 1
        regions, region_of = np.unique(leaves >> np.uint64(shift), return_inverse=True)
        if len(regions) <= ID_FAMILIES["m"]:
            break
    return np.stack([region_of, (leaves >> np.uint64(shift - 8)).astype(np.int64) & 255], axis=1)


def _centres(vectors: NDArray[np.float32], most: int, seed: int) -> NDArray[np.float32]:
    from sklearn.cluster import KMeans  # slow to import, and only needed to fit

    distinct = np.unique(vectors, axis=0)
    if len(distinct) <= most:
        return distinct
    return np.ascontiguousarray(KMeans(most, n_init=3, random_state=seed).fit(distinct).cluster_centers_)


def _nearest(vectors: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.stack([((vectors - centre) ** 2).sum(axis=1) for centre in centres]).argmin(axis=0)
