"""Deletes all that POI_HOME has of a city."""

import shutil
import uuid

from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received


def remove_city(home: Home, city: str) -> None:
    received = Received(home, city)
    # A running service stops taking the city's check-ins, and then has no folder to write to.
    (home.folder(city) / "choices.json").unlink(missing_ok=True)
    home.folder(city).rename(home.path / f".deleted-{uuid.uuid4().hex}")
    received.delete_all()
    home.store.remove_city(city)
    for file in (home.path / "reports" / f"{city}.html", *home.path.glob(f"running/{city}.*.lock")):
        file.unlink(missing_ok=True)
    for folder in home.path.glob(".deleted-*"):
        shutil.rmtree(folder, ignore_errors=True)
