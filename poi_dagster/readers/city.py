"""All that a city's settings name, read. The assets call these and nothing else of the readers."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from poi_dagster.readers.checkins import read_checkins
from poi_dagster.readers.datasets import benchmark_file
from poi_dagster.readers.events import read_events
from poi_dagster.readers.folders import folder_parts
from poi_dagster.readers.loading import as_folder
from poi_dagster.readers.places import read_places
from poi_dagster.readers.sources import located
from poi_dagster.readers.zones import zones_at
from poi_dagster.settings.source import Source


@dataclass(frozen=True)
class CityData:
    checkins: pd.DataFrame
    places: pd.DataFrame | None
    notes: list[str]


def read_city(source: Source, home: Path) -> CityData:
    """The check-ins of a city that is not synthetic. With no source of its own, its data set is downloaded."""
    checkins = (
        located(source.checkins, home)
        if source.checkins
        else benchmark_file(str(source.built_in), home / "downloads")
    )
    places, notes = read_city_places(source, home)
    read = read_checkins(checkins, source, places)
    return CityData(read.table, places, read.notes + notes)


def read_city_places(source: Source, home: Path) -> tuple[pd.DataFrame | None, list[str]]:
    """From `places`, or else from a folder of check-ins that brings its own."""
    if source.places:
        return read_places(located(source.places, home), source)
    folder = as_folder(located(source.checkins, home)) if source.checkins else None
    return read_places(folder, source) if folder and "places" in folder_parts(folder).values() else (None, [])


def read_city_events(source: Source, home: Path, checkins: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    zone, local = zones_at(checkins.head(10_000)).mode()[0], checkins["local_time"]
    return read_events(located(str(source.events), home), source, zone, local.min(), local.max())
