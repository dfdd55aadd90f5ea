"""datasets.yaml, which declares cities in git. It is the whole truth for them, and `POI_HOME` only follows it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import available_timezones

import pandas as pd
import yaml
from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import checked_url, is_url, read_once
from poi_dagster.data.recommender import MAX_K
from poi_dagster.errors import DamagedRecord, PoiError
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Choices, Settings, checked_name, merged, resolve
from poi_dagster.settings.source import Bounds, Source
from poi_dagster.store.copies import UPSTREAM_COPY, copy_city_rows
from poi_dagster.store.home import Home
from poi_dagster.store.registration import checked_choices, with_paths_from

DATASETS_VARIABLE = "POI_DATASETS"
WEEKLY = "0 3 * * 0"


def _with_five_fields(cron: str) -> str:
    if len(cron.split()) != 5 and not cron.startswith("@"):
        raise ValueError(f"'{cron}' is not a cron schedule; write one such as '0 3 * * *'")
    return cron


Cron = Annotated[str, AfterValidator(_with_five_fields)]


class Schedule(Section):
    cron: Cron = WEEKLY
    timezone: str = "UTC"
    max_concurrent_runs: PositiveInt = 2
    """How many of the data set's cities are built at once."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in available_timezones():
            raise ValueError(f"'{zone}' is not a time zone; use a name such as Europe/Paris")
        return zone


