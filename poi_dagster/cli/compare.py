"""`poi compare`: one table over cities, seeds and the values of a setting."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pandas as pd
import yaml

from poi_dagster.cli.results import kind_of, print_json, replacing_output, served_city
from poi_dagster.common.progress import log
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from poi_dagster.evaluation.comparison import comparison, latex_table, wide_table
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import Choices, check_names, merged
from poi_dagster.settings.training import SMALL

LEGEND = "On the test split, with 95% intervals. A star marks all that cannot be told from the best."
FORMATS = {
    ".csv": lambda table: tables.spreadsheet_safe(table).to_csv(index=False),
    ".md": lambda table: (
        re.sub(r"«(.*?)»", r"**\1**", tables.markdown(wide_table(table, "«{}»")))
        + f"\n\n{LEGEND.replace('A star', 'Bold')}\n"
    ),
    ".tex": lambda table: latex_table(table) + "\n",
}


def compare_cities(
    names: list[str],
    seeds: str | None,
    vary: str | None,
    methods: str | None,
    question: Question | None,
    metrics: list[str],
    out: Path | None,
    as_json: bool,
) -> None:
    kind = kind_of(out, FORMATS, "the table") if out else ""
    cities = [served_city(name) for name in dict.fromkeys(names)]
    variants, served = list(_variants(seeds, vary)), pd.concat(city.leaderboard for city in cities)
    chosen = _checked("--methods", methods.split(",") if methods else [], served["method"])
    metrics = _checked("--metric", [metric.lower() for metric in metrics], served["metric"])
    parts: list[tuple[pd.DataFrame, pd.DataFrame]] = []
    for city, (label, changes) in product(cities, variants):
        parts += _results(_built(city, changes, chosen), label, changes, chosen, question)
    rows, outcomes = ([part[side] for part in parts] for side in (0, 1))
    if not parts or (table := comparison(pd.concat(rows), pd.concat(outcomes), metrics)).empty:
        raise PoiError("There is no such result. With --seeds or --vary, entries are left out.")
    if out:
        with replacing_output(cities, out) as draft:
            draft.write_text(FORMATS[kind](table), "utf-8")
        log.info("Wrote %s", out)
    if as_json:
        return print_json(table)
    print(LEGEND + (f" Each is the mean ± sample deviation over the seeds {seeds}." if seeds else ""))
    return print(tables.plain_text(wide_table(table)))


def _variants(seeds: str | None, vary: str | None) -> Iterator[tuple[str, Choices]]:
    """Each with what its methods' names are followed by."""
    if seeds is not None and not re.fullmatch(r" *\d+ *(, *\d+ *)*", seeds):
        raise PoiError(f"--seeds takes whole numbers, not '{seeds}'; write it like --seeds 0,1,2.")
    if vary is not None and not re.fullmatch(r"\w+(\.\w+)+=[\w./+-]+(,[\w./+-]+)*", vary):
        raise PoiError(
            f"--vary '{vary}' is not a method's setting and values; write it like ranker.members=1,4."
        )
    path, _, values = (vary or "").partition("=")
    for value in dict.fromkeys(values.split(",")):
        changes = yaml.safe_load(value) if vary else {}
        for name in reversed(path.split(".")) if vary else ():
            changes = {name: changes}
        check_names(changes)
        for seed in dict.fromkeys(map(int, seeds.split(","))) if seeds else [None]:
            yield f" [{path}={value}]" * bool(vary), changes | ({} if seed is None else {"seed": seed})


def _built(city: ServedCity, changes: Choices, chosen: list[str]) -> ServedCity:
    """The served methods under other settings. They stay until a prune, and what is served does not change."""
    if not changes:
        return city
    from poi_dagster.cli.run import with_changes

    log.info("%s with %s", city.city, changes)
    return with_changes(
        city, merged(city.release.choices, changes), [m for m in city.methods if m in (chosen or [m])]
    )


def _results(
    city: ServedCity, label: str, changes: Choices, chosen: list[str], question: Question | None
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The metrics and the test outcomes of each method on each question."""
    if not city.methods:
        return
    settings, small = city.settings, city.settings.backbone.small
    protocol = f"{settings.protocol}, history {settings.history}" + ", synthetic" * settings.source.synthetic
    about = {"city": city.title, "protocol": protocol, "seed": changes.get("seed", -1)}
    scored = city.metrics_on(question) if question else city.leaderboard
    for (method, asked), rows in scored.groupby(["method", "question"], sort=False):
        if (not chosen or method in chosen) and (method in city.methods or not changes):
            rows = rows.replace({"backbone": {SMALL: f"{SMALL}: {small.layers} layers, {small.width} wide"}})
            outcomes = city.scores(str(method), Question(str(asked))).outcomes.query("split == 'test'")
            named = about | {"method": f"{method}{label}"}
            yield rows.assign(**named), outcomes.assign(**named)


def _checked(option: str, given: list[str], known: pd.Series) -> list[str]:
    given = [name.strip() for name in given]
    if unknown := [name for name in given if name not in set(known)]:
        raise PoiError(
            f"{option}: there is no result for '{unknown[0]}'; choose from {', '.join(known.unique())}."
        )
    return given
