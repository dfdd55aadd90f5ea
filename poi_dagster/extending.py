"""All that a user's own method needs. docs/extending.md shows one."""

from poi_dagster.assets.inputs import Data
from poi_dagster.assets.method import Method
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Out

__all__ = ["Artifact", "AssetOutput", "Data", "Method", "Out", "Query", "Recommender", "Scored", "asset"]
