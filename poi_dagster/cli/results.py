"""Prints leaderboards and metrics."""

import json

import pandas as pd

from poi_dagster.checkins.questions import MEANINGS, Question
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import difference_table
from poi_dagster.evaluation.published import published_results
from poi_dagster.evaluation.tables import (
    HEADLINE,
    calibration_line,
    leaderboard_table,
    plain_text,
    provenance_lines,
    questions_table,
    slices_table,
    with_interval,
)
from poi_dagster.evaluation.timing import timing_line
from poi_dagster.serving.city import ServedCity
from poi_dagster.store.releases import Releases


def served_city(name: str, release: int | None = None) -> ServedCity:
    """By default the release in service, with a word if there are newer results, sources or settings."""
    city = ServedCity.open(name, release=release)
    if release:
        return city
    if newer := Releases(city.home, name).newer():
        state = "is held back" if newer[-1].held else "was rolled back"
        log.warning(
            "These results are of release %d. Release %d %s.", city.release.number, newer[-1].number, state
        )
        return city
    try:
        plan = city.project.plan(city.home, name)
    except PoiError as error:
        log.warning("These results are from the last run. Since then: %s", error)
        return city
    keys = [key for method in city.methods if (key := f"metrics/{method}") in plan.graph]
    if any(plan.ref(key) != city.release.artifacts[key] for key in keys):
        log.warning(
            "A source, a setting or the code has changed since these results; `poi run %s` rebuilds them.",
            name,
        )
    return city


def print_json(table: pd.DataFrame) -> None:
    rows = table.astype(object).where(table.notna(), None).to_dict("records")  # type: ignore[call-overload]
    print(json.dumps(rows, indent=1, default=lambda time: time.isoformat()))


def print_leaderboard(city: ServedCity, asked: Question | None = None, with_slices: bool = False) -> None:
    settings, questions = city.settings, city.questions
    question, metrics = asked or questions[0], city.metrics_on(asked) if asked else city.leaderboard
    table = leaderboard_table(metrics, question)
    published = published_results(settings.source.built_in, settings.protocol).rename(columns=str.upper)
    published = published if question == questions[0] else published.head(0)
    if len(published):
        table = pd.concat(
            [table, published.rename(index="{} (published)".format).reset_index(names="method")]
        )
    about = [f"protocol {settings.protocol}", f"history {settings.history}", f"preset {settings.preset}"]
    about += [f"trained on {settings.trained_on}"] if settings.trained_on else []
    about += (
        ["fine-tuned here"] if settings.trained_on and city.facts("ranker_model").get("fine_tuned") else []
    )
    print(f"{city.city}{' (synthetic)' if settings.source.synthetic else ''}: {', '.join(about)}")
    counts = metrics.query("split == 'test' and slice == 'all'").groupby("question")["n"].max()
    print(f"{counts.get(question, 0):,} test queries, best on validation first, with 95% intervals\n")
    if not asked:
        print(plain_text(questions_table(metrics, questions)), end="\n\n")
    print(f"{question}: {MEANINGS[question].lower()}")
    print(plain_text(table), end="\n\n")
    if with_slices and question in counts:
        print(plain_text(slices_table(metrics, question)), end="\n\n")
    lines = [
        timing_line(city.require("timing").table()),
        *filter(None, [calibration_line(metrics, question)]),
    ]
    lines += provenance_lines(metrics)
    if entered := [name for name, answered in city.entries if answered == question]:
        lines.append(f"Scored from a file of predictions, and not checked for leaks: {', '.join(entered)}.")
    if order := city.facts("metrics/aware").get("list_order"):
        lines.append(
            f"aware's list in its own order, with no model: HR@1 {order['hr@1']:.4f}, HR@10 {order['hr@10']:.4f}"
        )
    if "comapoi" in city.methods:
        found = city.facts("metrics/comapoi")["candidates"]["test"]
        rates = ", ".join(
            f"{name[9:]} {rate:.3f}" for name, rate in found.items() if name.startswith("hit_rate_")
        )
        lines.append(
            f"comapoi's sets hold the target: {rates}; Eq. 17 {'holds' if found['eq17_holds'] else 'does not hold'}"
        )
    if len(published):
        lines.append(
            "Published rows are the papers' own, on data that differs from this run's: see `poi report`."
        )
    print("\n".join(lines), end="\n" if lines else "")


def print_metrics(
    name: str, as_json: bool, compare: str | None, asked: Question | None, release: int | None
) -> None:
    city = served_city(name, release)
    question = asked or city.questions[0]
    if compare is None:
        return (
            print_json(city.metrics_on(question))
            if as_json
            else print_leaderboard(city, asked, with_slices=True)
        )
    methods = [method.strip() for method in compare.split(",")]
    if len(methods) != 2:
        raise PoiError(f"--compare takes two methods, not '{compare}'; write it like --compare ranker,habit.")
    return print_difference(city, methods[0], methods[1], question, as_json)


def print_difference(
    city: ServedCity, one: str, other: str, question: Question, as_json: bool = False
) -> None:
    name, methods = city.city, (one, other)
    table = difference_table(
        " - ".join(methods), *(city.scores(method, question).outcomes for method in methods)
    )
    if as_json:
        return print_json(table)
    rows = table[(table["split"] == "test") & table["metric"].isin(HEADLINE[::2])]
    wide = rows.assign(cell=with_interval(rows, sign="+")).pivot(
        index="slice", columns="metric", values="cell"
    )
    synthetic = " (synthetic)" if city.settings.source.synthetic else ""
    print(
        f"{name}{synthetic}: {methods[0]} minus {methods[1]} on the test split of {question}, with 95% intervals"
    )
    return print(plain_text(wide.loc[rows["slice"].unique()].rename(columns=str.upper).reset_index()))
