"""Puts the Dagster project together."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from poi_dagster.orchestration.automation import DATA_SETS, SENSORS, retraining
from poi_dagster.orchestration.jobs import ASSET_JOBS, build_city_job, configure_city_job
from poi_dagster.orchestration.release import release_asset
from poi_dagster.orchestration.steps import dagster_assets
from poi_dagster.resources import EvidenceResource, LlmResource, TrainerResource, VectorStoreResource
from poi_dagster.resources.store import STORE, store


def build_definitions(resources: Mapping[str, Any] | None = None) -> dg.Definitions:
    """The assets, jobs, schedules and sensors of the package's methods and those of POI_METHODS.

    Args:
        resources: Any of `llm`, `vectors`, `trainer` and `evidence`, in place of the default.
    """
    defaults = {
        STORE: store,
        "llm": LlmResource(),
        "evidence": EvidenceResource(),
        "vectors": VectorStoreResource(),
        "trainer": TrainerResource(),
    }
    return dg.Definitions(
        assets=[*dagster_assets(), release_asset()],
        resources=defaults | dict(resources or {}),
        jobs=[configure_city_job(), build_city_job(), *ASSET_JOBS],
        schedules=list(map(retraining, DATA_SETS)),
        sensors=SENSORS,
        # A process per step would import PyTorch forty times, and one city's steps would fight over the cores.
        executor=dg.in_process_executor,
    )
