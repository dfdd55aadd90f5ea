"""The leaderboard and the report, over whichever methods are current."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import pandas as pd

from poi_dagster.assets.columns import METRIC
from poi_dagster.assets.evaluation import OUTCOMES
from poi_dagster.assets.inputs import CityProtocol
from poi_dagster.data.questions import Question, questions_of
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.contents import Contents
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import CityName, Input, Out, Setting, each

REPORT_FILE = "report.html"
REPORTED = ("checkins", "trajectories", "queries", "timing")


def results_of(methods: Sequence[str]) -> list[str]:
    return [*(f"metrics/{method}" for method in methods), "leaderboard", "report"]


def summaries(methods: Sequence[str]) -> list[Asset]:
    current = each({name: Input(f"metrics/{name}", optional=True) for name in methods})

    @asset("results", "pandas", code_version=2, columns=METRIC)
    def leaderboard(
        metrics: Annotated[dict[str, Artifact], current], city: CityName, protocol: CityProtocol
    ) -> AssetOutput:
        """One row per current method, question, split and metric. One that failed or was not asked for is left out."""
        table = joined_metrics(city, metrics)
        shown = (
            f"**{city}**, on the test split. The asset `release` has the scores of what is served.\n\n"
            + markdown(questions_table(table, questions_of(protocol)))
        )
        return AssetOutput(table[table["slice"] == "all"], {"city": city}, {"preview": shown})

    @asset("results", "html", code_version=2)
    def report(
        metrics: Annotated[dict[str, Artifact], current],
        leaderboard: Artifact,
        data: Annotated[dict[str, Artifact], each({key: Input(key) for key in REPORTED})],
        city: CityName,
        settings: Annotated[Settings, Setting(lambda settings: settings)],
        out: Out,
    ) -> AssetOutput:
        """One HTML file that opens offline. `poi report CITY` copies it out."""
        from poi_dagster.evaluation.report import render

        contents = report_contents(city, settings, questions_of(settings.protocol), metrics, data.__getitem__)
        (out / REPORT_FILE).write_text(render(contents), "utf-8")
        methods = ", ".join(leaderboard.table()["method"].unique())
        return AssetOutput(facts={"methods": methods, "bytes": (out / REPORT_FILE).stat().st_size})

    return [leaderboard, report]


def joined_metrics(city: str, metrics: Mapping[str, Artifact]) -> pd.DataFrame:
    if not metrics:
        raise PoiError(f"{city} has no current results; build them with: poi run {city}")
    return pd.concat([artifact.table() for artifact in metrics.values()], ignore_index=True)


def report_contents(
    city: str,
    settings: Settings,
    questions: tuple[Question, ...],
    metrics: Mapping[str, Artifact],
    artifact: Callable[[str], Artifact],
) -> Contents:
    """With no ablations and no case studies. `metrics` is by method, and `artifact` gives the data's assets."""
    table = joined_metrics(city, metrics)
    outcomes = {method: metrics[method].table(OUTCOMES) for method in by_validation(table, questions[0])}
    details = {name: value for found in metrics.values() for name, value in found.facts.items()}
    return Contents(
        city=city,
        settings=settings,
        questions=questions,
        metrics=table,
        timing=artifact("timing").table(),
        outcomes={method: rows[rows["question"] == questions[0]] for method, rows in outcomes.items()},
        data=artifact("trajectories").facts,
        notes=[note for key in ("checkins", "queries") for note in artifact(key).manifest.notes],
        costs=pd.DataFrame([{"method": method, **metrics[method].facts["cost"]} for method in outcomes]),
        list_order=details.get("list_order", {}),
        candidates=details.get("candidates", {}),
        fusion=details.get("fusion", {}),
        has_refit="refit_queries" in details,
        ablations={},
        cases=[],
    )
