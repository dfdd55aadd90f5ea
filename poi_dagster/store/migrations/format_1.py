"""Brings a POI_HOME of format 1 up to format 2, with the same figures and no retraining.

No stored file is changed but manifests. A table that gains columns is stored again under a new fingerprint, and a
city's old record goes only once its release is written, so a migration that is cut short can be run again.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest, read_json
from poi_dagster.common.progress import log
from poi_dagster.data.catalog_table import with_list
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.recommender import RANKS, Ranking, shares_of
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.calibration import probabilities, user_traits
from poi_dagster.evaluation.predictions import calibrate, prediction_table
from poi_dagster.evaluation.timing import timing_table
from poi_dagster.lm.evidence import FOR_NEW_MODELS
from poi_dagster.methods.backbones import shared_backbone
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.methods.scoring import OUTCOMES, cost_of
from poi_dagster.settings.schema import Settings, with_models_of
from poi_dagster.settings.sections import BACKBONES
from poi_dagster.store.artifacts import TABLE, Artifact, Ref, file_list
from poi_dagster.store.home import Home
from poi_dagster.store.migrations.settings import upgrade
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.splits import splits_of
from poi_dagster.store.view import ReleaseView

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
        upgrade(record["settings"], 1, are_resolved=True)
        self.store, self.city, settings = home.store, city, Settings.model_validate(record["settings"])
        # Format 1 told every protocol but last30 the time, and scored that one question.
        self.question = Question.of(time_given=settings.protocol != "last30")
        questions = (self.question, *(other for other in QUESTIONS if other != self.question))
        self.release = Release(
            cause="migration",
            choices=home.choices(city),
            settings=settings,
            questions=questions,
            # The old report and leaderboard are made again from the metrics: the report showed single users' visits.
            artifacts=self._stored(record["fingerprints"], but=("report", "leaderboard")),
            refreshed=self._stored(record["refreshed"]),
        )
        if settings.trained_on and (other := Releases(home, settings.trained_on).served()):
            self.release.settings = with_models_of(settings, other.settings)
            self.release.artifacts |= {k: ref for k, ref in other.artifacts.items() if k in TRAINED_ELSEWHERE}
        self.view = ReleaseView(home, city, self.release)

    def run(self) -> None:
        view = self.view
        with self._stored_again("poi_catalog") as (old, out):
            catalog = with_list(old.table(), None, view.require("checkins").table())
            catalog.to_parquet(out / TABLE, index=False)
        if view.has("ranker_model") and not view.settings.trained_on:
            with self._stored_again("ranker_model") as (_, out):
                self._describe_ranker(out)
        for key in {shared_backbone(view.settings, method) for method in BACKBONES}:
            if view.has(key) and not view.settings.trained_on:
                # Format 1 did not name the features of a compact prompt. They were those that a new model has.
                with self._stored_again(key) as (_, out):
                    FOR_NEW_MODELS.save(out)
        data = splits_of(view)
        held_out = {split: examples.asking(self.question) for split, examples in data.held_out.items()}
        queries = self.release.artifacts["queries"]
        ref = Ref(self.city, "timing", digest(["format 1", "timing", queries.fingerprint]))
        self.release.artifacts["timing"] = self.store.publish_tables(ref, {TABLE: timing_table(held_out)}).ref
        for method in self.release.methods:
            self._store_metrics(method)
            self._store_predictions(method, held_out)
        with (releases := Releases(view.home, self.city)).lock():
            releases.publish(self.release)

    def _stored(self, fingerprints: dict[str, str], but: tuple[str, ...] = ()) -> dict[str, Ref]:
        """Those that are still there. Their manifests gain what format 1 left out."""
        refs = {}
        for key, fingerprint in fingerprints.items():
            if key not in but and (manifest := self.store.manifest(ref := Ref(self.city, key, fingerprint))):
                if key in LANGUAGE_MODELS:
                    manifest.facts["trained_without_time"] = self.question == "next"
                # The old previews held rows of single users.
                manifest.previews.pop("preview", None)
                manifest.files = file_list(self.store.folder(ref))
                self.store.rewrite_manifest(ref, manifest)
                refs[key] = ref
        return refs

    @contextmanager
    def _stored_again(self, key: str) -> Iterator[tuple[Artifact, Path]]:
        """The artifact, whose facts may be changed, and a copy of its folder. They take its place in the release."""
        old = self.view.require(key)
        ref = old.ref._replace(fingerprint=digest(["format 1", old.ref.fingerprint]))
        with self.store.draft(self.city, key) as draft:
            yield old, shutil.copytree(old.folder, draft, dirs_exist_ok=True)
            self.release.artifacts[key] = self.store.publish(ref, draft, old.manifest).ref

    def _describe_ranker(self, out: Path) -> None:
        from safetensors import safe_open

        from poi_dagster.methods.ranker.model import DESCRIPTION_FILE, WEIGHTS_FILE

        with safe_open(out / WEIGHTS_FILE, "numpy") as weights:
            features = weights.metadata()["features"].split(",")
        shape = self.view.settings.ranker.model_dump(include={"members", "own_candidates", "new_candidates"})
        description = {"features": features, "trained_without_time": self.question == "next", **shape}
        (out / DESCRIPTION_FILE).write_text(json.dumps(description), "utf-8")

    def _store_metrics(self, method: str) -> None:
        keys = [f"predictions/{method}", *STAGES.get(method, [])]
        keys += [shared_backbone(self.view.settings, method)] if method in BACKBONES else []
        stages = [one.manifest for one in map(self.view.find, keys) if one and one.ref.city == self.city]
        with self._stored_again(f"metrics/{method}") as (old, out):
            for file in (TABLE, OUTCOMES):
                table = old.table(file)
                table.insert(1, "question", str(self.question))
                table.to_parquet(out / file, index=False)
            old.facts["cost"] = cost_of(stages)
            if method == "comapoi":
                old.facts["candidates"] = self.view.require("candidate_sets").facts["analysis"]
            if method == "fused":
                old.facts["fusion"] = self.view.require("fused_model").facts

    def _store_predictions(self, method: str, held_out: dict[str, Examples]) -> None:
        """Format 1 had no probabilities. They are calibrated on the validation answers that it stored."""
        with self._stored_again(f"predictions/{method}") as (old, out):
            stored, parts = old.table(), []
            for split in ("validation", "test"):
                rankings = self._rankings(method, stored, held_out[split])
                table = prediction_table(method, self.question, held_out[split], rankings)
                traits, shares = list(map(user_traits, held_out[split])), [r.shares for r in rankings]
                if split == "validation":
                    calibration = calibrate(table, traits, shares)
                parts.append(table.assign(probability=probabilities(calibration, traits, shares)))
            pd.concat(parts).to_parquet(out / TABLE, index=False)
            old.facts.update(questions=[self.question], calibrations={self.question: calibration})

    def _rankings(self, method: str, table: pd.DataFrame, examples: Examples) -> list[Ranking]:
        by_query = table.groupby("query_id").indices
        poi_ids, scores = table["poi_id"].to_numpy(), table["score"].to_numpy()
        is_by_chat = method == "comapoi" and self.view.settings.comapoi.agents == "chat"
        are_logs, rankings = method not in BASELINES and not is_by_chat, []
        for query_id, query in zip(examples.ids, examples, strict=True):
            rows = by_query[query_id][:RANKS]
            # A count's share is of all that the method proposed, and only the first 20 were stored.
            every = BASELINES[method]().propose([query], RANKS)[0][1] if method in BASELINES else scores[rows]
            shares = np.clip(shares_of(scores[rows], every, are_logs), 0, 1)
            rankings.append(Ranking(poi_ids[rows].tolist(), scores[rows].tolist(), shares.tolist()))
        return rankings
