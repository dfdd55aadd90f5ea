"""Brings a POI_HOME of format 1 up to format 2, with the same figures and no retraining.

No stored file is changed but manifests. A table that gains columns is stored again under a new fingerprint, and a
city's old record goes only once its release is written, so a migration that is cut short can be run again.
"""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.assets.data import DATA
from poi_dagster.assets.evaluation import OUTCOMES, cost_of
from poi_dagster.assets.generative import BACKBONES, backbone_key
from poi_dagster.assets.inputs import Splits
from poi_dagster.checkins.catalog_table import with_list
from poi_dagster.checkins.questions import QUESTIONS, Question
from poi_dagster.checkins.recommender import RANKS, Ranking, shares_of
from poi_dagster.checkins.timeline import Examples
from poi_dagster.common.files import digest, read_json
from poi_dagster.common.progress import log
from poi_dagster.evaluation.calibration import probabilities, user_traits
from poi_dagster.evaluation.predictions import calibrate, prediction_table
from poi_dagster.evaluation.timing import timing_table
from poi_dagster.generative.evidence import FOR_NEW_MODELS
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.settings.city import Settings, with_models_of
from poi_dagster.store.artifacts import TABLE, Artifact, Ref, file_list
from poi_dagster.store.context import Context
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release, Releases, ReleaseView
from poi_dagster.upgrades.settings import upgraded

OLD_RECORD = "served.json"
STAGES = {
    "ranker": ["ranker_model"],
    "sid": ["semantic_ids", "sid_lora"],
    "aware": ["semantic_ids", "hotspot_texts", "aware_samples", "aware_lora"],
    "comapoi": [
        *("semantic_ids", "poi_index", "initial_candidates", "rrf_samples", "comapoi_loras"),
        *("user_profiles", "mobility_patterns", "candidate_sets"),
    ],
    "fused": ["ranker_model", "fused_model"],
}
"""What each method was made from in format 1, less its backbone."""
LANGUAGE_MODELS = (*BACKBONES.values(), "sid_lora", "aware_lora", "comapoi_loras")
TRAINED_ELSEWHERE = ("ranker_model", "backbone", "aware_backbone", "sid_lora", "aware_lora")


def migrate(home: Home) -> None:
    files = home.path.glob(f"cities/*/{OLD_RECORD}")
    records = {file.parent.name: read_json(file) for file in sorted(files)}
    # A city that is trained on another pins that city's release, which must be there first.
    for city in sorted(records, key=lambda city: bool(records[city]["settings"]["trained_on"])):
        log.info("Bringing %s up to date; nothing is retrained", city)
        CityMigration(home, city, records[city]).run()
        (home.folder(city) / OLD_RECORD).unlink()


