"""Check-ins that are given as a DataFrame are copied into POI_HOME, where later runs and commands can read them."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from poi_dagster.common.files import replacing
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Source
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import Forgotten

UPSTREAM_COPY = "sources/checkins-upstream.parquet"
"""In a city's folder: its rows of the asset that its data set reads."""


def write_copy(frame: pd.DataFrame, file: Path) -> None:
    from poi_dagster.data.readers.tables import frame_grid

    cells = frame_grid(frame, "the DataFrame").cells
    # Parquet needs one type in a column, and one column to a name.
    headers = [f"{h} ({p + 1})" if h in cells.columns[:p] else h for p, h in enumerate(cells)]
    cells = cells.set_axis(headers, axis=1)
    cells = pd.DataFrame({header: _storable(c) for header, c in cells.items()})
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as draft:
        cells.to_parquet(draft, index=False)


def _storable(cells: pd.Series) -> pd.Series:
    """As text. Lists stay lists, since every item of a place's status counts."""
    from poi_dagster.data.readers.cells import LISTS, as_text, item_texts

    if cells.dtype.kind != "O":
        return cells
    has_lists = any(isinstance(cell, LISTS) for cell in cells)
    return cells.astype(object).map(item_texts) if has_lists else as_text(cells)


def copy_city_rows(home: Home, city: str, frame: pd.DataFrame, source: Source) -> None:
    """Of a table of all cities. What the city has erased is left out, so that it returns to no file."""
    from poi_dagster.data.readers.checkins import numbered_checkins, user_column
    from poi_dagster.data.readers.cities import city_table
    from poi_dagster.data.readers.city_sources import read_city_places
    from poi_dagster.data.readers.options import Options
    from poi_dagster.store.received.log import Received

    places = read_city_places(source, home.path)[0]
    own = city_table(frame, Options(source, "checkins", may_be_empty=True), source.rows, places)
    frame = frame.iloc[own.cells.index - 1]
    with home.in_use(city, "copy"):
        forgotten, corrections, erased = (
            Forgotten.read(home, city),
            Received(home, city).corrections(),
            set[object](),
        )
        if forgotten.hashes:
            erased |= {row for row, user_id in user_column(frame, source).items() if user_id in forgotten}
        if corrections.made:
            with suppress(PoiError):  # The city's run reads the copy, and names the fault.
                rows = numbered_checkins(frame, source, places).rename_axis("row").reset_index()
                erased |= {*rows["row"]} - {*corrections.applied(rows, places)[0]["row"]}
        write_copy(
            frame[[row not in erased for row in range(1, len(frame) + 1)]], home.folder(city) / UPSTREAM_COPY
        )
