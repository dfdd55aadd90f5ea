"""The package's own methods."""

from poi_dagster.assets.method import Method
from poi_dagster.methods.aware import assets as aware
from poi_dagster.methods.baselines import assets as baselines
from poi_dagster.methods.comapoi import assets as comapoi
from poi_dagster.methods.ranker import assets as ranker
from poi_dagster.methods.sid import assets as sid

BUILT_IN: list[Method] = [*baselines.METHODS, ranker.METHOD, sid.METHOD, aware.METHOD, comapoi.METHOD]
"""Cheapest first. A user's own methods follow these, and then `fused`, which may draw on any of them."""