class CityMigration:
    def __init__(self, home: Home, city: str, record: dict[str, Any]) -> None:
        self.home, self.city, settings = (
            home,
            city,
            Settings.model_validate(upgraded(record["settings"], 1, True)),
        )
        # Format 1 told every protocol but last30 the time, and scored that one question.
        self.question = Question.of(time_given=settings.protocol != "last30")
        questions = (self.question, *(other for other in QUESTIONS if other != self.question))
        release = Release(
            cause="migration",
            choices=home.choices(city),
            settings=settings,
            questions=questions,
            artifacts={},
        )
        release.refreshed = self._stored(record["refreshed"])
        # The old report and leaderboard are made again from the metrics: the report showed single users' visits.
        release.artifacts = self._stored(
            {k: v for k, v in record["fingerprints"].items() if k not in ("report", "leaderboard")}
        )
        if settings.trained_on and (other := Releases(home, settings.trained_on).served()):
            release.settings = with_models_of(settings, other.settings)
            release.artifacts |= {
                key: ref for key, ref in other.artifacts.items() if key in TRAINED_ELSEWHERE
            }
        self.release = release
        self.view = ReleaseView(home, city, release)

    def run(self) -> None:
        view = self.view
        for ref in self.release.refs:
            if ref.city == self.city:
                self._complete_manifest(ref)
        self._store_again("poi_catalog", self._catalog)
        if view.has("ranker_model") and not view.settings.trained_on:
            self._store_again("ranker_model", self._ranker)
        for key in {backbone_key(view.settings, method) for method in BACKBONES}:
            if view.has(key) and not view.settings.trained_on:
                self._store_again(key, self._backbone)
        data = Context(view, {}).call(Splits)
        held_out = {split: examples.asking(self.question) for split, examples in data.held_out.items()}
        self._store_timing(held_out)
        for method in self.release.methods:
            self._store_again(f"metrics/{method}", partial(self._metrics, method))
            self._store_again(f"predictions/{method}", partial(self._predictions, method, held_out))
        releases = Releases(self.home, self.city)
        with releases.lock():
            releases.publish(self.release)

    def _stored(self, fingerprints: dict[str, str]) -> dict[str, Ref]:
        refs = {key: Ref(self.city, key, fingerprint) for key, fingerprint in fingerprints.items()}
        return {key: ref for key, ref in refs.items() if self.home.store.manifest(ref)}

    def _complete_manifest(self, ref: Ref) -> None:
        store = self.home.store
        if (manifest := store.manifest(ref)) is None:
            return
        if ref.key in LANGUAGE_MODELS:
            manifest.facts["trained_without_time"] = self.question == "next"
        # The old previews held rows of single users.
        manifest.previews.pop("preview", None)
        manifest.files = file_list(store.folder(ref))
        store.rewrite_manifest(ref, manifest)

    def _store_again(self, key: str, rewrite: Callable[[Artifact, Path], dict[str, Any]]) -> None:
        """`rewrite` changes a copy of the artifact's folder, and gives the facts to add."""
        old = self.view.require(key)
        ref = old.ref._replace(fingerprint=digest(["format 1", old.ref.fingerprint]))
        with self.home.store.draft(self.city, key) as draft:
            shutil.copytree(old.folder, draft, dirs_exist_ok=True)
            changes = {"facts": old.facts | rewrite(old, draft), "fingerprint": ref.fingerprint}
            self.release.artifacts[key] = self.home.store.publish(
                ref, draft, old.manifest.model_copy(update=changes)
            ).ref

    def _catalog(self, old: Artifact, out: Path) -> dict[str, Any]:
        with_list(old.table(), None, self.view.require("checkins").table()).to_parquet(
            out / TABLE, index=False
        )
        return {}

    def _ranker(self, old: Artifact, out: Path) -> dict[str, Any]:
        from safetensors import safe_open

        from poi_dagster.methods.ranker.model import DESCRIPTION_FILE, WEIGHTS_FILE

        with safe_open(out / WEIGHTS_FILE, "numpy") as weights:
            features = weights.metadata()["features"].split(",")
        shape = self.view.settings.ranker.model_dump(include={"members", "own_candidates", "new_candidates"})
        description = {"features": features, "trained_without_time": self.question == "next", **shape}
        (out / DESCRIPTION_FILE).write_text(json.dumps(description), "utf-8")
        return {}

    def _backbone(self, old: Artifact, out: Path) -> dict[str, Any]:
        """Format 1 did not name the features of a compact prompt. They were those that a new model has."""
        FOR_NEW_MODELS.save(out)
        return {}

    def _store_timing(self, held_out: dict[str, Examples]) -> None:
        queries = self.view.require("queries")
        ref = Ref(self.city, "timing", digest(["format 1", "timing", queries.ref.fingerprint]))
        self.release.artifacts["timing"] = self.home.store.publish_tables(
            ref, {TABLE: timing_table(held_out)}
        ).ref

    def _metrics(self, method: str, old: Artifact, out: Path) -> dict[str, Any]:
        for file in (TABLE, OUTCOMES):
            table = old.table(file)
            table.insert(1, "question", str(self.question))
            table.to_parquet(out / file, index=False)
        keys = [f"predictions/{method}", *STAGES.get(method, [])]
        keys += [backbone_key(self.view.settings, method)] if method in BACKBONES else []
        stages = [found for key in keys if key not in DATA and (found := self.view.find(key))]
        facts = {"cost": cost_of([found.manifest for found in stages if found.ref.city == self.city])}
        if method == "comapoi":
            return facts | {"candidates": self.view.require("candidate_sets").facts["analysis"]}
        return facts | ({"fusion": self.view.require("fused_model").facts} if method == "fused" else {})

    def _predictions(
        self, method: str, held_out: dict[str, Examples], old: Artifact, out: Path
    ) -> dict[str, Any]:
        """Format 1 had no probabilities. They are calibrated on the validation answers that it stored."""
        table = old.table()
        rankings = {split: self._rankings(method, table, examples) for split, examples in held_out.items()}
        examples, answers = held_out["validation"], rankings["validation"]
        calibration = calibrate(
            prediction_table("", Question.NEXT, examples, answers),
            list(map(user_traits, examples)),
            [r.shares for r in answers],
        )
        chances = {
            (query_id, rank): chance
            for split, examples in held_out.items()
            for query_id, query, ranking in zip(examples.ids, examples, rankings[split], strict=True)
            for rank, chance in enumerate(
                probabilities(calibration, user_traits(query), [ranking.shares]), start=1
            )
        }
        table.insert(1, "question", str(self.question))
        table["probability"] = [
            chances.get(key, 0.0) for key in zip(table["query_id"], table["rank"], strict=True)
        ]
        table.to_parquet(out / TABLE, index=False)
        return {"questions": [self.question], "calibrations": {self.question: calibration}}

    def _rankings(self, method: str, table: pd.DataFrame, examples: Examples) -> list[Ranking]:
        by_query = table.groupby("query_id").indices
        poi_ids, scores = table["poi_id"].to_numpy(), table["score"].to_numpy()
        are_logs = method not in BASELINES and (
            method != "comapoi" or self.view.settings.comapoi.agents != "chat"
        )
        rankings = []
        for query_id, query in zip(examples.ids, examples, strict=True):
            rows = by_query[query_id][:RANKS]
            # A count's share is of all that the method proposed, and only the first 20 were stored.
            every = BASELINES[method]().propose([query], RANKS)[0][1] if method in BASELINES else scores[rows]
            shares = np.clip(shares_of(scores[rows], every, are_logs), 0, 1)
            rankings.append(Ranking(poi_ids[rows].tolist(), scores[rows].tolist(), shares.tolist()))
        return rankings
