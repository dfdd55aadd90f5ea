"""Copies tables and the report out of the store."""

import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from poi_dagster.cli.results import built_city, kind_of, replacing_output, served_city
from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from poi_dagster.evaluation.benchmark import benchmark_tables
from poi_dagster.methods.aware.method import all_hotspots
from poi_dagster.methods.backbones import ids_of
from poi_dagster.methods.comapoi.method import retriever_of
from poi_dagster.methods.ranker.method import load_ranker
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.report import report_html
from poi_dagster.serving.results import outcomes_of
from poi_dagster.settings.schema import MODEL_SUFFIX
from poi_dagster.store.artifacts import TABLE
from poi_dagster.store.sources import LIVE_METRICS, RECEIVED_FEEDBACK, RECOMMENDATIONS
from poi_dagster.store.tables import feedback_table, received_table

TABLES = (
    *(
        "received_checkins",
        "checkins",
        "events",
        "trajectories",
        "queries",
        "poi_catalog",
        "timing",
        "predictions",
    ),
    *("metrics", "semantic_ids", "hotspot_texts", "initial_candidates", "rrf_samples", "user_profiles"),
    *("mobility_patterns", "candidate_sets", "leaderboard", "ablations", "outcomes"),
    *(RECOMMENDATIONS, LIVE_METRICS, RECEIVED_FEEDBACK),
)
"""`predictions` stands for that of every method, and so on."""
RESULTS = ("leaderboard", "metrics", "predictions", "outcomes", "ablations")
"""These are of the latest build, and the others of what is served."""
WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": lambda table, file: tables.spreadsheet_safe(table).to_csv(file, index=False),
    ".parquet": lambda table, file: table.to_parquet(file, index=False),
    ".md": lambda table, file: file.write_text(tables.markdown(table) + "\n", "utf-8"),
    ".tex": lambda table, file: file.write_text(tables.latex(table) + "\n", "utf-8"),
}


def export_asset(name: str, asset: str, file: Path, question: Question | None) -> None:
    if asset == "benchmark":
        return _export_benchmark(built_city(name), file, question)
    if asset == "ranker_model":
        return _export_ranker(served_city(name), file)
    kind = kind_of(file, [*WRITERS, ".jsonl"] if asset == "rrf_samples" else WRITERS, asset)
    city = built_city(name) if asset.partition("/")[0] in RESULTS else served_city(name)
    with replacing_output([city], file) as draft:
        if kind == ".jsonl":
            _write_conversations(city, draft)
        else:
            table = _table(city, asset, question, for_people=kind in (".md", ".tex"))
            WRITERS[kind](table.assign(synthetic=True) if city.settings.source.synthetic else table, draft)
    return log.info("Wrote %s", file)


def _export_benchmark(city: ServedCity, folder: Path, asked: Question | None) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PoiError(
            f"{folder} is in use, and the benchmark is a folder of files; name a new or empty one."
        )
    # It holds people's check-ins.
    folder.mkdir(0o700, parents=True, exist_ok=True)
    question, names = asked or city.questions[0], []
    for name, table in benchmark_tables(city.data.held_out, question):
        if city.settings.source.synthetic:
            table = table.append_column("synthetic", [[True] * len(table)])
        with replacing(folder / f"{name}.parquet") as draft:
            pq.write_table(table, draft)
        names.append(f"{name}.parquet ({len(table):,} rows)")
    log.info("Wrote the question %s to %s: %s", question, folder, ", ".join(names))


def _export_ranker(city: ServedCity, file: Path) -> None:
    if file.suffix != MODEL_SUFFIX:
        raise PoiError(
            f"{file} is not a kind of file that ranker_model is written as; end it in {MODEL_SUFFIX}."
        )
    city.scored("ranker")
    with replacing_output([city], file) as draft:
        load_ranker(city).to_file(draft)
    log.info("Wrote %s; use it anywhere with: poi run CITY --trained-on %s", file, file.name)


def export_report(name: str, file: Path | None, with_cases: bool) -> None:
    city = served_city(name)
    if file is None:
        file = city.home.path / "reports" / f"{name}.html"
        file.parent.mkdir(exist_ok=True)
    with replacing_output([city], file) as draft:
        draft.write_text(report_html(city, with_cases), "utf-8")
    print(file)


def _table(city: ServedCity, asset: str, asked: Question | None, for_people: bool) -> pd.DataFrame:
    family, _, method = asset.partition("/")
    is_by_method = family in RESULTS and family != "leaderboard"
    if (family not in TABLES and not city.has(asset)) or (method and not is_by_method):
        raise PoiError(f"'{asset}' is not a table; choose from {', '.join(TABLES)}.")
    question = asked or city.questions[0]
    if asset == "leaderboard" and for_people:
        metrics = city.metrics_on(question)
        table = tables.leaderboard_table(metrics, question).merge(tables.lists_table(metrics, question))
        return table.assign(release=city.build)
    if asset == "leaderboard":
        return city.metrics_on(question).query("slice == 'all'").assign(release=city.build)
    if family == "outcomes":
        return outcomes_of(city, [method] if method else [], question)
    if family in ("predictions", "metrics"):
        scores = (city.scores(name, question) for name in ([method] if method else city.methods))
        table = pd.concat([getattr(found, family) for found in scores], ignore_index=True)
        return table.assign(release=city.build) if family == "metrics" else table
    if family == "ablations":
        if not method:
            ablated = [f"ablations/{name}" for name, one in city.known_methods.items() if one.variants]
            raise PoiError(f"Name one table of ablations: {', '.join(ablated)}.")
        if not (found := city.ablations(city.scored(method))):
            raise PoiError(
                f"{city.city} has no current {asset}; build it with `poi ablate {city.city} {method}`."
            )
        return tables.ablation_table(found.table()) if for_people else found.table()
    if asset == "received_checkins":
        # All that have arrived, whether or not a release has taken them in, so that this is a backup.
        return received_table(city.home, city.city)
    if asset == RECEIVED_FEEDBACK:
        return feedback_table(city.home, city.city)
    if asset in (RECOMMENDATIONS, LIVE_METRICS):
        if not (latest := city.home.store.newest(city.city, asset)):
            job = "recommend" if asset == RECOMMENDATIONS else "monitor"
            raise PoiError(f"{city.city} has no {asset} yet; launch the job `{job}` in `poi ui`.")
        return latest.table()
    if asset == "hotspot_texts":
        return all_hotspots(city).drop(columns="inputs")
    if TABLE not in (stored := city.newest(asset)).manifest.files:
        raise PoiError(f"{city.city} has no table {asset} under its settings.")
    table = stored.table().drop(columns=["inputs", "tokens", "seen_until"], errors="ignore")
    if asset == "rrf_samples":
        table["places"] = [json.dumps(city.data.catalog.poi_ids[one].tolist()) for one in table["places"]]
    return table


def _write_conversations(city: ServedCity, file: Path) -> None:
    from poi_dagster.lm.sampling import sampling_of
    from poi_dagster.methods.comapoi.rrf import chat_records

    settings, names = city.settings.comapoi, ids_of(city).table["semantic_id"].tolist()
    examples = city.data.train_examples(sampling_of(city.settings, "comapoi"))
    rrf_samples, retriever = city.require("rrf_samples").table(), retriever_of(city)
    with file.open("w", encoding="utf-8") as lines:
        for record in chat_records(examples, retriever, rrf_samples, names.__getitem__, settings.history):
            lines.write(json.dumps(record, ensure_ascii=False) + "\n")
