"""The root of the graph: a city's settings, and which of its assets are stale."""

from typing import Any

import dagster as dg
import pandas as pd
import yaml

from poi_dagster.assets.wiring import CITIES, CITY_ASSET, plain_failures
from poi_dagster.evaluation.tables import fenced, markdown
from poi_dagster.planning.plan import Plan, results_of
from poi_dagster.resources.storage import StorageResource


@dg.asset(key=CITY_ASSET, group_name="data", kinds={"yaml"}, partitions_def=CITIES)
def city(context: dg.AssetExecutionContext, storage: StorageResource) -> dg.MaterializeResult:
    """A city's settings, and which of its assets are current. The job `configure_city` changes the settings."""
    with plain_failures():
        plan = Plan.live(storage.home(), context.partition_key)
    return dg.MaterializeResult(
        metadata=standing(plan), data_version=dg.DataVersion(plan.fingerprint("checkins"))
    )


def standing(plan: Plan) -> dict[str, Any]:
    targets = results_of(plan.possible_methods)
    wanted = plan.stale(targets)
    states = {
        key: "current" if key not in wanted else "stale" if plan.store.versions(plan.city, key) else "missing"
        for key in plan.needs(targets)
    }
    return {
        "stale": ", ".join(key for key, state in states.items() if state == "stale") or "nothing",
        "assets": dg.MetadataValue.md(
            markdown(pd.DataFrame({"asset": states.keys(), "state": states.values()}))
        ),
        "settings": dg.MetadataValue.md(
            fenced(yaml.safe_dump(plan.settings.model_dump(mode="json"), sort_keys=False))
        ),
    }
