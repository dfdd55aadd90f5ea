"""Copies tables and the report out of the store."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from poi_dagster.assets.schemas import SCHEMAS
from poi_dagster.built.city import BuiltCity
from poi_dagster.built.results import REPORT_FILE, answers_to, report_contents
from poi_dagster.checkins.questions import Question, questions_of
from poi_dagster.cli.results import metrics_on, served_city
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from poi_dagster.evaluation.variants import VARIANTS
from poi_dagster.progress import log

WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": lambda table, file: tables.spreadsheet_safe(table).to_csv(file, index=False),
    ".parquet": lambda table, file: table.to_parquet(file, index=False),
    ".md": lambda table, file: file.write_text(tables.markdown(table) + "\n", "utf-8"),
    ".tex": lambda table, file: file.write_text(tables.latex(table) + "\n", "utf-8"),
}


def export_asset(name: str, asset: str, file: Path, question: Question | None) -> None:
    kind = file.suffix.lower()
    if kind not in WRITERS and (kind, asset) != (".jsonl", "rrf_samples"):
        raise PoiError(
            f"{file} is not a kind of file that {asset} is written as; end it in {', '.join(WRITERS)}."
        )
    city = served_city(name)
    with _replacing(city, file) as draft:
        if kind == ".jsonl":
            _write_conversations(city, draft)
        else:
            table = _table(city, asset, question, for_people=kind in (".md", ".tex"))
            WRITERS[kind](table.assign(synthetic=True) if city.settings.source.synthetic else table, draft)
    log.info("Wrote %s", file)


def export_report(name: str, file: Path | None, with_cases: bool) -> None:
    city = served_city(name)
    if file is None:
        file = city.plan.home.path / "reports" / f"{name}.html"
        file.parent.mkdir(exist_ok=True)
    with _replacing(city, file) as draft:
        if city.plan.has("report") and not with_cases:
            shutil.copyfile(city.folder("report") / REPORT_FILE, draft)
        else:
            from poi_dagster.evaluation.report import render

            draft.write_text(render(report_contents(city, with_cases)), "utf-8")
    print(file)


def _table(city: BuiltCity, asset: str, asked: Question | None, for_people: bool) -> pd.DataFrame:
    plan, family = city.plan, asset.partition("/")[0]
    if family not in SCHEMAS or (asset != family and asset not in plan.steps):
        raise PoiError(f"'{asset}' is not a table; choose from {', '.join(SCHEMAS)}.")
    question = asked or questions_of(city.settings.protocol)[0]
    if asset == "leaderboard":
        metrics = metrics_on(city, question)
        return (
            tables.leaderboard_table(metrics, question) if for_people else metrics[metrics["slice"] == "all"]
        )
    if family in ("predictions", "metrics"):
        methods = plan.scored_methods if asset == family else [asset.partition("/")[2]]
        parts = [
            answers_to(city, method, question)[0 if family == "predictions" else 2] for method in methods
        ]
        return pd.concat(parts, ignore_index=True)
    if asset == "ablations":
        raise PoiError(
            f"Name one table of ablations: {', '.join(f'ablations/{method}' for method in VARIANTS)}."
        )
    if asset == "hotspot_texts":
        from poi_dagster.built.texts import all_hotspots

        return all_hotspots(city).drop(columns="inputs")
    table = city.freshest(asset).drop(columns=["inputs", "tokens", "seen_until"], errors="ignore")
    if asset == "rrf_samples":
        table["places"] = [json.dumps(city.catalog.poi_ids[places].tolist()) for places in table["places"]]
    return tables.ablation_table(table) if family == "ablations" and for_people else table


def _write_conversations(city: BuiltCity, file: Path) -> None:
    from poi_dagster.built.generators import retriever
    from poi_dagster.comapoi.rrf import chat_records

    settings, names = city.settings.comapoi, city.ids.table["semantic_id"].tolist()
    examples, lessons = city.train_examples(settings.training, "comapoi"), city.table("rrf_samples")
    with file.open("w", encoding="utf-8") as lines:
        for record in chat_records(examples, retriever(city), lessons, names.__getitem__, settings.history):
            lines.write(json.dumps(record, ensure_ascii=False) + "\n")


@contextmanager
def _replacing(city: BuiltCity, file: Path) -> Iterator[Path]:
    """A draft that takes the file's place only when it is whole, and never the place of a city's source."""
    source, home = city.settings.source, city.plan.home
    inputs = [home.file(path).resolve() for path in (source.checkins, source.places, source.events) if path]
    if file.resolve() in inputs:
        raise PoiError(f"{file} is a source of {city.plan.city}, and would be lost; choose another name.")
    if not file.parent.is_dir():
        raise PoiError(f"The folder {file.parent} does not exist; create it, or choose another.")
    draft = file.with_name(f".{file.name}.draft")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
