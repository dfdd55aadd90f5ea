"""Each method's predictions and metrics, and `fused`, which draws on the others' predictions."""

import dagster as dg
import pandas as pd

from poi_dagster.assets.gathering import gathering_asset
from poi_dagster.assets.options import by_city
from poi_dagster.assets.schemas import ESTIMATE, METRIC, PREDICTION
from poi_dagster.assets.storing import stored
from poi_dagster.evaluation.tables import markdown
from poi_dagster.evaluation.timing import timing_table
from poi_dagster.methods.fused.method import CROSS_FITTED, fit_weights
from poi_dagster.methods.method import Method
from poi_dagster.methods.ranker.method import INPUTS
from poi_dagster.methods.registry import Methods
from poi_dagster.methods.scoring import OUTCOMES, predict_held_out, score
from poi_dagster.resources.store import ArtifactStore
from poi_dagster.services import ChatModels
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import EVERY_ROW, Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View


@dg.asset(
    **by_city("timing", columns={"split": "split", "metric": "text", **ESTIMATE}),
    group_name="metrics",
    kinds={"pandas"},
    code_version="3",
)
@stored
def timing(build: Build, splits: Splits) -> AssetOutput:
    """How well the time of the next check-in is forecast: the interval's coverage, and each estimate's error."""
    table = timing_table(splits.held_out)
    return AssetOutput(table, previews={"preview": markdown(table)})


def predictions_of(method: Method) -> dg.AssetsDefinition:
    own = [key.to_user_string() for asset in method.assets for key in asset.keys]
    read = [*method.inputs, *own, *[f"settings/{method.name}"] * (method.settings is not None)]

    @dg.asset(
        **by_city(
            f"predictions/{method.name}",
            ins={name.replace("/", "__"): name for name in read},
            columns={**PREDICTION, "score": "number", "is_filled": "flag", "probability": "number"},
            checks=["no_leak"],
        ),
        description=f"One row per question, held-out query and rank: the 20 places that {method.name} puts first.",
        group_name="predictions",
        kinds={"parquet"},
        code_version=f"6.{method.code_version}",
    )
    @stored
    def predictions(
        build: Build,
        splits: Splits,
        poi_store: dg.ResourceParam[ArtifactStore],
        poi_llm: dg.ResourceParam[ChatModels],
        **_loaded_from_build: object,
    ) -> AssetOutput:
        return predict_held_out(
            method, _every_method(poi_store, build) if method.name == "fused" else build, splits
        )

    return predictions


def metrics_of(method: Method) -> dg.AssetsDefinition:
    @dg.asset(
        **by_city(
            f"metrics/{method.name}",
            settings="protocol",
            ins={"predictions": f"predictions/{method.name}"},
            columns=METRIC,
            personal={OUTCOMES: "user_id"},
        ),
        description=f"One row per question, split, slice and metric for {method.name}, with a 95% interval.",
        group_name="metrics",
        kinds={"pandas"},
        code_version="6",
    )
    @stored
    def metrics(
        build: Build,
        predictions: Artifact,
        splits: Splits,
        events: Artifact,
        timing: pd.DataFrame,
        settings: Settings,
    ) -> AssetOutput:
        return score(method.name, predictions, splits.with_events(events), timing, settings.source.synthetic)

    return metrics


def fused_model_of(methods: Methods) -> dg.AssetsDefinition:
    # The ranker's own predictions are among them, so that the asset is built also if no other method is.
    parts = [f"predictions/{name}" for name, method in methods.items() if method.parts or name == "ranker"]
    # Forgetting anyone empties its table, also if no other input changes.
    ins = {name: name for name in ("splits", *INPUTS)} | {"corrections": "sources/corrections"}

    @gathering_asset(
        "fused_model",
        parts,
        "6",
        {"ins": ins, "personal": {CROSS_FITTED: EVERY_ROW}},
        group_name="predictions",
        kinds={"scipy"},
    )
    @stored
    def fused_model(
        build: Build,
        splits: Splits,
        ranker_model: Artifact,
        event_weights: Artifact,
        events: Artifact,
        corrections: dict,
        poi_store: dg.ResourceParam[ArtifactStore],
        poi_llm: dg.ResourceParam[ChatModels],
    ) -> AssetOutput:
        """A weight for the ranker and for each current part that adds to it, fitted on validation."""
        return fit_weights(
            splits.with_events(events), _every_method(poi_store, build), methods.values(), build.out
        )

    return fused_model


def _every_method(store: ArtifactStore, build: Build) -> View:
    current = store.current(build.city, build.services)
    current.tally = build.tally
    return current
