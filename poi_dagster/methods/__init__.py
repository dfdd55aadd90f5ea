"""A file a method: its name, its assets, its loader and what it can do."""

from poi_dagster.assets.method import Method
from poi_dagster.methods import aware, baselines, comapoi, ranker, sid

BUILT_IN: list[Method] = [*baselines.METHODS, ranker.METHOD, sid.METHOD, aware.METHOD, comapoi.METHOD]
"""Cheapest first. A user's own methods follow these, and then `fused`, which may draw on any of them."""
