"""Prints leaderboards and metrics."""

import json

import pandas as pd

from poi_dagster.built.city import BuiltCity
from poi_dagster.built.results import all_metrics, answers_to
from poi_dagster.checkins.questions import MEANINGS, Question, questions_of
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
    with_interval,
)
from poi_dagster.evaluation.timing import timing_line
from poi_dagster.planning.home import Home
from poi_dagster.planning.plan import Plan
from poi_dagster.progress import log
from poi_dagster.resources.services import Services


def served_city(city: str) -> BuiltCity:
    """The city as it last gave results, with a word if its files or settings have moved on."""
    home = Home()
    served = Plan.served(home, city)
    try:
        live = Plan.live(home, city)
    except PoiError as error:
        log.warning("These results are from the last run. Since then: %s", error)
    else:
        if any(not live.has(f"metrics/{method}") for method in served.scored_methods):
            log.warning(
                "A file or setting has changed since these results; `poi run %s` rebuilds them.", city
            )
    return BuiltCity(served, Services())


def print_json(table: pd.DataFrame) -> None:
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    print(json.dumps(rows, indent=1, default=lambda time: time.isoformat()))


def metrics_on(city: BuiltCity, question: Question) -> pd.DataFrame:
    return pd.concat([answers_to(city, m, question)[2] for m in city.plan.scored_methods], ignore_index=True)


def print_leaderboard(city: BuiltCity, asked: Question | None = None) -> None:
    settings, questions = city.settings, questions_of(city.settings.protocol)
    question, metrics = asked or questions[0], metrics_on(city, asked) if asked else all_metrics(city)
    table = leaderboard_table(metrics, question)
    published = published_results(settings.source.built_in, settings.protocol).rename(columns=str.upper)
    published = published if question == questions[0] else published.head(0)
    if len(published):
        table = pd.concat(
            [table, published.rename(index="{} (published)".format).reset_index(names="method")]
        )
    about = [f"protocol {settings.protocol}", f"history {settings.history}", f"preset {settings.preset}"]
    about += [f"trained on {settings.trained_on}"] if settings.trained_on else []
    print(f"{city.plan.city}{' (synthetic)' if settings.source.synthetic else ''}: {', '.join(about)}")
    counts = metrics.query("split == 'test' and slice == 'all'").groupby("question")["n"].max()
    print(f"{counts.get(question, 0):,} test queries, best on validation first, with 95% intervals\n")
    if not asked:
        print(plain_text(questions_table(metrics, questions)), end="\n\n")
    print(f"{question}: {MEANINGS[question].lower()}")
    print(plain_text(table), end="\n\n")
    lines = [timing_line(city.table("timing")), *filter(None, [calibration_line(metrics, question)])]
    lines += provenance_lines(metrics)
    if order := city.facts("metrics/aware").get("list_order"):
        lines.append(
            f"aware's list in its own order, with no model: HR@1 {order['hr@1']:.4f}, HR@10 {order['hr@10']:.4f}"
        )
    if "comapoi" in city.plan.scored_methods:
        found = city.facts("candidate_sets")["analysis"]["test"]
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


def print_metrics(name: str, as_json: bool, compare: str | None, asked: Question | None) -> None:
    city = served_city(name)
    question = asked or questions_of(city.settings.protocol)[0]
    if compare is None:
        return print_json(metrics_on(city, question)) if as_json else print_leaderboard(city, asked)
    methods = [method.strip() for method in compare.split(",")]
    if len(methods) != 2:
        raise PoiError(f"--compare takes two methods, not '{compare}'; write it like --compare ranker,habit.")
    table = difference_table(
        " - ".join(methods), *(answers_to(city, method, question)[1] for method in methods)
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
