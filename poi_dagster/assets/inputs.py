"""What many assets and methods ask for, as annotations for their signatures."""

from collections.abc import Callable, Hashable
from functools import cached_property
from operator import attrgetter
from typing import Annotated

from poi_dagster.common.cache import DiskCache
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.protocols import Protocol
from poi_dagster.data.timeline import Examples, History, Timeline
from poi_dagster.lm.sampling import Sampling, sampling_of, train_queries
from poi_dagster.services.chat.model import Chat, ChatModels
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.services import Llm
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.needs import Cache, Counts, Provided, Resource, Seed, Setting, Uses, WhenServed

MOST_ROWS_SHARED = 2_000_000
"""In a larger city, an asset should not have to hold the indexes that only an earlier one needed."""
CityProtocol = Annotated[Protocol, Setting("protocol")]
LatestTexts = Annotated[Artifact | None, WhenServed("latest_texts")]
Vectors = Annotated[VectorStore, Resource("vectors")]


def read_catalog(poi_catalog: Artifact) -> Catalog:
    return Catalog(poi_catalog.table())


CityCatalog = Annotated[Catalog, Uses(read_catalog)]


class Splits:
    """A city's train, validation and test queries."""

    def __init__(
        self,
        trajectories: Artifact,
        queries: Artifact,
        poi_catalog: Artifact,
        catalog: CityCatalog,
        protocol: CityProtocol,
        history: Annotated[History, Setting("history")],
        seed: Seed,
        kept: Annotated[dict[Hashable, Timeline], Provided(attrgetter("view.kept"))],
    ) -> None:
        self.catalog, self.protocol, self.history, self.seed = catalog, protocol, history, seed
        self._catalog_ref = poi_catalog.ref
        self._trajectories, self._queries, self._kept = trajectories, queries.table(), kept

    def examples(self, split: str) -> Examples:
        return self._timeline.examples(self._queries, split)

    @property
    def held_out(self) -> dict[str, Examples]:
        return {split: self.examples(split) for split in ("validation", "test")}

    def train_examples(self, sampling: Sampling) -> Examples:
        """Those that a generator is taught with."""
        return train_queries(self.examples("train"), sampling, self.seed)

    def validation_examples(self, count: int) -> Examples:
        return self.examples("validation").sample(count, self.seed)

    @cached_property
    def _timeline(self) -> Timeline:
        """A run's assets share one, since its indexes take longer to build than a baseline takes to answer."""
        key = self._trajectories.ref, self._catalog_ref, self.protocol, self.history
        timeline = self._kept.get(key) or Timeline(
            self._trajectories.table(), self.catalog, self.protocol, self.history
        )
        if len(timeline.rows) <= MOST_ROWS_SHARED:
            self._kept[key] = timeline
        return timeline


Data = Annotated[Splits, Uses(Splits)]


def sampling_for(purpose: str) -> Setting:
    """The `Sampling` of `backbone` or of a generator."""
    return Setting(lambda settings: sampling_of(settings, purpose))


def open_chat(
    llm: Annotated[ChatModels, Resource("llm")],
    settings: Annotated[Llm, Setting("llm")],
    cache: Annotated[DiskCache, Cache("llm")],
    counts: Counts,
) -> Chat:
    return llm.chat(settings, cache, counts)


OpenChat = Callable[[], Chat] | None


def chat_if(writer: Callable[[Settings], str]) -> Uses:
    """An `OpenChat`: None unless the setting that `writer` picks comes to `llm`."""
    return Uses(open_chat, when=lambda settings: settings.writer(writer(settings)) == "llm", lazy=True)
