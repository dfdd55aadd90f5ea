"""Puts the Dagster project together."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from poi_dagster.orchestration.automation import schedules, sensors
from poi_dagster.orchestration.jobs import (
    ablate,
    build,
    build_city_job,
    configure_city_job,
    promote,
    refresh,
    retrain,
)
from poi_dagster.orchestration.release import release_asset
from poi_dagster.orchestration.steps import dagster_assets
from poi_dagster.project import Project, current_project
from poi_dagster.resources import EvidenceResource, LlmResource, TrainerResource, VectorStoreResource
from poi_dagster.resources.store import STORE, store_io_manager


def build_definitions(
    resources: Mapping[str, Any] | None = None, project: Project | None = None
) -> dg.Definitions:
    """The assets, jobs, schedules and sensors.

    Args:
        resources: Any of `llm`, `vectors`, `trainer` and `evidence`, in place of the default.
        project: By default, the package's methods and those of POI_METHODS.
    """
    project = project or current_project()
    defaults = {
        STORE: store_io_manager(project),
        "llm": LlmResource(),
        "evidence": EvidenceResource(),
        "vectors": VectorStoreResource(),
        "trainer": TrainerResource(),
    }
    return dg.Definitions(
        assets=[*dagster_assets(project), release_asset(project)],
        resources=defaults | dict(resources or {}),
        jobs=[configure_city_job(project), build_city_job(project), retrain, refresh, promote, ablate, build],
        schedules=schedules(project),
        sensors=sensors(project),
        # A process per step would import PyTorch forty times, and one city's steps would fight over the cores.
        executor=dg.in_process_executor,
    )
