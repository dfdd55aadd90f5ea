"""A city's stored data."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.present import Present
from poi_dagster.checkins.timeline import TARGET_FAVOUR, Examples, Timeline
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.llm.chat import Chat
from poi_dagster.planning.plan import Plan
from poi_dagster.progress import Tally
from poi_dagster.resources.services import Services
from poi_dagster.settings.training import Training
from poi_dagster.storage import digest

TABLE, PLACES = "table.parquet", "places.parquet"
TIMED_SHARE = 1 / 3
HELD_OUT = ("validation", "test")


class BuiltCity:
    def __init__(self, plan: Plan, services: Services) -> None:
        self.plan, self.services, self.settings = plan, services, plan.settings
        self.tally = Tally()
        """Calls, failures and repairs while this object is in use."""

    def folder(self, key: str) -> Path:
        return self.plan.folder(key)

    def table(self, key: str, file: str = TABLE) -> pd.DataFrame:
        return pd.read_parquet(self.folder(key) / file)

    def facts(self, key: str) -> dict[str, Any]:
        manifest = self.plan.manifest(key)
        return manifest.facts if manifest else {}

    def freshest(self, key: str) -> pd.DataFrame:
        """The table as the latest refresh left it, else as it was trained on."""
        table = self.refreshed(key, TABLE)
        return self.table(key) if table is None else table

    def refreshed(self, key: str, file: str) -> pd.DataFrame | None:
        return self._stored(key, self.plan.refreshed.get(key), file)

    def earlier(self, key: str, file: str = TABLE) -> pd.DataFrame | None:
        """The newest stored version, current or not, for an asset that keeps what it can."""
        manifest = self.plan.store.newest(self.plan.city, key)
        return self._stored(key, manifest.fingerprint if manifest else None, file)

    def _stored(self, key: str, fingerprint: str | None, file: str) -> pd.DataFrame | None:
        path = self.plan.store.folder(self.plan.city, key, fingerprint) / file if fingerprint else None
        return pd.read_parquet(path) if path and path.exists() else None

    def chat(self) -> Chat:
        return self.services.llm.chat(self.plan, self.tally)

    @cached_property
    def trainer_city(self) -> "BuiltCity":
        """The city whose models score this one: itself, unless it is `trained_on` another."""
        other = self.plan.trained_on
        return BuiltCity(other, self.services) if other else self

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.table("poi_catalog"))

    @cached_property
    def ids(self) -> SemanticIds:
        return SemanticIds.load(self.folder("semantic_ids"))

    def examples(self, split: str) -> Examples:
        return self._timeline.examples(self._queries, split)

    def train_examples(self, training: Training, purpose: str) -> Examples:
        """Each purpose draws its own sample, so that a later stage sees queries that an earlier one did not."""
        seed = int(digest([self.settings.seed, purpose]), 16)
        drawn = self.examples("train").sample(training.samples, seed, TARGET_FAVOUR)
        return drawn.with_some_times(TIMED_SHARE, seed) if self.settings.protocol == "temporal" else drawn

    @property
    def held_out(self) -> dict[str, Examples]:
        return {split: self.examples(split) for split in HELD_OUT}

    def listed(self) -> pd.DataFrame | None:
        return self._stored(
            "checkins", self.plan.refreshed.get("checkins", self.plan.fingerprint("checkins")), PLACES
        )

    def present(self, newer: "BuiltCity | None" = None) -> Present:
        source = newer or self
        return Present(
            self.catalog.table, source.listed(), source.freshest("checkins"), self.settings.protocol
        )

    def validation_examples(self, training: Training) -> Examples:
        return self.examples("validation").sample(training.validation_samples, self.settings.seed)

    @cached_property
    def _queries(self) -> pd.DataFrame:
        return self.table("queries")

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(
            self.table("trajectories"), self.catalog, self.settings.protocol, self.settings.history
        )
