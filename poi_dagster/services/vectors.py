"""Text embeddings, and the Chroma store that finds their neighbours."""

import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.files import digest
from poi_dagster.common.progress import tracked
from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import NO_HUB_KERNELS, loading
from poi_dagster.store.home import held

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors]
EMBEDDING_BATCH, QUERY_BATCH, MOST_FOUND = 512, 200, 400
_HNSW = {"space": "cosine", "ef_construction": 200, "ef_search": 400, "max_neighbors": 32}


class TextIndex:
    """A Chroma collection in memory, which threads can share. Nothing is loaded until it is used, or ever stored."""

    def __init__(self, load_embedder: Callable[[], Embed]) -> None:
        self._embedder, self._lock = cache(load_embedder), threading.Lock()

    def add(self, items: Mapping[str, tuple[str, dict[str, Any]]]) -> None:
        """By id, a text and the facts that a search may filter by."""
        ids = list(items)
        with self._lock:
            for batch in (
                ids[start : start + EMBEDDING_BATCH] for start in range(0, len(ids), EMBEDDING_BATCH)
            ):
                # One by one, since a vector's last digits depend on the others in its batch.
                vectors = {text: self._embedder()([text])[0] for text in {items[one][0] for one in batch}}
                self._collection.upsert(
                    batch, [vectors[items[one][0]] for one in batch], [items[one][1] for one in batch]
                )

    def nearest(self, text: str, where: dict[str, Any]) -> dict[str, float]:
        """By id, the cosine distances of the nearest items that pass the Chroma filter `where`."""
        with self._lock:
            found = self._collection.query(
                self._embedder()([text]), n_results=MOST_FOUND, where=where, include=["distances"]
            )
        return dict(zip(found["ids"][0], found["distances"][0], strict=True))

    @cached_property
    def _collection(self) -> Any:
        import chromadb

        client, name = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)), uuid4().hex
        # The clients of one process share their collections, so this one would outlive us.
        weakref.finalize(self, client.delete_collection, name).atexit = False
        return client.create_collection(name, configuration={"hnsw": dict(_HNSW)}, embedding_function=None)


@dataclass(frozen=True)
class VectorStore:
    """Chroma: embedded, in each city's folder, or on a server."""

    url: str | None = None
    """The server. By default POI_CHROMA_URL, if that is set."""
    device: str | None = None
    """Where the embedder runs. By default, a GPU if there is one."""

    def embedder(self, model: str) -> Embed:
        import transformers
        from sentence_transformers import SentenceTransformer

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with loading(f"The embedder '{model}'", "check its name and your connection"):
            embedder = SentenceTransformer(model, device=self.device, model_kwargs=dict(NO_HUB_KERNELS))
        return partial(embedder.encode, normalize_embeddings=True, show_progress_bar=False)

    def text_index(self, model: str) -> TextIndex:
        return TextIndex(partial(self.embedder, model))

    def embed(self, model: str, texts: list[str]) -> Vectors:
        encode = self.embedder(model)
        batches = (texts[start : start + EMBEDDING_BATCH] for start in range(0, len(texts), EMBEDDING_BATCH))
        vectors = (vector for batch in batches for vector in encode(batch))
        return np.stack(list(tracked(vectors, len(texts), "embedding"))).astype(np.float32)

    def index(self, city_folder: Path, vectors: Vectors) -> None:
        with self._collection(city_folder, vectors):
            pass

    def neighbours(self, city_folder: Path, vectors: Vectors, count: int) -> NDArray[np.int32]:
        """Each vector's `count` nearest, itself first.

        Chroma's index is approximate, and differs from one build to the next. So any vector that is as near as the
        farthest of its answers joins them, which makes the result exact and the same every time.
        """
        count, rows = min(count, len(vectors)), []
        with self._collection(city_folder, vectors) as collection:
            for start in range(0, len(vectors), QUERY_BATCH):
                batch = vectors[start : start + QUERY_BATCH]
                answers = collection.query(batch, n_results=count, include=[])["ids"]
                for place, (ids, likeness) in enumerate(zip(answers, batch @ vectors.T, strict=True), start):
                    farthest = likeness[np.array(ids, int)].min() if len(ids) == count else -np.inf
                    likeness[place] = np.inf
                    near = np.flatnonzero(likeness >= farthest)
                    rows.append(near[np.argsort(-likeness[near], kind="stable")[:count]])
        return np.array(rows, np.int32)

    def remove(self, city_folder: Path) -> None:
        """Deletes the city's collection from the server. An embedded one goes with the city's folder."""
        if url := self._server:
            with _client(city_folder, url) as client:
                _delete_collections(client, city_folder, keep=None)

    @property
    def _server(self) -> str | None:
        return self.url or os.environ.get("POI_CHROMA_URL")

    @contextmanager
    def _collection(self, city_folder: Path, vectors: Vectors) -> Iterator[Any]:
        """The city's collection, holding exactly `vectors`. Its earlier versions are removed."""
        # An embedded client misses what another process writes, so it lives only under this lock.
        with (
            held(city_folder / "chroma.lock", f"another user of {city_folder.name}'s vector store"),
            _client(city_folder, self._server) as client,
        ):
            name = _prefix(city_folder) + hashlib.sha256(vectors.tobytes()).hexdigest()[:20]
            _delete_collections(client, city_folder, keep=name)
            collection = client.get_or_create_collection(
                name, configuration={"hnsw": dict(_HNSW)}, embedding_function=None
            )
            if collection.count() != len(vectors):
                size = client.get_max_batch_size()
                for start in range(0, len(vectors), size):
                    batch = vectors[start : start + size]
                    collection.upsert([str(place) for place in range(start, start + len(batch))], batch)
            yield collection


def _prefix(city_folder: Path) -> str:
    return f"poi-{digest(city_folder.name)}-"


def _delete_collections(client: Any, city_folder: Path, keep: str | None) -> None:
    for collection in client.list_collections():
        if collection.name.startswith(_prefix(city_folder)) and collection.name != keep:
            client.delete_collection(collection.name)


def _client(city_folder: Path, url: str | None) -> Any:
    import chromadb

    settings = chromadb.Settings(anonymized_telemetry=False)
    if not url:
        return chromadb.PersistentClient(city_folder / "chroma", settings)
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
