"""Small invented files, each of which stands for a kind of file that people bring."""

from datetime import datetime
from pathlib import Path

from poi_dagster.data.readers.city_sources import read_city
from poi_dagster.data.readers.events import read_events
from poi_dagster.settings.source import Reading, Source

INPUTS = Path(__file__).parents[1] / "inputs"


def city_of(checkins, places=None, **reading):
    """Paths are relative to INPUTS."""
    return read_city(Source(checkins=str(checkins), places=places and str(places), **reading), INPUTS)


def events_of(file, **reading):
    period = datetime(2023, 6, 5), datetime(2023, 6, 14)
    return read_events(INPUTS / file, Reading(**reading), "America/New_York", *period)


def said(notes):
    return "\n".join(notes)
