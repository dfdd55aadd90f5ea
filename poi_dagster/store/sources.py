"""What a city's assets start from: its settings, and what comes from outside the store. Each has a data version."""

import time
from typing import Any, NamedTuple

from pydantic import BaseModel

from poi_dagster.common.files import digest
from poi_dagster.data.readers.databases import is_url
from poi_dagster.data.readers.sources import content_digest, located
from poi_dagster.settings.schema import Choices, Settings
from poi_dagster.settings.sections import as_settings, effect_of, sections
from poi_dagster.settings.source import Source
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases
from poi_dagster.store.transfer import trained_on

CITY, RELEASE = "city", "release"
RECOMMENDATIONS, LIVE_METRICS = "recommendations", "live_metrics"
"""The assets that are made from the release in service and the check-ins of the moment."""
RECEIVED_FEEDBACK = "received_feedback"
SOURCES = {
    "sources/checkins": "The check-ins and the table of places that `source` names, and how they are read.",
    "sources/events": "The events that `source.events` names, how they are read, and those that were sent.",
    "sources/received": "The check-ins that came through `poi serve` or `NextPlaces`.",
    "sources/feedback": "What apps have reported of the places that they showed. No model reads it.",
    "sources/corrections": "The users who were forgotten or merged, and the check-ins and places that were corrected.",
    "sources/trained_on": "The other cities, or the model file, that `trained_on` names.",
}
"""Each one's description, by asset."""


class City(BaseModel):
    name: str
    choices: Choices
    """What was set for it."""
    settings: Settings
    """What those come to, with the defaults and the preset."""


class Snapshot(NamedTuple):
    """A source or some settings at one moment. It is small, and says nothing of any person."""

    version: str
    value: dict[str, Any]


def is_snapshot(key: str) -> bool:
    return key in (CITY, RELEASE) or key.startswith(("settings/", "sources/"))


def settings_snapshots(city: City) -> dict[str, Snapshot]:
    """Of the whole city, and of each section."""
    found = {CITY: Snapshot(digest(effect_of(city.settings)), city.model_dump(mode="json"))}
    for name, section in sections(city.settings).items():
        found[f"settings/{name}"] = Snapshot(digest(effect_of(as_settings(section), section)), section)
    return found


def source_snapshot(key: str, home: Home, city: City, scan_after: float = 0) -> Snapshot | None:
    """Raises `PoiError` if the source cannot be found."""
    source, value = city.settings.source, dict[str, Any]()
    state: Any
    match key.removeprefix("sources/"):
        case "checkins":
            source = source.model_copy(
                update={"events": None, "events_columns": {}, "events_time_format": None}
            )
            state = [
                effect_of(source),
                *(_content(n, source, home, scan_after) for n in ("checkins", "places")),
            ]
            value = source.model_dump(mode="json", exclude_defaults=True)
        case "events":
            state = [effect_of(source), _content("events", source, home, scan_after)]
            state += [sent] if (sent := Received(home, city.name).corrections().events()) else []
            value = source.model_dump(mode="json", exclude_defaults=True)
        case "received":
            state = Received(home, city.name).state()
            value = {"checkins": state[1]}
        case "feedback":
            state = Received(home, city.name).last_feedback()
        case "corrections":
            forgotten, corrections = Forgotten.read(home, city.name), Received(home, city.name).corrections()
            state = [sorted(forgotten.hashes), corrections.version]
            value = {"forgotten_users": len(forgotten.hashes), "corrections": len(corrections.of_checkins)}
        case "trained_on":
            state, value = (other := trained_on(home, city.settings)).version(home), other.model_dump()
        case _:
            return None
    return Snapshot(digest([key, state]), value)


def served_version(home: Home, city: str) -> str:
    """Of the models in service. A refresh does not change it."""
    return digest((served := Releases(home, city).served_or_latest()) and served.artifacts)


def _content(name: str, source: Source, home: Home, scan_after: float) -> str | None:
    if not (stored := getattr(source, name)):
        return None
    if not is_url(stored):
        return _digest(name, source, home)
    # A database's version costs a scan of the whole table, so a sensor makes do with an earlier one.
    scans, request = home.cache("scans"), [stored, effect_of(source.rows)]
    scan = scans.get(request) if scan_after else None
    if not scan or time.time() - scan["at"] > scan_after:
        scan = {"version": _digest(name, source, home), "at": time.time()}
        home.create()
        scans.put(request, scan)
    return str(scan["version"])


def _digest(name: str, source: Source, home: Home) -> str:
    if name == "checkins" and source.rows:
        from poi_dagster.data.readers.city_sources import city_digest

        return city_digest(source, home.path)
    return content_digest(located(getattr(source, name), home.path), name)
