"""Where a city's data comes from, and how to read it."""

from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from poi_dagster.settings.base import Section

Position = Literal["latitude", "longitude", "geometry", "lat_lon", "lon_lat"]
Place = Literal["poi_id", "category", "name", "address", Position]
ColumnName = Literal["user_id", "time", "date", "utc_offset", "trajectory_id", "event", Place]
PlaceColumnName = Literal["closed", "open", "status", "private", "opening_hours", Place]
EventTime = Literal["start", "date", "time", "end", "end_date", "end_time", "all_day", "published"]
EventColumnName = Literal["title", "category", "venue", "status", "cancelled", "source", EventTime, Position]
MassiveSteps = Literal[
    "steps-bandung",
    "steps-beijing",
    "steps-istanbul",
    "steps-jakarta",
    "steps-kuwait-city",
    "steps-melbourne",
    "steps-moscow",
    "steps-new-york",
    "steps-palembang",
    "steps-petaling-jaya",
    "steps-sao-paulo",
    "steps-shanghai",
    "steps-sydney",
    "steps-tangerang",
    "steps-tokyo",
]
BuiltIn = Literal["demo", "nyc", "tky", "ca", "nyc-published", "tky-published", "ca-published", MassiveSteps]
FILES = ("checkins", "places", "events")
COLUMN_SETTINGS = ("columns", "places_columns", "events_columns")


Bounds = tuple[
    Annotated[float, Field(ge=-90, le=90)],
    Annotated[float, Field(ge=-180, le=180)],
    Annotated[float, Field(ge=-90, le=90)],
    Annotated[float, Field(ge=-180, le=180)],
]
"""South, west, north and east. A west that is greater than its east crosses the date line."""


def data_set_of(built_in: str) -> str:
    """`nyc` for `nyc-published`, and `steps` for each city of Massive-STEPS."""
    return built_in.partition("-")[0]


class CityRows(Section):
    """Which rows of a table of several cities are one city's."""

    column: str | None = None
    name: str | None = None
    """The city's name, which its values in `column` come to."""
    bounds: Bounds | None = None


class Reading(Section):
    """How to read a source that does not explain itself."""

    columns: dict[ColumnName, str] = {}
    """A header, a 1-based position or `none`, for each column of the check-ins that is not recognised."""
    places_columns: dict[PlaceColumnName, str] = {}
    """The same, for the places."""
    events_columns: dict[EventColumnName, str] = {}
    """The same, for the events."""
    encoding: str | None = None
    """Of the text files that are not in Unicode."""
    time_format: str | None = None
    """In strptime codes, such as `%d/%m/%Y %H:%M`."""
    events_time_format: str | None = None
    """Where it differs from `time_format`."""
    timezone: str | None = None
    """The zone of time stamps that carry none. `local` means local clocks, whatever zone they carry."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str | None) -> str | None:
        if zone not in (None, "local") and zone not in available_timezones():
            raise ValueError(f"'{zone}' is not a time zone; use a name such as Europe/Paris, UTC or local")
        return zone

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding; use a name such as cp1250 or gbk") from None
        return encoding


class Source(Reading):
    # A source counts by its content, wherever it is.
    no_effect = frozenset(FILES)

    built_in: BuiltIn | None = None
    """The data set that this city is: it supplies the check-ins when no file does, and published figures."""
    checkins: str | None = None
    """A file, a folder or a database URL, as are `places` and `events`."""
    places: str | None = None
    events: str | None = None
    rows: CityRows | None = Field(default=None, exclude_if=lambda value: value is None)
    """Only `datasets.yaml` sets this."""

    @property
    def data_set(self) -> str | None:
        return self.built_in and data_set_of(self.built_in)

    @property
    def synthetic(self) -> bool:
        return self.built_in == "demo" and self.checkins is None
