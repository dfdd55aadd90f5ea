"""The ranker, and its fusion with the generators."""

from pathlib import Path

import numpy as np
import pandas as pd

from poi_dagster.assets.building import Made
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import BuiltCity
from poi_dagster.evaluation.predictions import RANKS
from poi_dagster.evaluation.tables import markdown

CROSS_FITTED = "validation.parquet"


@city_asset("ranking", "pytorch")
def ranker_model(city: BuiltCity, out: Path) -> Made:
    """A small ensemble that ranks candidates by features which carry no ids."""
    from poi_dagster.ranking.fitting import fit_ranker

    ranker, facts = fit_ranker(
        city.examples("train"), city.examples("validation"), city.settings.ranker, city.settings.seed
    )
    ranker.save(out)
    return Made(facts=dict(facts))


@city_asset("predictions", "scipy")
def fused_model(city: BuiltCity, out: Path) -> Made:
    """A weight for the ranker and for each current part that adds to it, fitted on validation."""
    from poi_dagster.built.fusion import available_parts, load_parts
    from poi_dagster.ranking.fusion import MIN_USERS, FusionExamples, Votes, fit_fusion
    from poi_dagster.ranking.ranker import Ranker

    examples = city.examples("validation")
    asked, ranker = list(examples), Ranker.load(city.folder("ranker_model"))
    votes = Votes.gather(asked, ranker, load_parts(city, available_parts(city)))
    users = np.array([query.user_id for query in asked], object)
    weights, scores, gains = fit_fusion(FusionExamples(votes, examples.targets, users))
    rankings = [ranker.ranking(query, scored, RANKS) for query, scored in zip(asked, scores, strict=True)]
    pd.DataFrame(rankings).to_parquet(out / CROSS_FITTED)
    idle = sorted({gain["part"] for gain in gains} - set(weights))
    note = f"fused: uses {', '.join(weights)}"
    if idle:
        note += f"; no clear gain on validation from {', '.join(idle)}"
    if len(set(users)) < MIN_USERS:
        note += f"; weighing any other part needs validation queries from {MIN_USERS} users"
    return Made(
        None, {"weights": weights, "gains": gains}, {"each_part_adds": markdown(pd.DataFrame(gains))}, [note]
    )
