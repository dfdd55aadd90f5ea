"""The leaderboard and the report, over whichever methods are current."""

import dagster as dg

from poi_dagster.assets.gathering import gathering_asset
from poi_dagster.assets.options import by_city
from poi_dagster.assets.schemas import METRIC
from poi_dagster.assets.storing import stored
from poi_dagster.common.files import digest
from poi_dagster.data.questions import questions_of
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.methods.registry import Methods, possible_methods
from poi_dagster.methods.summaries import REPORT_FILE, joined_metrics, report_contents
from poi_dagster.resources.store import ArtifactStore
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.sources import City


def leaderboard_of(methods: Methods) -> dg.AssetsDefinition:
    # With `checkins` among them, a city that has too few to train on still gets to its release.
    gathered = [*(f"metrics/{name}" for name in methods), "checkins"]
    stored_as = {"ins": {"city": "city"}, "columns": METRIC}

    @gathering_asset("leaderboard", gathered, "4", stored_as, group_name="results", kinds={"pandas"})
    @stored
    def leaderboard(build: Build, city: City, poi_store: dg.ResourceParam[ArtifactStore]) -> AssetOutput:
        """One row per current method, question, split and metric. One that failed or was not asked for is left out."""
        current = poi_store.current(city.name)
        scored = [name for name in possible_methods(methods, current) if current.has(f"metrics/{name}")]
        facts = {"methods": ", ".join(scored), "results": digest(build.recipe.input_versions)}
        if not current.can_train:
            return AssetOutput(facts=facts)
        table = joined_metrics(current, scored)
        shown = (
            f"**{city.name}**, on the test split. The asset `release` has the scores of what is served.\n\n"
            + markdown(questions_table(table, questions_of(city.settings.protocol)))
        )
        return AssetOutput(table[table["slice"] == "all"], facts, {"preview": shown})

    return leaderboard


@dg.asset(**by_city("report"), group_name="results", kinds={"html"}, code_version="6")
@stored
def report(
    build: Build, leaderboard: Artifact, city: City, poi_store: dg.ResourceParam[ArtifactStore]
) -> AssetOutput:
    """One HTML file that opens offline. `poi report CITY` copies it out."""
    from poi_dagster.evaluation.report import render

    if methods := leaderboard.facts["methods"]:
        questions = questions_of(city.settings.protocol)
        contents = report_contents(poi_store.current(city.name), methods.split(", "), questions)
        (build.out / REPORT_FILE).write_text(render(contents), "utf-8")
    return AssetOutput(facts={"methods": methods})
