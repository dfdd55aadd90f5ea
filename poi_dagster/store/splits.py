"""A city's train, validation and test queries, from its stored tables."""

import copy
from collections.abc import Callable
from functools import cached_property

import pandas as pd

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.events.calendar import Calendar, calendar_of
from poi_dagster.data.timeline import Examples, Timeline
from poi_dagster.lm.sampling import Sampling, train_queries
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.view import View

TABLES = ("trajectories", "queries", "poi_catalog")


class Splits:
    """`table` gives each of `TABLES` by its name."""

    def __init__(self, table: Callable[[str], pd.DataFrame], settings: Settings) -> None:
        self.protocol, self.history, self.seed = settings.protocol, settings.history, settings.seed
        self.catalog, self._queries, self._table = Catalog(table("poi_catalog")), table("queries"), table
        self.events: Calendar | None = None
        self._with_events: dict[str, Splits] = {}

    def with_events(self, events: Artifact | None) -> "Splits":
        """The same queries, with the city's events. The asset has none, so that new events retrain no network."""
        if events is None or events.facts.get("rows") == 0:
            return self
        if events.version not in self._with_events:
            other = copy.copy(self)
            vars(other).pop("_timeline", None)
            other.events, self._with_events = calendar_of(events.table()), {events.version: other}
        return self._with_events[events.version]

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
        return Timeline(self._table("trajectories"), self.catalog, self.protocol, self.history, self.events)


def splits_of(view: View) -> Splits:
    return Splits(view.table, view.settings).with_events(view.find("events"))
