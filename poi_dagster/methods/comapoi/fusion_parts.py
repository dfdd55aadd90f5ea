"""CoMaPOI's Predictor and its candidate sets, as parts of `fused`."""

import numpy as np
import pandas as pd

from poi_dagster.checkins.fusion_part import FROM_EACH_PART, Part, best_places, once_per_batch
from poi_dagster.methods.comapoi.pipeline import Comapoi


def comapoi_parts(method: Comapoi) -> tuple[Part, Part]:
    briefs = once_per_batch(method.briefs)
    predicted = once_per_batch(lambda queries: method.agents.predict(briefs(queries), FROM_EACH_PART))
    predictor = Part(
        lambda queries: best_places(queries, predicted(queries)),
        lambda queries, pools: [
            pd.Series(scores, places).reindex(pool).to_numpy(float)
            for (places, scores), pool in zip(predicted(queries), pools, strict=True)
        ],
        method.needs_time,
    )
    membership = Part(
        lambda queries: [np.empty(0, np.int32) for _ in queries],
        lambda queries, pools: [
            np.sum([np.zeros(len(pool)), *(np.isin(pool, places) for places in brief.sets.values())], axis=0)
            for brief, pool in zip(briefs(queries), pools, strict=True)
        ],
        method.needs_time,
    )
    return predictor, membership
