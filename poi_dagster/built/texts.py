"""The writers of a city's hotspot texts, and the shelf that holds them."""

from typing import Any

import pandas as pd

from poi_dagster.aware.agent import Agent
from poi_dagster.aware.hotspots import HotspotShelf
from poi_dagster.aware.writers import RulesWriter
from poi_dagster.built.city import BuiltCity

LATEST_HOTSPOTS = "hotspot_texts.parquet"


def hotspot_writer(city: BuiltCity, events: pd.DataFrame) -> RulesWriter:
    settings, evidence = city.settings.aware.hotspots, city.services.evidence
    if city.settings.writer(settings.writer) == "rules":
        return RulesWriter(settings, evidence.archive(events))
    return Agent(settings, evidence.archive(events), city.chat(), evidence.web(city.plan, city.tally))


def hotspot_recipe(city: BuiltCity) -> Any:
    """What, beside its subject and evidence, makes a stored text reusable."""
    step = city.plan.steps["hotspot_texts"]
    return [step.version, step.uses["writing"]]


def all_hotspots(city: BuiltCity) -> pd.DataFrame:
    """Those that were trained and scored on, and those that refreshes have added."""
    added = city.refreshed("latest_texts", LATEST_HOTSPOTS)
    table = city.table("hotspot_texts")
    return table if added is None or added.empty else pd.concat([table, added], ignore_index=True)


def hotspot_shelf(city: BuiltCity, serving: bool = False) -> HotspotShelf:
    writer = hotspot_writer(city, city.freshest("events")) if serving else None
    return HotspotShelf(all_hotspots(city), city.settings.aware.hotspots, writer)
