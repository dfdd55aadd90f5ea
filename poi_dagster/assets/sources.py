"""What comes from outside the store. Each source has a version, which is in the fingerprint of what reads it."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from poi_dagster.common.files import file_digest
from poi_dagster.data.readers.databases import is_url
from poi_dagster.data.readers.sources import content_digest, located
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.context import View
from poi_dagster.store.needs import DataSource
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases


def _file_version(name: str, view: View) -> str | None:
    if not (stored := getattr(view.settings.source, name)):
        return None
    if not is_url(stored):
        return content_digest(located(stored, view.home.path), name)
    # A database's version costs a scan of the whole table, so a sensor makes do with an earlier one.
    scans = view.home.cache("scans")
    scan = scans.get(stored) if view.scan_after else None
    if not scan or time.time() - scan["at"] > view.scan_after:
        scan = {"version": content_digest(stored, name), "at": time.time()}
        view.home.create()
        scans.put(stored, scan)
    return str(scan["version"])


def _file(name: str) -> DataSource:
    about = f"The file, folder or table that the setting `source.{name}` names."
    return DataSource(name, about, partial(_file_version, name), lambda view: view.home.path)


CHECKINS_FILE, PLACES_FILE, EVENTS_FILE = map(_file, ("checkins", "places", "events"))
"""Each lets an asset read that source file. Its value is the folder that relative paths start from."""


def _received(view: View) -> Received:
    return Received(view.home, view.city)


RECEIVED = DataSource(
    "received",
    "The check-ins that came through `poi serve` or `NextPlaces`.",
    lambda view: str(state) if any(state := _received(view).state()) else None,
    lambda view: _received(view).read()[0],
)
CORRECTIONS = DataSource(
    "corrections",
    "The check-ins that were deleted, and the places that were changed, through the service.",
    lambda view: _received(view).corrections().version,
    lambda view: _received(view).corrections(),
)
FORGOTTEN = DataSource(
    "forgotten",
    "The users whom the city has forgotten.",
    lambda view: ",".join(sorted(Forgotten.read(view.home, view.city).hashes)),
    lambda view: Forgotten.read(view.home, view.city),
)


def _of_other_city(view: View, key: str) -> Artifact | None:
    """An asset of the one city that this city is trained on; None if there is no such city."""
    return view.trained_on[0].find(key) if view.settings.trained_on_city else None


def _start(view: View) -> Any:
    if view.settings.model_file:
        return view.home.path / view.settings.model_file
    return _of_other_city(view, "ranker_model") if view.settings.trained_on_city else view.trained_on


def _start_version(view: View) -> str | None:
    match start := _start(view):
        case Path() if not start.is_file():
            raise PoiError(
                f"--trained-on names {start}, which is not a file; `poi export CITY ranker_model` writes one."
            )
        case Path():
            return file_digest(start)
        case list():
            keys = ("trajectories", "queries", "poi_catalog")
            return ",".join(city.require(key).version for city in start for key in keys)
    return start and start.version


RANKER_START = DataSource(
    "trained_on",
    "What `trained_on` gives the ranker: a model file, one city's served ranker, or several cities' releases.",
    _start_version,
    _start,
)
OTHER_IDS = DataSource(
    "trained_on_semantic_ids",
    "The semantic ids that are served by the city which `trained_on` names.",
    lambda view: found.version if (found := _of_other_city(view, "semantic_ids")) else None,
    lambda view: _of_other_city(view, "semantic_ids"),
)
SERVED = DataSource(
    "served_release",
    "The models in service, which a refresh writes its texts with.",
    lambda view: (
        str(found.artifacts) if (found := Releases(view.home, view.city).served_or_latest()) else None
    ),
    lambda view: Releases(view.home, view.city).served(),
)
