"""The methods that count and do not train."""

from poi_dagster.assets.method import Method
from poi_dagster.methods.baselines.counting import BASELINES

METHODS = [Method(name, load=recommender) for name, recommender in BASELINES.items()]
