"""Deletes all that POI_HOME has of a city."""

import shutil
import uuid
from contextlib import suppress

from poi_dagster.store.home import Home


def remove_city(home: Home, city: str) -> None:
    """Also if its record is damaged. That goes first, so that a running service stops taking the city's check-ins."""
    home.record(city).delete_all()
    with suppress(FileNotFoundError):
        home.folder(city).rename(home.path / f".deleted-{uuid.uuid4().hex}")
    home.store.remove_city(city)
    for file in (home.path / "reports" / f"{city}.html", *home.path.glob(f"running/{city}.*.lock")):
        file.unlink(missing_ok=True)
    for folder in home.path.glob(".deleted-*"):
        shutil.rmtree(folder, ignore_errors=True)
