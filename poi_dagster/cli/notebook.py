"""From a DataFrame, a file or a database to a trained city, in one call."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.cli.main import show_progress
from poi_dagster.cli.run import run_city
from poi_dagster.common.files import replacing
from poi_dagster.data.readers.cells import as_text
from poi_dagster.data.readers.sources import TableSource, content_digest
from poi_dagster.data.readers.tables import frame_grid
from poi_dagster.errors import PoiError
from poi_dagster.project import open_home
from poi_dagster.serving import NextPlaces
from poi_dagster.settings.schema import merged
from poi_dagster.settings.source import Reading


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
    copies = home.folder(city) / "sources"
    show_progress()
    try:
        for name, given in {"checkins": checkins, "places": places, "events": events}.items():
            if isinstance(given, pd.DataFrame):
                home.create()
                source[name] = str(_saved(given, name, copies))
            elif given is not None:
                source[name] = str(given)
        run_city(city, merged(settings, {"source": source}), None, methods)
    except PoiError as error:
        message = re.sub(rf"{re.escape(str(copies))}.\w+-\w+\.parquet", "the DataFrame", str(error))
        raise PoiError(_with_keywords(message)) from None
    finally:
        # A city made with `--like` shares its model's sources, so every city's are looked at.
        for file in set(copies.glob("*.parquet")).difference(*map(home.source_files, home.registered())):
            file.unlink()
    return NextPlaces(city)


def _with_keywords(message: str) -> str:
    """The message, with each option of `poi run` written as the keyword of `train`."""

    def keyword(option: re.Match[str]) -> str:
        name, values = option[1].replace("-", "_"), shlex.split(option[0])[1::2]
        if name.endswith("column"):
            return f"{name}s={dict(value.split('=', 1) for value in values)}"
        return f"{name}={values[0]!r}"

    value = r"(?:'[^']*'|[^\s',;)]*[^\s',;.)])"
    return re.sub(rf"--([a-z][a-z-]*) {value}(?: --\1 {value})*", keyword, message)


def _saved(frame: pd.DataFrame, name: str, folder: Path) -> Path:
    """Named by its content, so that a table that cannot be read does not replace one that could."""
    cells = frame_grid(frame, name).cells
    # Parquet needs one type in a column, and one column to a name.
    headers = [f"{h} ({p + 1})" if h in cells.columns[:p] else h for p, h in enumerate(cells)]
    cells = cells.set_axis(headers, axis=1)
    cells = pd.DataFrame({header: as_text(c) if c.dtype.kind == "O" else c for header, c in cells.items()})
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}-{content_digest(cells)[:8]}.parquet"
    with replacing(file) as draft:
        cells.to_parquet(draft, index=False)
    return file
