"""All that a user's own method needs. docs/extending.md shows one."""

from poi_dagster.assets.guarded import Data
from poi_dagster.assets.method import Method
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.settings.base import Section
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import EVERY_ROW, AssetOutput, asset
from poi_dagster.store.needs import Out, Setting, Work

__all__ = [
    "EVERY_ROW",
    "Artifact",
    "AssetOutput",
    "Data",
    "Method",
    "Out",
    "Query",
    "Recommender",
    "Scored",
    "Section",
    "Setting",
    "Work",
    "asset",
]
