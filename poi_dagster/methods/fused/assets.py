"""Method `fused`: the ranker, with a vote from each part of another method that earns one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from poi_dagster.assets.inputs import Data
from poi_dagster.assets.method import Method
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.recommender import RANKS, Ranking, Recommender
from poi_dagster.evaluation.tables import markdown
from poi_dagster.methods.ranker.assets import load_ranker
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import EVERY_ROW, AssetOutput, asset
from poi_dagster.store.needs import Out, Uses, each

if TYPE_CHECKING:
    from poi_dagster.methods.ranker.model import Ranker

CROSS_FITTED = "validation.parquet"
Offers = dict[str, dict[str, Callable[[], Part]]]
"""By method, a loader for each of its parts."""
LoadedRanker = Annotated["Ranker", Uses(load_ranker)]


def fused_over(methods: Sequence[Method]) -> Method:
    """It draws on whichever of the methods are current, and is built without any that is not."""
    current = each({m.name: Uses(m.parts, if_current=f"predictions/{m.name}") for m in methods if m.parts})

    @asset("predictions", "scipy", code_version=3, personal={CROSS_FITTED: EVERY_ROW})
    def fused_model(
        data: Data, ranker: LoadedRanker, offers: Annotated[Offers, current], out: Out
    ) -> AssetOutput:
        """A weight for the ranker and for each current part that adds to it, fitted on validation."""
        return _fit(data, ranker, {name: load() for name, load in _loaders(offers).items()}, out)

    def load(fused_model: Artifact, ranker: LoadedRanker, offers: Annotated[Offers, current]) -> Recommender:
        from poi_dagster.methods.fused.fusion import Fused

        weights = fused_model.facts["weights"]
        return Fused(
            ranker, {name: load() for name, load in _loaders(offers).items() if name in weights}, weights
        )

    return Method(
        "fused",
        load,
        assets=(fused_model,),
        can_transfer=False,
        details=_details,
        validation_rankings=_cross_fitted,
    )


def _loaders(offers: Offers) -> dict[str, Callable[[], Part]]:
    return {name: load for parts in offers.values() for name, load in parts.items()}


def _fit(data: Data, ranker: "Ranker", parts: dict[str, Part], out: Out) -> AssetOutput:
    from poi_dagster.methods.fused.fusion import MIN_USERS, FusionExamples, Votes, fit_fusion

    examples = data.examples("validation")
    asked = list(examples)
    users = np.array([query.user_id for query in asked], object)
    weights, scores, gains = fit_fusion(
        FusionExamples(Votes.gather(asked, ranker, parts), examples.targets, users)
    )
    rankings = [ranker.ranking(query, scored, RANKS) for query, scored in zip(asked, scores, strict=True)]
    pd.DataFrame(rankings).to_parquet(out / CROSS_FITTED)
    note = f"fused: uses {', '.join(weights)}"
    if idle := sorted({gain["part"] for gain in gains} - set(weights)):
        note += f"; no clear gain on validation from {', '.join(idle)}"
    if len(set(users)) < MIN_USERS:
        note += f"; weighing any other part needs validation queries from {MIN_USERS} users"
    previews = {"each_part_adds": markdown(pd.DataFrame(gains))}
    return AssetOutput(None, {"weights": weights, "gains": gains}, previews, [note])


def _cross_fitted(fused_model: Artifact) -> list[Ranking]:
    return [Ranking(*map(list, row)) for row in fused_model.table(CROSS_FITTED).itertuples(index=False)]


def _details(fused_model: Artifact) -> dict[str, Any]:
    return {"fusion": fused_model.facts}
