"""What a city serves. Building is not serving: only `release` puts results into service, and it compares them first."""

from typing import Any

import dagster as dg
import pandas as pd
from pydantic import Field

from poi_dagster.assets.checks import CHECKS, held_back, report_checks
from poi_dagster.assets.options import by_city
from poi_dagster.assets.storing import services_of, stored
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.methods.summaries import REPORT_FILE
from poi_dagster.resources import SERVICES
from poi_dagster.resources.asset_graph import CITIES, STORE
from poi_dagster.resources.failures import COMMAND_TAG, reported
from poi_dagster.resources.store import store_of
from poi_dagster.serving.publishing import publish, publish_refresh
from poi_dagster.serving.refresh import write_latest_texts
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.home import Home
from poi_dagster.store.pruning import keep_within_budget
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.sources import RELEASE, served_version


class ReleaseConfig(dg.Config):
    hold: bool = Field(default=False, description="Records the results, and serves nothing.")
    may_drop: bool = Field(
        default=False, description="The results may lack served methods, but for the default one."
    )
    number: int | None = Field(
        default=None,
        description="The release that the job `promote` serves. By default, the newest held one.",
    )


@dg.asset(
    deps=["report"],
    partitions_def=CITIES,
    metadata={CHECKS: ["nothing_held"]},
    required_resource_keys={STORE, *(f"poi_{name}" for name in SERVICES)},
    group_name="serving",
)
def release(context: dg.AssetExecutionContext, config: ReleaseConfig) -> dg.MaterializeResult:
    """What the city serves, with its scores. New results go into service unless a comparison holds them back."""
    store, city, tags = store_of(context), context.partition_key, context.run.tags
    with reported(context.run, context.log):
        store.use(city)
        if context.job_name == store.graph.prefixed("promote"):
            with (releases := Releases(store.home, city)).lock():
                releases.promote(releases.to_promote(config.number))
        else:
            cause = "schedule" if "dagster/schedule_name" in tags else "run"
            publish(
                store.current(city, services_of(context)),
                store.graph.methods,
                cause,
                config.hold,
                config.may_drop,
            )
            keep_within_budget(store.home, city, [context.run.run_id, tags.get(COMMAND_TAG, "")])
        metadata = _in_service(store.home, city)
        report_checks(context, context.asset_key, city, held_back(Releases(store.home, city)))
    version = dg.DataVersion(served_version(store.home, city))
    return dg.MaterializeResult(metadata=metadata, data_version=version)


@dg.asset(
    **by_city("latest_texts", personal={"*.parquet": "user_id"}),
    deps=[RELEASE],
    required_resource_keys={STORE, "poi_llm", "poi_evidence", "poi_vectors"},
    group_name="serving",
    kinds={"pandas", "openai"},
    code_version="3",
)
@stored
def latest_texts(build: Build, checkins: Artifact, events: Artifact) -> AssetOutput:
    """The hotspot texts, profiles and patterns that each user's next query lacks, written with the served models."""
    return write_latest_texts(build, checkins, events, build.services["store"].graph.methods)


@dg.asset(
    deps=["latest_texts"],
    partitions_def=CITIES,
    required_resource_keys={STORE},
    group_name="serving",
)
def refreshed_release(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The served models, with the newest check-ins, events and texts. The job `refresh` makes it."""
    store, city = store_of(context), context.partition_key
    with reported(context.run, context.log):
        store.use(city)
        if (current := store.current(city)).can_train:
            publish_refresh(current)
        else:
            publish(current, store.graph.methods, "run", hold=False, may_drop=False)
        served = Releases(store.home, city).require()
    return dg.MaterializeResult(
        metadata={"release": served.number, "checkins": current.facts("checkins")["rows"]}
    )


def _in_service(home: Home, city: str) -> dict[str, Any]:
    releases, shown = Releases(home, city), dict[str, Any](status="nothing is served")
    if served := releases.served_or_latest():
        pinned = pd.DataFrame(sorted(served.refs), columns=["city", "asset", "fingerprint"])
        shown = {
            "status": f"release {served.number} is served",
            "release": served.number,
            "methods": ", ".join(served.methods),
            "served_scores": _scores(home, city, served),
            "pinned": dg.MetadataValue.md(markdown(pinned)),
        }
        if served.methods and (report := served.artifacts.get("report")):
            shown["report"] = dg.MetadataValue.path(home.store.path(report) / REPORT_FILE)
    for held in [one for one in releases.newer() if one.held][-1:]:
        faults = held_back(releases)["nothing_held"]
        shown["status"] += f"; release {held.number} is held back"
        shown["held_back"] = f"{' '.join(faults)} The job `promote` serves them all the same."
        shown["held_scores"] = _scores(home, city, held)
    return shown


def _scores(home: Home, city: str, release: Release) -> dg.MetadataValue:
    try:
        table = questions_table(ServedCity(home, city, release).metrics, release.questions)
    except PoiError as error:
        return dg.MetadataValue.text(str(error))
    return dg.MetadataValue.md(f"On the test split, the default method first\n\n{markdown(table)}")


ASSETS = [release, latest_texts, refreshed_release]
