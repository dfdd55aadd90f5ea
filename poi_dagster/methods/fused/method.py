"""Method `fused`: the ranker, with a vote from each part of another method that earns one."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.data.fusion_part import Part
from poi_dagster.data.recommender import RANKS, Ranking, Recommender
from poi_dagster.evaluation.tables import markdown
from poi_dagster.methods.method import Method
from poi_dagster.methods.ranker.method import INPUTS, load_ranker
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View

CROSS_FITTED = "validation.parquet"


def fused_over(methods: Sequence[Method]) -> Method:
    """It draws on whichever of the methods the view has, and is built without any that it lacks."""

    def load(view: View) -> Recommender:
        from poi_dagster.methods.fused.fusion import Fused

        weights = view.facts("fused_model")["weights"]
        parts = {name: load() for name, load in _loaders(view, methods).items() if name in weights}
        return Fused(view.once(load_ranker), parts, weights)

    return Method(
        "fused",
        load,
        code_version=2,
        inputs=("fused_model", *INPUTS),
        can_transfer=False,
        details=_details,
        validation_rankings=_cross_fitted,
    )


def fit_weights(data: Splits, view: View, methods: Iterable[Method], out: Path) -> AssetOutput:
    from poi_dagster.methods.fused.fusion import MIN_USERS, FusionExamples, Votes, fit_fusion

    ranker, parts = view.once(load_ranker), {name: load() for name, load in _loaders(view, methods).items()}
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


def _loaders(view: View, methods: Iterable[Method]) -> dict[str, Callable[[], Part]]:
    having = (method.parts for method in methods if method.parts and view.has(f"predictions/{method.name}"))
    return {name: load for parts in having for name, load in parts(view).items()}


def _cross_fitted(view: View) -> list[Ranking]:
    rows = view.table("fused_model", CROSS_FITTED).itertuples(index=False)
    return [
        Ranking(list(poi_ids), list(scores), list(shares), filled) for poi_ids, scores, shares, filled in rows
    ]


def _details(view: View, _: Splits) -> dict[str, Any]:
    return {"fusion": view.facts("fused_model")}
