"""Opens POI_HOME."""

from pathlib import Path

from poi_dagster.errors import PoiError
from poi_dagster.methods.registry import all_methods
from poi_dagster.store.home import FORMAT, Home
from poi_dagster.store.migrations import prose
from poi_dagster.store.shared import SharedHome, is_shared

prose.register()


def open_home(path: str | Path | None = None) -> Home:
    """POI_HOME or this folder, brought up to the current format."""
    all_methods()  # They say what their stored settings mean.
    home = SharedHome(path) if is_shared() else Home(path)
    if home.format != FORMAT:
        if home.is_read_only:
            raise PoiError(
                f"{home.path} is read-only, and must first be brought up to date; run `poi cities` where it can "
                "be written."
            )
        from poi_dagster.store.migrations.homes import upgrade

        upgrade(home)
    return home
