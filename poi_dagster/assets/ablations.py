"""Each paper's ablation table: the same graph under other settings, paired with the full method."""

from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets.building import Made, build, work_folder
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import BuiltCity
from poi_dagster.built.results import OUTCOMES
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import METRICS, difference_table
from poi_dagster.evaluation.tables import ablation_table, markdown
from poi_dagster.evaluation.variants import VARIANTS
from poi_dagster.planning.plan import Plan
from poi_dagster.planning.store import Overlay
from poi_dagster.progress import log
from poi_dagster.settings.city import Choices, merged, resolve


def _ablation(method: str) -> dg.AssetsDefinition:
    key = f"ablations/{method}"

    def ablate(city: BuiltCity, out: Path) -> Made:
        if city.settings.trained_on:
            raise PoiError(
                f"{city.plan.city} has no models of its own to ablate; ablate {city.settings.trained_on}."
            )
        full, parts = city.table(f"metrics/{method}", OUTCOMES), []
        store = Overlay(work_folder(city, key), city.plan.store)
        for variant in VARIANTS[method](city.settings):
            if variant.why_not:
                parts.append(
                    pd.DataFrame([{"variant": variant.name, "status": f"not applicable: {variant.why_not}"}])
                )
                continue
            log.info("Ablation: %s", variant.name)
            parts.append(
                _compared(variant_outcomes(city, store, method, variant.changes), full).assign(
                    variant=variant.name
                )
            )
        table = pd.concat(parts, ignore_index=True)
        return Made(table, previews={"preview": markdown(ablation_table(table))})

    description = (
        f"One row per variant of {method}, split and metric, with its paired difference from the full method."
    )
    return city_asset("results", "pandas", key=key, description=description)(ablate)


def variant_outcomes(city: BuiltCity, store: Overlay, method: str, changes: Choices) -> pd.DataFrame:
    settings = resolve(merged(city.settings.model_dump(), changes))
    plan = Plan(city.plan.home, city.plan.city, settings, city.plan.sources, store)
    for key in plan.stale([f"metrics/{method}"]):
        build(BuiltCity(plan, city.services), key)
    return BuiltCity(plan, city.services).table(f"metrics/{method}", OUTCOMES)


def _compared(outcomes: pd.DataFrame, full: pd.DataFrame) -> pd.DataFrame:
    rows = (
        difference_table("", outcomes, full).query("slice == 'all'").rename(columns={"value": "difference"})
    )
    ranks = {split: part["rank"].to_numpy() for split, part in outcomes.groupby("split")}
    values = [
        METRICS[metric](ranks[split]).mean()
        for split, metric in zip(rows["split"], rows["metric"], strict=True)
    ]
    return rows.drop(columns=["method", "question", "slice"]).assign(value=values, status="run")


ablations = [_ablation(method) for method in VARIANTS]
