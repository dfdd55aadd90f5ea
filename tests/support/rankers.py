import numpy as np

from poi_dagster.features.table import FEATURES
from poi_dagster.methods.ranker.model import Description, Ranker
from poi_dagster.methods.ranker.network import random_weights


def untrained_ranker(features=tuple(FEATURES), members=1, rough_score="trips"):
    random, count = np.random.default_rng(0), len(features)
    weights = {"centre": np.zeros(count, np.float32), "spread": np.ones(count, np.float32)}
    for member in range(members):
        weights |= {
            f"members.{member}.{name}": value for name, value in random_weights(count, 96, random).items()
        }
    return Ranker(weights, Description(list(features), members, 20, 20, True, rough_score))
