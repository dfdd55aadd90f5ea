"""Where a city's data comes from, and how to read it."""

from typing import Literal
from zoneinfo import available_timezones

from pydantic import field_validator

from poi_dagster.settings.base import Section

ColumnName = Literal[
    "user_id", "poi_id", "time", "date", "utc_offset", "latitude", "longitude", "category", "name", "address"
]
BuiltIn = Literal["demo", "nyc", "tky", "ca"]


class Reading(Section):
    """How to read a file that does not explain itself."""

    columns: dict[ColumnName, str] = {}
    """A header, or a 1-based position, for each column that is not recognised."""
    time_format: str | None = None
    timezone: str | None = None
    """The zone of time stamps that carry none."""

    @property
    def named(self) -> dict[str, str]:
        return {str(name): source for name, source in self.columns.items()}

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in available_timezones():
            raise ValueError(f"'{zone}' is not a time zone; use a name such as Europe/Paris or UTC")
        return zone


class Source(Reading):
    built_in: BuiltIn | None = None
    """The data set that this city is: it supplies the check-ins when no file does, and published figures."""
    checkins: str | None = None
    places: str | None = None
    events: str | None = None

    @property
    def synthetic(self) -> bool:
        return self.built_in == "demo" and self.checkins is None
