"""From a DataFrame, a file or a database to a trained city, in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.cli.main import show_progress
from poi_dagster.cli.run import run_city
from poi_dagster.data.readers.sources import TableSource, content_digest
from poi_dagster.data.readers.tables import frame_grid
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.settings.schema import merged
from poi_dagster.settings.source import Reading
from poi_dagster.store.copies import write_copy
from poi_dagster.store.opening import open_home

_OPTIONS_ARE_KEYWORDS = (
    "(`train` takes each option as a keyword: --time-format F is time_format='F', and --column A=B is "
    "columns={'A': 'B'}.)"
)


def train(
    city: str,
    checkins: TableSource | None = None,
    *,
    places: TableSource | None = None,
    events: TableSource | None = None,
    methods: str | Sequence[str] | None = "ranker",
    **settings: Any,
) -> NextPlaces:
    """Does what `poi run` does, and returns the city's recommender.

    Args:
        city: Its name.
        checkins: A DataFrame, a file, a folder or a database URL. A DataFrame is copied into POI_HOME.
        places: The same, for what `--places` takes.
        events: The same, for what `--events` takes.
        methods: Which to build. None builds them all.
        settings: Laid out like a config file. Those for reading, such as `columns` and `timezone`, need no
            `source` around them.
    """
    home = open_home()
    source = {name: settings.pop(name) for name in Reading.model_fields if name in settings}
    copies, saved = home.folder(city) / "sources", list[Path]()
    show_progress()
    try:
        for name, given in {"checkins": checkins, "places": places, "events": events}.items():
            if isinstance(given, pd.DataFrame):
                home.create()
                # Named by its content, so that a table that cannot be read does not replace one that could.
                saved.append(copies / f"{name}-{content_digest(frame_grid(given, name).cells)[:8]}.parquet")
                write_copy(given, saved[-1])
                source[name] = str(saved[-1])
            elif given is not None:
                source[name] = str(given)
        run_city(city, merged(settings, {"source": source}), None, methods)
    except PoiError as error:
        message = str(error)
        for copy in saved:
            message = message.replace(str(copy), "the DataFrame").replace(copy.name, "the DataFrame")
        raise PoiError(message + f" {_OPTIONS_ARE_KEYWORDS}" * (" --" in message)) from None
    finally:
        # A city made with `--like` shares its model's sources, so every city's are looked at.
        for file in set(copies.glob("*.parquet")).difference(*map(home.source_files, home.registered())):
            file.unlink()
    return NextPlaces(city)
