"""The package's own methods."""

from dataclasses import replace

from poi_dagster.assets.method import Method
from poi_dagster.methods.aware import assets as aware
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.baselines import assets as baselines
from poi_dagster.methods.comapoi import assets as comapoi
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.ranker import assets as ranker
from poi_dagster.methods.sid import assets as sid
from poi_dagster.settings.training import Generator, Training

BUILT_IN: list[Method] = [
    *baselines.METHODS,
    ranker.METHOD,
    replace(sid.METHOD, settings=Generator(training=Training(samples=50_000, epochs=1, learning_rate=2e-3))),
    replace(aware.METHOD, settings=Aware()),
    replace(comapoi.METHOD, settings=Comapoi()),
]
"""Cheapest first. A user's own methods follow these, and then `fused`, which may draw on any of them."""
