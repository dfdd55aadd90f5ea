"""A city's release: its methods, its check-ins and its results."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from poi_dagster.common.progress import warn_once
from poi_dagster.data.present import Present
from poi_dagster.data.questions import Question
from poi_dagster.data.recommender import Recommender
from poi_dagster.errors import DamagedFile, MissingLibrary, PoiError
from poi_dagster.evaluation.metrics import by_validation, metric_table, outcome_table
from poi_dagster.evaluation.predictions import predict
from poi_dagster.methods.method import Method
from poi_dagster.methods.own import METHODS_VARIABLE
from poi_dagster.methods.registry import Methods, all_methods
from poi_dagster.methods.scoring import OUTCOMES
from poi_dagster.methods.summaries import joined_metrics
from poi_dagster.services import default_services
from poi_dagster.store.artifacts import TABLE, Artifact, Ref
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.splits import Splits, splits_of
from poi_dagster.store.tables import PLACES
from poi_dagster.store.view import ReleaseView

PREDICTIONS = "predictions.parquet"
PROVENANCE = ["writer", "backbone", "prompt", "repairs", "synthetic"]


class Scores(NamedTuple):
    """One method on one question."""

    predictions: pd.DataFrame
    outcomes: pd.DataFrame
    metrics: pd.DataFrame


class ServedCity(ReleaseView):
    """Nothing that it gives changes, whatever is built or released later.

    Args:
        services: By resource key, in place of the defaults.
        methods: The code of each method, by name. By default the package's, and that of POI_METHODS.
    """

    def __init__(
        self,
        home: Home,
        city: str,
        release: Release,
        services: Mapping[str, Any] | None = None,
        methods: Methods | None = None,
    ) -> None:
        super().__init__(home, city, release, default_services() | dict(services or {}))
        self.known_methods, self.methods, self.questions = (
            methods or all_methods(),
            release.methods,
            release.questions,
        )

    @classmethod
    def open(cls, city: str, home: str | Path | None = None, release: int | None = None) -> "ServedCity":
        """By default, the release that is in service."""
        opened = open_home(home)
        return cls(opened, city, Releases(opened, city).require(release))

    @classmethod
    def built(cls, name: str, home: str | Path | None = None) -> "ServedCity":
        """The release that was last built or promoted, even if it is held. `CITY@3` and `CITY@served` name another."""
        city, has_release, release = name.partition("@")
        if has_release and not re.fullmatch(r"served|[1-9][0-9]*", release):
            raise PoiError(f"'{name}' names no release; write it like {city}@3 or {city}@served.")
        if has_release:
            return cls.open(city, home, None if release == "served" else int(release))
        return cls(opened := open_home(home), city, Releases(opened, city).latest())

    @property
    def build(self) -> str:
        """Which release it is, as it stands beside its figures."""
        return f"{self.release.number}" + " (held back)" * bool(self.release.held)

    @cached_property
    def as_scored(self) -> "ServedCity":
        """Without the texts of later refreshes, which know more than a held-out query may."""
        release = self.release.model_copy(update={"refreshed": {}})
        return ServedCity(self.home, self.city, release, self.services, self.known_methods)

    @cached_property
    def promoted_method(self) -> str | None:
        """The one that `poi promote` has made the city's default, if this release has it."""
        return (
            method if (method := Releases(self.home, self.city).promoted_method()) in self.methods else None
        )

    def by_validation(self, question: Question) -> list[str]:
        """Best first. If no method was scored on the question, on the protocol's own."""
        is_scored = (self.metrics["question"] == question).any()
        return by_validation(self.metrics, question if is_scored else self.questions[0])

    def best_methods(self, question: Question) -> list[str]:
        """The default first: a promoted method, and then the best on validation."""
        return sorted(self.by_validation(question), key=lambda method: method != self.promoted_method)

    def headline(self, among: Sequence[str] = ()) -> pd.Series:
        """The row of `metrics` with the test HR@1 of the default method, of all or of these."""
        method = next(m for m in self.best_methods(self.questions[0]) if m in (among or self.methods))
        rows = self.metrics[
            (self.metrics["method"] == method) & (self.metrics["question"] == self.questions[0])
        ]
        return rows.query("split == 'test' and slice == 'all' and metric == 'hr@1'").iloc[0]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Of every method, on the questions that it was scored on when it was built."""
        if not self.methods:
            raise PoiError(f"{self.city} has too few check-ins to train on, and so no scores yet.")
        return joined_metrics(self, self.methods)

    @cached_property
    def entries(self) -> dict[tuple[str, str], Ref]:
        """What `poi score` has scored on this release's queries, by name and question. None of it is served."""
        refs = {entry: self.entry_ref(*entry) for entry in self._every_entry}
        return {entry: ref for entry, ref in refs.items() if self.home.store.manifest(ref)}

    @property
    def other_entries(self) -> list[str]:
        """The names of those that were scored only on other queries."""
        return sorted({name for name, _ in self._every_entry} - {name for name, _ in self.entries})

    @cached_property
    def _every_entry(self) -> list[tuple[str, str]]:
        keys = (ref.key.split("/") for ref in self.home.store.sizes(self.city))
        return sorted({(key[1], key[2]) for key in keys if key[0] == "entries"})

    def ablations(self, method: str) -> Artifact | None:
        """The ablation table of the method as it is served, if one has been made."""
        key, version = f"metrics/{method}", self.require(f"metrics/{method}").version
        return self.find(f"ablations/{method}") or self.home.store.newest(
            self.city, f"ablations/{method}", lambda found: (found.input_versions or {}).get(key) == version
        )

    def entry_ref(self, name: str, question: str) -> Ref:
        """With the fingerprint of the queries, an entry is kept and pruned along with them."""
        return self.release.artifacts["queries"]._replace(key=f"entries/{name}/{question}")

    @property
    def leaderboard(self) -> pd.DataFrame:
        """`metrics`, and those of the entries."""
        return pd.concat(
            [self.metrics, *(self._entry(*entry).table() for entry in self.entries)], ignore_index=True
        )

    @property
    def taken_names(self) -> set[str]:
        """What an entry cannot be called. `sasrec` is free until the city builds ours."""
        return {*self.methods, *(name for name, method in self.known_methods.items() if method.is_default)}

    @property
    def data(self) -> Splits:
        return self.once(splits_of)

    def present(self) -> Present:
        """Every check-in that it serves, on the catalog that its models were trained with."""
        checkins, is_bounded = self.newest("checkins"), self.facts("trajectories").get("bounds_people", False)
        listed = checkins.optional_table(PLACES)
        return Present(
            self.table("poi_catalog"), listed, checkins.table(), self.settings.protocol, is_bounded
        )

    def method(self, name: str) -> Method:
        if self.scored(name) not in self.known_methods:
            raise PoiError(
                f"The method '{name}' is not the package's own; name its file in {METHODS_VARIABLE}."
            )
        return self.known_methods[name]

    def recommender(self, name: str) -> Recommender:
        try:
            return self.once(self.method(name).load)
        except ModuleNotFoundError as error:
            raise MissingLibrary(f"The method {name}", error, "method") from error

    def scored(self, name: str) -> str:
        if name not in self.methods:
            raise PoiError(
                f"{self.city} has no results for '{name}' (it has {', '.join(self.methods)}); "
                f"see: poi run {self.city} --methods"
            )
        return name

    def scores(self, method: str, question: Question) -> Scores:
        """If the method was not asked this question when it was built, it is asked now, and that is kept."""
        if (method, question) in self.entries:
            entry = self._entry(method, question)
            return Scores(entry.table(PREDICTIONS), entry.table(OUTCOMES), entry.table())
        predictions = self.require(f"predictions/{self.scored(method)}")
        if question not in predictions.facts["questions"]:
            asked = self._asked(method, question, predictions)
            return Scores(asked.table(PREDICTIONS), asked.table(OUTCOMES), asked.table())
        metrics = self.require(f"metrics/{method}")
        tables = predictions.table(), metrics.table(OUTCOMES), metrics.table()
        return Scores(*(table[table["question"] == question] for table in tables))

    def metrics_on(self, question: Question) -> pd.DataFrame:
        stored = dict(iter(self.metrics[self.metrics["question"] == question].groupby("method")))
        parts = [stored[m] if m in stored else self.scores(m, question).metrics for m in self.methods]
        parts += [self._entry(*entry).table() for entry in self.entries if entry[1] == question]
        return pd.concat(parts, ignore_index=True)

    def _entry(self, name: str, question: str) -> Artifact:
        try:
            if entry := self.home.store.open(self.entries[name, question]):
                return entry
        except DamagedFile:
            pass
        raise PoiError(
            f"{self.city}'s entry {name} is damaged; score its file again, with or without --remove."
        )

    def _asked(self, method: str, question: Question, predictions: Artifact) -> Artifact:
        # With the fingerprint of the method's predictions, it is kept and pruned along with them.
        ref, store = predictions.ref._replace(key=f"asked/{method}/{question}"), self.home.store
        try:
            if stored := store.open(ref):
                return stored
        except DamagedFile as error:
            warn_once(f"{error.path} is damaged, so {method} is asked again.")
        held_out = self.data.held_out
        table, _ = predict(
            method,
            self.as_scored.recommender(method),
            held_out,
            [question],
            predictions.facts["calibrations"],
        )
        outcomes = outcome_table(table, held_out, [question])
        stored_metrics = self.require(f"metrics/{method}").table()
        provenance = {name: stored_metrics[name].iloc[0] for name in PROVENANCE}
        metrics = metric_table(method, outcomes).assign(**provenance)
        return store.publish_tables(ref, {PREDICTIONS: table, OUTCOMES: outcomes, TABLE: metrics})
