"""Text embeddings, and the Chroma store that finds their neighbours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import dagster as dg
import numpy as np
from numpy.typing import NDArray

from poi_dagster.errors import PoiError
from poi_dagster.planning.home import Home, held
from poi_dagster.progress import tracked
from poi_dagster.storage import digest

Vectors = NDArray[np.float32]
EMBEDDING_BATCH, QUERY_BATCH = 512, 200


class VectorStoreResource(dg.ConfigurableResource):
    """Chroma: embedded, one store per city, or the server at POI_CHROMA_URL."""

    def embed(self, model: str, texts: list[str]) -> Vectors:
        import transformers
        from sentence_transformers import SentenceTransformer

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            embedder = SentenceTransformer(model)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise PoiError(
                f"The embedder '{model}' cannot be loaded ({cause}); check its name and your connection."
            ) from error
        batches = (texts[start : start + EMBEDDING_BATCH] for start in range(0, len(texts), EMBEDDING_BATCH))
        vectors = (
            v
            for batch in batches
            for v in embedder.encode(batch, normalize_embeddings=True, show_progress_bar=False)
        )
        return np.stack(list(tracked(vectors, len(texts), "embedding"))).astype(np.float32)

    def index(self, home: Home, city: str, version: str, vectors: Vectors) -> None:
        with self._collection(home, city, version, vectors):
            pass

    def neighbours(
        self, home: Home, city: str, version: str, vectors: Vectors, count: int
    ) -> NDArray[np.int32]:
        """Each vector's `count` nearest, itself first."""
        count, rows = min(count, len(vectors)), []
        with self._collection(home, city, version, vectors) as collection:
            for start in range(0, len(vectors), QUERY_BATCH):
                # The index is approximate and built in parallel. Asking for more and sorting exactly makes it repeat.
                found = collection.query(
                    vectors[start : start + QUERY_BATCH], n_results=min(2 * count, len(vectors)), include=[]
                )
                for place, ids in enumerate(found["ids"], start):
                    near = np.union1d(np.array(ids, np.int32), [place])
                    likeness = np.where(near == place, np.inf, (vectors[near] * vectors[place]).sum(axis=1))
                    rows.append(np.resize(near[np.argsort(-likeness, kind="stable")], count))
        return np.array(rows, np.int32)

    @contextmanager
    def _collection(self, home: Home, city: str, version: str, vectors: Vectors) -> Iterator[Any]:
        """The city's collection, holding exactly `vectors`. Its earlier versions are removed."""
        prefix = f"poi-{digest(city)}-"
        # An embedded client misses what another process writes, so it lives only under this lock.
        with (
            held(home.folder(city) / "chroma.lock", f"another user of {city}'s vector store"),
            _client(home, city) as client,
        ):
            for old in client.list_collections():
                if old.name.startswith(prefix) and old.name != prefix + version:
                    client.delete_collection(old.name)
            hnsw = {"space": "cosine", "ef_construction": 200, "ef_search": 400, "max_neighbors": 32}
            collection = client.get_or_create_collection(
                prefix + version, configuration={"hnsw": hnsw}, embedding_function=None
            )
            if collection.count() != len(vectors):
                size = client.get_max_batch_size()
                for start in range(0, len(vectors), size):
                    batch = vectors[start : start + size]
                    collection.upsert([str(place) for place in range(start, start + len(batch))], batch)
            yield collection


def _client(home: Home, city: str) -> Any:
    import chromadb

    settings, url = chromadb.Settings(anonymized_telemetry=False), os.environ.get("POI_CHROMA_URL")
    if not url:
        return chromadb.PersistentClient(home.folder(city) / "chroma", settings)
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    try:
        return chromadb.HttpClient(
            parts.hostname or url, parts.port or (443 if secure else 80), secure, settings=settings
        )
    except ValueError as error:
        raise PoiError(
            f"The Chroma server at {parts.hostname} does not answer; start it, or unset POI_CHROMA_URL."
        ) from error
