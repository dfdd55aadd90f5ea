"""Each paper's ablation table: the same graph under other settings, paired with the full method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, cast

import pandas as pd

from poi_dagster.assets.evaluation import OUTCOMES
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import METRICS, difference_table
from poi_dagster.evaluation.tables import ablation_table, markdown
from poi_dagster.evaluation.variants import Variant
from poi_dagster.services import default_services
from poi_dagster.settings.city import Choices, Settings, merged, resolve
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import BuildContext, Builder
from poi_dagster.store.context import Context, View
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Input, Need, Resource, Setting


@dataclass(frozen=True)
class UnderOtherSettings(Need):
    """A function that builds this asset with some settings changed. What it builds stays until it is pruned."""

    key: str

    def value(self, context: Context) -> Callable[[Choices], Artifact]:
        return lambda changes: build_variant(cast(BuildContext, context).builder, self.key, changes)

    def parts(self, view: View | None) -> Iterator[Need]:
        # A variant may call on a chat model that the full method does without.
        yield Setting("llm")
        yield from map(Resource, default_services())


def build_variant(builder: Builder, key: str, changes: Choices) -> Artifact:
    settings = builder.plan.settings
    if settings.trained_on:
        raise PoiError(
            f"{builder.plan.city} has no models of its own to ablate; ablate {settings.trained_on}."
        )
    plan = builder.plan.with_settings(resolve(merged(settings.model_dump(), changes)))
    replace(builder, plan=plan).build_all([key])
    return plan.require(key)


def ablations_of(method: str, variants_of: Callable[[Settings], list[Variant]]) -> Asset:
    @asset(
        "results",
        "pandas",
        code_version=2,
        key=f"ablations/{method}",
        served_as="results",
        description=f"One row per variant of {method}, split and metric, with its paired difference from the full one.",
        columns={
            "variant": "text",
            "status": "text",
            "metric": "optional",
            "value": "optional",
            "difference": "optional",
        },
    )
    def ablations(
        full: Annotated[Artifact, Input(f"metrics/{method}")],
        variants: Annotated[list[Variant], Setting(variants_of)],
        metrics_under: Annotated[Callable[[Choices], Artifact], UnderOtherSettings(f"metrics/{method}")],
    ) -> AssetOutput:
        table = ablation_rows(variants, full, metrics_under)
        return AssetOutput(table, previews={"preview": markdown(ablation_table(table))})

    return ablations


def ablation_rows(
    variants: list[Variant], full: Artifact, metrics_under: Callable[[Choices], Artifact]
) -> pd.DataFrame:
    """`full` is the method's metrics, and `metrics_under` builds them with some settings changed."""
    parts = []
    for variant in variants:
        if variant.why_not:
            rows = pd.DataFrame([{"status": f"not applicable: {variant.why_not}"}])
        else:
            log.info("Ablation: %s", variant.name)
            rows = _compared(metrics_under(variant.changes).table(OUTCOMES), full.table(OUTCOMES))
        parts.append(rows.assign(variant=variant.name))
    return pd.concat(parts, ignore_index=True)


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
