"""Each paper's ablation table: the same graph under other settings, paired with the full method."""

from collections.abc import Callable
from typing import Annotated

import pandas as pd

from poi_dagster.assets.evaluation import OUTCOMES
from poi_dagster.evaluation.metrics import METRICS, difference_table
from poi_dagster.evaluation.tables import ablation_table, markdown
from poi_dagster.evaluation.variants import Variant
from poi_dagster.settings.schema import Settings, merged
from poi_dagster.settings.services import Llm
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Input, Provided, Setting
from poi_dagster.store.plan import Plan


def variant_plan(plan: Plan, variant: Variant) -> Plan:
    """Its assets are built by a run of their own, and stay until they are pruned."""
    return plan.under(merged(plan.settings.model_dump(mode="json"), variant.changes))


def ablations_of(method: str, variants_of: Callable[[Settings], list[Variant]]) -> Asset:
    @asset(
        "results",
        "pandas",
        code_version=2,
        key=f"ablations/{method}",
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
        # A variant may call on a chat model that the full method does without.
        _llm: Annotated[Llm, Setting("llm")],
        plan: Annotated[Plan, Provided(lambda context: context.view)],
    ) -> AssetOutput:
        table = ablation_rows(plan, full.ref.key, variants)
        return AssetOutput(table, previews={"preview": markdown(ablation_table(table))})

    return ablations


def ablation_rows(plan: Plan, key: str, variants: list[Variant]) -> pd.DataFrame:
    """`key` is the method's metrics, which must be built for the plan and for each variant."""
    parts = []
    for variant in variants:
        if variant.why_not:
            rows = pd.DataFrame([{"status": f"not applicable: {variant.why_not}"}])
        else:
            outcomes = (one.require(key).table(OUTCOMES) for one in (variant_plan(plan, variant), plan))
            rows = _compared(*outcomes)
        parts.append(rows.assign(variant=variant.name))
    return pd.concat(parts, ignore_index=True)


def _compared(outcomes: pd.DataFrame, full: pd.DataFrame) -> pd.DataFrame:
    rows = difference_table("", outcomes, full).query("slice == 'all'")
    ranks = {split: part["rank"].to_numpy() for split, part in outcomes.groupby("split")}
    values = [METRICS[metric](ranks[split]).mean() for split, metric in rows[["split", "metric"]].to_numpy()]
    rows = rows.drop(columns=["method", "question", "slice"]).rename(columns={"value": "difference"})
    return rows.assign(value=values, status="run")
