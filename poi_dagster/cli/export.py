"""Copies tables and the report out of the store."""

import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from poi_dagster.assets.generative import read_ids
from poi_dagster.cli.results import kind_of, replacing_output, served_city
from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.data.checkin import checkin_table
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from poi_dagster.evaluation.benchmark import benchmark_tables
from poi_dagster.methods.aware.assets import all_hotspots
from poi_dagster.methods.comapoi.retrieval import load_retriever
from poi_dagster.methods.ranker.assets import load_ranker
from poi_dagster.project import Project
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.report import report_html
from poi_dagster.settings.schema import MODEL_SUFFIX
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received

WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": lambda table, file: tables.spreadsheet_safe(table).to_csv(file, index=False),
    ".parquet": lambda table, file: table.to_parquet(file, index=False),
    ".md": lambda table, file: file.write_text(tables.markdown(table) + "\n", "utf-8"),
    ".tex": lambda table, file: file.write_text(tables.latex(table) + "\n", "utf-8"),
}


def export_asset(name: str, asset: str, file: Path, question: Question | None) -> None:
    if asset == "benchmark":
        return _export_benchmark(served_city(name), file, question)
    if asset == "ranker_model":
        return _export_ranker(served_city(name), file)
    kind = kind_of(file, [*WRITERS, ".jsonl"] if asset == "rrf_samples" else WRITERS, asset)
    city = served_city(name)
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
        city.context.call(load_ranker).to_file(draft)
    log.info("Wrote %s; use it anywhere with: poi run CITY --trained-on %s", file, file.name)


def export_report(name: str, file: Path | None, with_cases: bool) -> None:
    city = served_city(name)
    if file is None:
        file = city.home.path / "reports" / f"{name}.html"
        file.parent.mkdir(exist_ok=True)
    with replacing_output([city], file) as draft:
        draft.write_text(report_html(city, with_cases), "utf-8")
    print(file)


def table_names(project: Project) -> list[str]:
    """`predictions` stands for that of every method, and so on."""
    return list(dict.fromkeys(key.partition("/")[0] for key, asset in project.graph.items() if asset.columns))


def _table(city: ServedCity, asset: str, asked: Question | None, for_people: bool) -> pd.DataFrame:
    graph, (family, _, method) = city.project.graph, asset.partition("/")
    if family not in table_names(city.project) or not (asset == family or asset in graph or city.has(asset)):
        raise PoiError(f"'{asset}' is not a table; choose from {', '.join(table_names(city.project))}.")
    question = asked or city.questions[0]
    if asset == "leaderboard" and for_people:
        return tables.leaderboard_table(city.metrics_on(question), question)
    if asset == "leaderboard":
        return city.metrics_on(question).query("slice == 'all'")
    if family in ("predictions", "metrics"):
        scores = (city.scores(name, question) for name in ([method] if method else city.methods))
        return pd.concat([getattr(found, family) for found in scores], ignore_index=True)
    if asset == "ablations":
        raise PoiError(
            f"Name one table of ablations: {', '.join(k for k in graph if k.startswith('ablations/'))}."
        )
    if asset == "received_checkins":
        # All that have arrived, whether or not a release has taken them in, so that this is a backup.
        rows = checkin_table(Received(city.home, city.city).read()[0])
        return Forgotten.read(city.home, city.city).left_out_of(rows)
    if asset == "hotspot_texts":
        return city.context.call(all_hotspots).drop(columns="inputs")
    table = city.newest(asset).table().drop(columns=["inputs", "tokens", "seen_until"], errors="ignore")
    if asset == "rrf_samples":
        table["places"] = [json.dumps(city.data.catalog.poi_ids[one].tolist()) for one in table["places"]]
    return tables.ablation_table(table) if family == "ablations" and for_people else table


def _write_conversations(city: ServedCity, file: Path) -> None:
    from poi_dagster.lm.sampling import sampling_of
    from poi_dagster.methods.comapoi.rrf import chat_records

    settings, names = city.settings.comapoi, city.context.call(read_ids).table["semantic_id"].tolist()
    examples = city.data.train_examples(sampling_of(city.settings, "comapoi"))
    rrf_samples, retriever = city.require("rrf_samples").table(), city.context.call(load_retriever)
    with file.open("w", encoding="utf-8") as lines:
        for record in chat_records(examples, retriever, rrf_samples, names.__getitem__, settings.history):
            lines.write(json.dumps(record, ensure_ascii=False) + "\n")
