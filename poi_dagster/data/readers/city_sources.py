"""All that a city's settings name, read. The assets call these and nothing else of the readers."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import pandas as pd

from poi_dagster.data.readers.checkins import own_positions, read_checkins, read_history
from poi_dagster.data.readers.cities import city_keys, city_places, is_in_city, whole_table
from poi_dagster.data.readers.downloads import benchmark_file
from poi_dagster.data.readers.events import read_events
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.places import read_places
from poi_dagster.data.readers.published_splits import published_split
from poi_dagster.data.readers.sources import content_digest, folder_parts, located
from poi_dagster.data.readers.zones import zones_at
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import CityRows, Reading, Source


class CityData(NamedTuple):
    checkins: pd.DataFrame
    places: pd.DataFrame | None
    notes: list[str]


def read_city(source: Source, home: Path) -> CityData:
    """A city that is not synthetic. A built-in data set is downloaded, and a city of places alone has no rows."""
    places, notes = read_city_places(source, home)
    if source.checkins:
        read = read_checkins(located(source.checkins, home), source, places)
    elif source.built_in:
        download = benchmark_file if source.built_in == source.data_set else published_split
        read = read_checkins(download(source.built_in, home / "downloads"), source, places)
    else:
        read = read_history(pd.DataFrame(), Reading(), places)
    if read.table.empty and (places is None or places["latitude"].isna().all()):
        raise PoiError(
            "There are no check-ins, and no place has a position; give --checkins, or positions in --places."
        )
    if source.rows and places is not None:
        places = city_places(places, source.rows, read.table)
    return CityData(read.table, places, read.notes + notes)


def read_city_places(source: Source, home: Path) -> tuple[pd.DataFrame | None, list[str]]:
    """From `places`, or else from a folder of check-ins that brings its own."""

    def nearby() -> pd.DataFrame | None:
        return own_positions(located(source.checkins, home), source) if source.checkins else None

    if source.places:
        return read_places(located(source.places, home), source, nearby)
    if source.checkins and "places" in folder_parts(folder := located(source.checkins, home)).values():
        return read_places(folder, source, nearby)
    unused = "--places-column has no effect, since there is no --places"
    return None, [unused] if source.places_columns else []


def read_city_events(source: Source, home: Path, checkins: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    places = checkins if len(checkins) else cast(pd.DataFrame, read_city_places(source, home)[0])
    zone = zones_at(places.dropna(subset="latitude").head(10_000)).mode()[0]
    local = checkins["local_time"] if len(checkins) else pd.Series([pd.Timestamp.now().normalize()])
    return read_events(located(str(source.events), home), source, zone, local.min(), local.max())


def city_digest(source: Source, home: Path) -> str:
    """Of one city's rows in a table of several. It does not change with the other cities' rows."""
    keys = table_keys(source, home)
    return hashlib.sha256(
        keys.loc[is_in_city(keys, cast(CityRows, source.rows)), "hash"].to_numpy()
    ).hexdigest()


def table_keys(source: Source, home: Path) -> pd.DataFrame:
    """What tells the cities of a table apart, for each row. The table is read once for all of them."""
    files = [located(file, home) for file in (source.checkins, source.places) if file]
    whole = source.model_copy(update={"rows": CityRows(column=source.rows.column if source.rows else None)})
    return _table_keys(whole.model_dump_json(), home, *map(content_digest, files))


@lru_cache(1)
def _table_keys(settings: str, home: Path, *_unchanged_while: str) -> pd.DataFrame:
    source = Source.model_validate_json(settings)
    column = source.rows.column if source.rows else None
    table = whole_table(located(str(source.checkins), home), Options(source, "checkins"), column)
    keys = city_keys(table, None if column else read_city_places(source, home)[0])
    return keys.assign(hash=pd.util.hash_pandas_object(table.cells, index=False))
