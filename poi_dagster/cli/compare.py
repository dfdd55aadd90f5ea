"""`poi compare`: one table over cities and seeds."""

import re
from pathlib import Path

import pandas as pd

from poi_dagster.checkins.questions import Question
from poi_dagster.cli.export import replacing_output
from poi_dagster.cli.results import print_json, served_city
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from poi_dagster.evaluation.comparison import comparison, latex_table, wide_table
from poi_dagster.serving.city import ServedCity

FORMATS = {
    ".csv": lambda table: tables.spreadsheet_safe(table).to_csv(index=False),
    ".md": lambda table: tables.markdown(wide_table(table)) + "\n",
    ".tex": lambda table: latex_table(table) + "\n",
}


def compare_cities(
    names: list[str],
    seeds: str | None,
    methods: str | None,
    question: Question | None,
    metrics: list[str],
    out: Path | None,
    as_json: bool,
) -> None:
    if out and out.suffix.lower() not in FORMATS:
        raise PoiError(
            f"{out} is not a kind of file that the table is written as; end it in {', '.join(FORMATS)}."
        )
    if seeds is not None and not re.fullmatch(r" *\d+ *(, *\d+ *)*", seeds):
        raise PoiError(f"--seeds takes whole numbers, not '{seeds}'; write it like --seeds 0,1,2.")
    cities = [served_city(name) for name in dict.fromkeys(names)]
    served = [_served(city, question) for city in cities]
    chosen = _checked("--methods", methods.split(",") if methods else [], pd.concat(served)["method"])
    metrics = _checked("--metric", [metric.lower() for metric in metrics], pd.concat(served)["metric"])
    parts = []
    for city, rows in zip(cities, served, strict=True):
        label = f"{city.city} (synthetic)" if city.settings.source.synthetic else city.city
        if seeds is None:
            parts.append(rows.assign(city=label))
        for seed in dict.fromkeys(map(int, seeds.split(","))) if seeds else ():
            parts += [part.assign(city=label) for part in _with_seed(city, seed, chosen)]
    rows = pd.concat(parts or [served[0].head(0).assign(city="")], ignore_index=True)
    rows = rows[
        rows["method"].isin(chosen or rows["method"])
        & rows["question"].isin([question] if question else rows["question"])
    ]
    if rows.empty or (table := comparison(rows, metrics)).empty:
        raise PoiError(
            "There is no such result. With --seeds, entries are left out, and slow methods have one question."
        )
    if out:
        with replacing_output(cities, out) as draft:
            draft.write_text(FORMATS[out.suffix.lower()](table), "utf-8")
        log.info("Wrote %s", out)
    if as_json:
        return print_json(table)
    print("On the test split" + (f": the mean ± sample deviation over the seeds {seeds}" if seeds else ""))
    return print(tables.plain_text(wide_table(table)))


def _served(city: ServedCity, question: Question | None) -> pd.DataFrame:
    return city.metrics_on(question) if question else city.leaderboard


def _with_seed(city: ServedCity, seed: int, chosen: list[str]) -> list[pd.DataFrame]:
    """Builds the served methods with this seed. They stay until a prune, and what is served does not change."""
    from poi_dagster.cli.run import build_variant

    keys = [f"metrics/{method}" for method in city.methods if method in (chosen or city.methods)]
    plan = city.project.plan(city.home, city.city, city.release.choices | {"seed": seed})
    plan = build_variant(plan, f"seed {seed}", keys)
    return [plan.require(key).table() for key in keys]


def _checked(option: str, given: list[str], known: pd.Series) -> list[str]:
    given = [name.strip() for name in given]
    if unknown := [name for name in given if name not in set(known)]:
        raise PoiError(
            f"{option}: there is no result for '{unknown[0]}'; choose from {', '.join(known.unique())}."
        )
    return given