class Recommendations(Section):
    """For the asset `recommendations`."""

    cron: Cron = "0 5 * * *"
    k: int = Field(default=10, ge=1, le=MAX_K)
    active_days: PositiveFloat | None = 90
    """A user is active who has checked in this close to the city's latest check-in. None takes every user."""
    method: str | None = None
    """By default, the city's default."""
    table: str | None = None
    """A database URL that ends in ?table=NAME."""

    @field_validator("table")
    @classmethod
    def _names_a_table(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not is_url(url) or not re.search(r"[?&]table=", url):
            raise ValueError("write it like postgresql://user@host/database?table=next_places")
        try:
            checked_url(url, Path())
        except PoiError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return url


class Monitoring(Section):
    """For the asset `live_metrics` and its checks."""

    cron: Cron = "0 2 * * *"
    recent_days: PositiveInt = 7
    """Accuracy is judged on this many days, up to the latest check-in."""
    quiet_days: PositiveFloat = 2
    """The longest that a source may go with no new check-in."""
    release_days: PositiveFloat = 30
    """The oldest that the served models may be."""


class Declared(Section):
    """What a data set and each of its cities may say. A city's beats its data set's."""

    source: Choices = {}
    """The `source` of the settings, or `asset`: the key of a Dagster asset that gives the check-ins as a DataFrame."""
    methods: tuple[str, ...] | None = Field(default=None, min_length=1)
    """By default, all."""
    settings: Choices = {}
    """As in a config file."""


class DeclaredCity(Declared):
    bounds: Bounds | None = None
    """South, west, north and east: the rows whose place is within them are this city's."""

    @field_validator("bounds")
    @classmethod
    def _south_comes_first(cls, bounds: Bounds | None) -> Bounds | None:
        if bounds and bounds[0] >= bounds[2]:
            raise ValueError("write them as [south, west, north, east]")
        return bounds


class Dataset(Declared):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    file: str
    city_column: str | None = None
    """Each value of this column is a city."""
    schedule: Schedule | None = None
    """With one, the schedule `retrain_NAME` starts switched on. Without, it is weekly and off."""
    recommendations: Recommendations | None = None
    """With it, the schedule `recommend_NAME` starts switched on."""
    monitoring: Monitoring | None = None
    """With it, the schedule `monitor_NAME` starts switched on."""
    cities: dict[str, DeclaredCity] = {}
    """By name. With neither these nor `city_column`, the data set is one city of its own name."""

    @field_validator("cities", mode="before")
    @classmethod
    def _may_be_bare(cls, cities: Any) -> Any:
        return (
            {str(name): city or {} for name, city in cities.items()} if isinstance(cities, dict) else cities
        )

    @field_validator("recommendations", "monitoring", mode="before")
    @classmethod
    def _may_be_empty(cls, section: Any) -> Any:
        return {} if section is None else section

    @model_validator(mode="after")
    def _splits_one_way(self) -> "Dataset":
        if self.city_column and any(city.bounds for city in self.cities.values()):
            raise ValueError("give either city_column or each city's bounds, and not both")
        if self.upstream and self.source.get("checkins"):
            raise ValueError("its source is either `asset` or `checkins`, and not both")
        return self

    @property
    def upstream(self) -> str | None:
        """The key of the asset that it reads, with slashes."""
        return self.source.get("asset")

    @property
    def table(self) -> str | None:
        """Where its recommendations are written. A SQLite file is relative to datasets.yaml."""
        url = self.recommendations.table if self.recommendations else None
        return checked_url(url, Path(self.file).parent) if url else None

    def choices(self, home: Home, city: str) -> Choices:
        own = self.cities.get(city, DeclaredCity())
        source = {name: value for name, value in merged(self.source, own.source).items() if name != "asset"}
        has_own_file = "checkins" in own.source
        if own.bounds or (self.city_column and not has_own_file):
            source["rows"] = (
                {"bounds": own.bounds} if own.bounds else {"column": self.city_column, "name": city}
            )
        choices = with_paths_from(
            Path(self.file).parent, merged(merged(self.settings, own.settings), {"source": source})
        )
        if self.upstream and not has_own_file:
            choices["source"]["checkins"] = str(home.folder(city) / UPSTREAM_COPY)
        choices["dataset"] = {"name": self.name, "file": self.file, "methods": own.methods or self.methods}
        try:
            return checked_choices(home, checked_name(city), {}, choices)
        except PoiError as error:
            where = ", ".join(dict.fromkeys([self.file, self.name, city]))
            raise PoiError(f"{where}: {error}") from None

    def known_cities(self, home: Home) -> list[str]:
        """Those that it names, and those that have been found in its table. It reads no table."""
        found = [
            city for city in home.registered() if self.city_column and dataset_of(home, city) == self.name
        ]
        return list(dict.fromkeys([*self.cities, *found])) or ([] if self.city_column else [self.name])


def read_datasets(file: str | Path | None = None) -> dict[str, Dataset]:
    """By name. By default those of the file that POI_DATASETS names, if it names one."""
    if not (file := file or os.environ.get(DATASETS_VARIABLE)):
        return {}
    path = Path(file).expanduser().absolute()
    try:
        declared = TypeAdapter(dict[str, dict]).validate_python(yaml.safe_load(path.read_bytes()) or {})
        named = {name: entry | {"name": name, "file": str(path)} for name, entry in declared.items()}
        datasets = TypeAdapter(dict[str, Dataset]).validate_python(named)
    except (OSError, yaml.YAMLError) as error:
        raise PoiError(f"{path} cannot be read ({' '.join(str(error).split())}); fix the file.") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = (
            "no such key"
            if first["type"] == "extra_forbidden"
            else first["msg"].removeprefix("Value error, ")
        )
        raise PoiError(
            f"{path}, {'.'.join(map(str, first['loc']))}: {cause}; see docs/datasets.md."
        ) from None
    cities = [
        city for one in datasets.values() for city in one.cities or ([] if one.city_column else [one.name])
    ]
    if twice := [city for city in cities if cities.count(checked_name(city)) > 1]:
        raise PoiError(f"{path} declares the city {twice[0]} twice; rename one.")
    return datasets


def read_again(datasets: Iterable[Dataset]) -> list[Dataset]:
    """All that their files now declare. A file may have changed since the definitions were loaded."""
    files = dict.fromkeys(dataset.file for dataset in datasets)
    return [dataset for file in files for dataset in read_datasets(file).values()]


def dataset_of(home: Home, city: str) -> str | None:
    """A city whose record is damaged is taken to be in none, so that it stops no other."""
    try:
        return (home.choices(city).get("dataset") or {}).get("name")
    except DamagedRecord as error:
        log.warning("%s", error)
        return None


def dataset_for(settings: Settings) -> Dataset | None:
    """What the file of a city's data set now says."""
    return read_datasets(member.file).get(member.name) if (member := settings.dataset) else None


def declared_choices(home: Home, city: str, datasets: Iterable[Dataset] = ()) -> Choices | None:
    """What one of these data sets, or the file that the city came from, now says of it. None if nothing does."""
    member = (home.choices(city).get("dataset") or {}) if city in home.registered() else {}
    remembered = read_datasets(member["file"]).values() if member and Path(member["file"]).exists() else ()
    for dataset in (*datasets, *remembered):
        if city in dataset.cities or (dataset.name == member.get("name") and dataset.city_column):
            return dataset.choices(home, city)
        if city == dataset.name and not dataset.cities and not dataset.city_column:
            return dataset.choices(home, city)
    return None


def follow(home: Home, city: str, datasets: Iterable[Dataset] = ()) -> Choices:
    """The city's choices. A declared city is first brought up to date with its file."""
    if choices := declared_choices(home, city, datasets):
        return _saved(home, city, choices)
    # One that is no longer declared keeps the settings that it had.
    choices = home.choices(city)
    is_left = "dataset" in choices and Path(choices["dataset"]["file"]).exists()
    return _saved(home, city, {n: v for n, v in choices.items() if n != "dataset"}) if is_left else choices


@read_once()
def take_in(home: Home, dataset: Dataset, upstream: pd.DataFrame | None = None) -> list[str]:
    """Registers each city of the data set, new values of its column included, and returns them.

    `upstream` is the value of its asset, of which each city then gets a copy of its own rows.
    """
    cities = dataset.known_cities(home)
    for city in _cities_in_table(home, dataset, upstream):
        if city not in cities and city in home.registered():
            log.warning(
                "%s has rows of %s, which is already another city; list it under `cities` to replace that.",
                dataset.name,
                city,
            )
        elif city not in cities:
            cities.append(city)
    for city in cities:
        try:
            choices = _saved(home, city, dataset.choices(home, city))
            if upstream is not None and choices["source"]["checkins"].endswith(UPSTREAM_COPY):
                copy_city_rows(home, city, upstream, resolve(choices).source)
        except PoiError as error:  # The city's own run fails on it too, and stops no other.
            log.warning("%s: %s", city, error)
    return cities


def _saved(home: Home, city: str, choices: Choices) -> Choices:
    if city not in home.registered() or choices != home.choices(city):
        home.save_choices(city, choices)
    return choices


def _cities_in_table(home: Home, dataset: Dataset, upstream: pd.DataFrame | None) -> list[str]:
    from poi_dagster.data.readers.cities import city_keys, whole_table
    from poi_dagster.data.readers.city_sources import table_keys
    from poi_dagster.data.readers.options import Options

    if not dataset.city_column or (dataset.upstream and upstream is None):
        return []
    source: Source = resolve(dataset.model_copy(update={"cities": {}}).choices(home, dataset.name)).source
    if upstream is None:
        names = table_keys(source, home.path)["city"]
    else:
        names = city_keys(whole_table(upstream, Options(source, "checkins"), dataset.city_column), None)[
            "city"
        ]
    if blank := int((names == "").sum()):
        log.warning(
            "%s: %s rows have no %s, and are in no city.", dataset.name, f"{blank:,}", dataset.city_column
        )
    return sorted(set(names) - {""})
