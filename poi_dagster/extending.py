"""All that a user's own method needs, but for its Dagster assets. docs/extending.md shows one."""

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.evaluation.variants import Variant
from poi_dagster.methods.guarded import Data
from poi_dagster.methods.method import Method
from poi_dagster.settings.base import Section
from poi_dagster.store.artifacts import EVERY_ROW
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.view import View

__all__ = [
    "EVERY_ROW",
    "AssetOutput",
    "Build",
    "Data",
    "Method",
    "Query",
    "Recommender",
    "Scored",
    "Section",
    "Variant",
    "View",
]
