"""What a pretrained embedder adds to the ranker on new places: python -m benchmarks.meaning CITY [--places FILE]

Three parts rate a candidate by how near its name and category are in meaning to those of the user's places. They
are weighed as `fused` weighs its parts, on validation, and the result is paired with the ranker alone on test.
"""

from pathlib import Path

import numpy as np
import typer
from sentence_transformers import SentenceTransformer

from benchmarks.common import built
from benchmarks.paired_fusion import print_gain
from poi_dagster.data.query import Query
from poi_dagster.data.readers.places import read_places
from poi_dagster.methods.fused.fusion import FusionExamples, Votes
from poi_dagster.settings.source import Reading

HISTORY = 20
PARTS = {
    "like the last place": lambda cosines: cosines[:, -1],
    "like the recent places": lambda cosines: cosines.mean(axis=1),
    "like one recent place": lambda cosines: cosines.max(axis=1),
}


def main(city: str, places: Path | None = None, queries: int = 2000) -> None:
    """PLACES names the places of a city that was built without names. QUERIES is the most to take from a split."""
    source = built(city)
    catalog, ranker = source.data.catalog, source.recommender("ranker")
    names = catalog.names
    if places:
        names = read_places(places, Reading())[0]["name"].reindex(catalog.poi_ids).fillna("").to_numpy(object)
    texts, text_of = np.unique(
        [f"{n} {c}".strip() for n, c in zip(names, catalog.categories, strict=True)], return_inverse=True
    )
    vectors = SentenceTransformer(source.settings.embedder).encode(list(texts), normalize_embeddings=True)
    vectors[texts == ""] = 0

    def cosines(query: Query, candidates: np.ndarray) -> np.ndarray:
        return vectors[text_of[candidates]] @ vectors[text_of[query.history.place[-HISTORY:]]].T

    def examples(split: str) -> FusionExamples:
        asked = source.data.examples(split).asking("new").sample(queries, 0)
        found = list(asked)
        votes = Votes.gather(found, ranker, {})
        tables = [cosines(query, row) for query, row in zip(found, votes.places, strict=True)]
        columns = {
            name: 5 * np.array([part(table) for table in tables], float) for name, part in PARTS.items()
        }
        offered = dict.fromkeys(PARTS, votes.offered["ranker"])
        users = np.array([query.user_id for query in found], object)
        return FusionExamples(
            Votes(votes.places, votes.columns | columns, votes.offered | offered), asked.targets, users
        )

    validation, test = examples("validation"), examples("test")
    print(f"{city}: {len(texts):,} distinct texts; fused would use {', '.join(validation.select())}")
    print_gain(validation, test, list(PARTS), ["hr@10", "ndcg@10"])


if __name__ == "__main__":
    typer.run(main)
