"""Prints leaderboards and metrics, and has what the other commands need to give their results."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.data.questions import MEANINGS, Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import difference_table
from poi_dagster.evaluation.published import published_results
from poi_dagster.evaluation.tables import (
    HEADLINE,
    VARIETY_LINE,
    calibration_line,
    leaderboard_table,
    lists_line,
    lists_table,
    plain_text,
    provenance_lines,
    questions_table,
    slices_table,
    variety_table,
    with_interval,
)
from poi_dagster.evaluation.timing import timing_line
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.current import Current
from poi_dagster.store.releases import Releases


def served_city(name: str, release: int | None = None) -> ServedCity:
    """By default the release in service, with a word if there are newer results, sources or settings."""
    city = ServedCity.open(name, release=release)
    if not release and (note := _what_is_newer(city)):
        log.warning("%s", note)
    return city


def built_city(name: str) -> ServedCity:
    """For a researcher's commands: `ServedCity.built`, with a word if that is held back or out of date."""
    city = ServedCity.built(name)
    if city.release.held:
        log.warning(
            "%s: these results are of release %s; %s@served names the one in service.",
            city.city,
            city.build,
            city.city,
        )
    elif name == city.city and (note := _what_has_changed(city)):
        log.warning("%s", note)
    return city


def left_out_entries(city: ServedCity) -> str:
    names = ", ".join(city.other_entries)
    return (
        f"Left out of {city.city}, since they were scored on other queries: {names}. Score them again."
        * bool(names)
    )


def _what_is_newer(city: ServedCity) -> str | None:
    if newer := Releases(city.home, city.city).newer():
        state = "is held back" if newer[-1].held else "was rolled back"
        return f"These results are of release {city.release.number}. Release {newer[-1].number} {state}."
    return _what_has_changed(city)


def _what_has_changed(city: ServedCity) -> str | None:
    try:
        now, keys = Current.of(city.home, city.city), [f"metrics/{method}" for method in city.methods]
        is_same = all(now.version(key) == city.require(key).version for key in keys)
    except PoiError as error:
        return f"These results are from the last run. Since then: {error}"
    if not is_same:
        return f"A source, a setting or the code has changed since these results; `poi run {city.city}` rebuilds them."
    return None


def print_json(table: pd.DataFrame) -> None:
    rows = table.astype(object).where(table.notna(), None).to_dict("records")  # type: ignore[call-overload]
    print(json.dumps(rows, indent=1, default=lambda time: time.isoformat()))


def kind_of(file: Path, kinds: Collection[str], what: str) -> str:
    if file.suffix.lower() not in kinds:
        raise PoiError(
            f"{file} is not a kind of file that {what} is written as; end it in {', '.join(kinds)}."
        )
    return file.suffix.lower()


@contextmanager
def replacing_output(cities: list[ServedCity], file: Path) -> Iterator[Path]:
    """A draft that takes the file's place only when it is whole, and never the place of a city's source."""
    for city in cities:
        source = city.settings.source
        paths = filter(None, (source.checkins, source.places, source.events, city.settings.model_file))
        if file.resolve() in [(city.home.path / path).resolve() for path in paths]:
            raise PoiError(f"{file} is a source of {city.city}, and would be lost; choose another name.")
    if not file.parent.is_dir():
        raise PoiError(f"The folder {file.parent} does not exist; create it, or choose another.")
    with replacing(file) as draft:
        yield draft


def print_leaderboard(city: ServedCity, asked: Question | None = None, with_slices: bool = False) -> None:
    settings, questions = city.settings, city.questions
    question, metrics = asked or questions[0], city.metrics_on(asked) if asked else city.leaderboard
    table = leaderboard_table(metrics, question)
    published = published_results(settings.source.data_set, settings.protocol).rename(columns=str.upper)
    published = published if question == questions[0] else published.head(0)
    if len(published):
        named = published.rename(index="{} (published)".format)
        table = pd.concat([table, named.reset_index(names="method")])
    about = [f"protocol {settings.protocol}", f"history {settings.history}", f"preset {settings.preset}"]
    about += [f"release {city.build}"] if city.release.number else []
    if settings.trained_on:
        about.append(f"trained on {settings.trained_on}")
        about += ["fine-tuned here"] if city.facts("ranker_model").get("fine_tuned") else []
    print(f"{city.title}: {', '.join(about)}")
    counts = metrics.query("split == 'test' and slice == 'all'").groupby("question")["n"].max()
    print(f"{counts.get(question, 0):,} test queries, best on validation first, with 95% intervals\n")
    if not asked:
        print(plain_text(questions_table(metrics, questions)), end="\n\n")
    print(f"{question}: {MEANINGS[question].lower()}")
    print(plain_text(table), end="\n\n")
    if question in counts:
        print(plain_text(lists_table(metrics, question)), end="\n\n")
    if with_slices and question in counts:
        print(plain_text(slices_table(metrics, question)), end="\n\n")
    if with_slices and len(variety := variety_table(metrics, asked or Question.NEW)):
        print(plain_text(variety), VARIETY_LINE, sep="\n", end="\n\n")
    lines = [lists_line(metrics, question)] if question in counts else []
    lines += [timing_line(city.require("timing").table()), calibration_line(metrics, question)]
    lines += provenance_lines(metrics)
    if entered := [name for name, answered in city.entries if answered == question]:
        lines.append(f"Scored from a file of predictions, and not checked for leaks: {', '.join(entered)}.")
    lines.append(left_out_entries(city))
    if method := city.promoted_method:
        lines.append(
            f"{method} was promoted, and so is the default; `poi promote {city.city} --auto` undoes that."
        )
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
            "Published rows are the papers' own, on data that may differ from this run's: see `poi report`."
        )
    print("\n".join(filter(None, lines)))


def print_metrics(city: ServedCity, as_json: bool, compare: str | None, asked: Question | None) -> None:
    question = asked or city.questions[0]
    methods = [] if compare is None else [method.strip() for method in compare.split(",")]
    if len(methods) not in (0, 2):
        raise PoiError(f"--compare takes two methods, not '{compare}'; write it like --compare ranker,habit.")
    if methods:
        return print_difference(city, methods, question, as_json)
    if as_json:
        return print_json(city.metrics_on(question))
    return print_leaderboard(city, asked, with_slices=True)


def print_difference(city: ServedCity, methods: list[str], question: Question, as_json: bool = False) -> None:
    table = difference_table(" - ".join(methods), *(city.scores(m, question).outcomes for m in methods))
    if as_json:
        return print_json(table)
    rows = table[(table["split"] == "test") & table["metric"].isin(HEADLINE[::2])]
    rows = rows.assign(cell=with_interval(rows, sign="+"))
    wide = rows.pivot(index="slice", columns="metric", values="cell")
    print(f"{city.title}: {' minus '.join(methods)} on the test split of {question}, with 95% intervals")
    return print(plain_text(wide.loc[rows["slice"].unique()].rename(columns=str.upper).reset_index()))
