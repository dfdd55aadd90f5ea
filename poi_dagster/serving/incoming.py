"""Check-ins that a caller gives as values, checked and completed from the catalog."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from poi_dagster.checkins.checkin import Checkin, instant_and_clock
from poi_dagster.checkins.present import Present
from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.errors import BadField

MAX_TEXT = 256
FIRST_YEAR, LAST_YEAR = 1971, 2199
_STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?"


def _as_id(value: Any) -> Any:
    """As a file's reader would have it: 7 and ' 7' are the id '7'."""
    return str(value).strip() if type(value) in (str, int) else value


def _as_time(value: Any) -> datetime:
    if value == "now":
        return datetime.now(UTC)
    if isinstance(value, str) and re.fullmatch(_STAMP, value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise ValueError("write now, '2024-05-17 18:30' or 2024-05-17T18:30:00+02:00")
    if not FIRST_YEAR <= value.year <= LAST_YEAR:
        raise ValueError(f"the year must be from {FIRST_YEAR} to {LAST_YEAR}")
    return value


Text = Annotated[str, Field(max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
Id = Annotated[Text, Field(min_length=1), BeforeValidator(_as_id, json_schema_input_type=Text | int)]
Time = Annotated[
    datetime,
    BeforeValidator(_as_time),
    WithJsonSchema(
        {"type": "string", "pattern": f"^(?:now|{_STAMP})$", "examples": ["2024-05-17T18:30:00Z"]}
    ),
]
Latitude = Annotated[float, Field(ge=-90, le=90, strict=True)]
Longitude = Annotated[float, Field(ge=-180, le=180, strict=True)]


class Visit(BaseModel):
    """One check-in of a history. A known place keeps the position, category, name and address that it has."""

    model_config = ConfigDict(extra="forbid")

    user_id: Id | None = None
    poi_id: Id
    time: Time = Field(description="With no zone, it is local time at the place.")
    local_time: Time | None = Field(
        default=None, description="The user's wall clock. By default, that at the place."
    )
    latitude: Latitude | None = Field(default=None, description="Needed for a place that the city lacks.")
    longitude: Longitude | None = None
    category: Text | None = None
    name: Text | None = None
    address: Text | None = None


class NewCheckin(Visit):
    """A check-in to keep. A known place keeps the position, category, name and address that it has."""

    user_id: Id


_NEW_CHECKINS = TypeAdapter(list[NewCheckin])


def parsed(checkins: pd.DataFrame | Iterable[Mapping[str, Any]]) -> list[NewCheckin]:
    if isinstance(checkins, pd.DataFrame):
        checkins = checkins.astype(object).where(checkins.notna(), None).to_dict("records")  # type: ignore[call-overload]
    try:
        return _NEW_CHECKINS.validate_python(checkins)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{part!r}]" for part in first["loc"])
        raise BadField(f"checkins{where}: {first['msg']}; nothing was stored.", *first["loc"]) from None


def completed(visits: Sequence[Visit], present: Present, *path: str, are_past: bool = False) -> list[Checkin]:
    """With their places' details and their clocks. `path` leads to the list, for an error.

    With `are_past`, one from the future is refused: it would stay its user's latest until that time came.
    """
    catalog, latest, checkins = present.catalog, datetime.now(UTC).timestamp() + DAY, []
    described = {v.poi_id: v for v in reversed(visits) if _has_position(v)}
    for index, visit in enumerate(visits):
        place, first = catalog.place_of(visit.poi_id), described.get(visit.poi_id)
        if place >= 0 and not (first and _is_vague(present, place)):
            category, name, address = (
                catalog.categories[place],
                catalog.names[place],
                catalog.addresses[place],
            )
            latitude, longitude = float(catalog.latitudes[place]), float(catalog.longitudes[place])
        elif first:
            category, name, address = first.category or "", first.name or "", first.address or ""
            latitude, longitude = first.latitude or 0.0, first.longitude or 0.0
        else:
            raise BadField(
                f"The city has no place '{visit.poi_id}'; check the id, or give its latitude and longitude "
                "(other than 0, 0).",
                *path,
                index,
                "poi_id",
            )
        time, local = instant_and_clock(visit.time, latitude, longitude)
        if are_past and time > latest:
            raise BadField("The time is more than a day ahead; check the clock.", *path, index, "time")
        if visit.local_time:
            local = int(visit.local_time.replace(tzinfo=UTC).timestamp())
            if abs(local - time) > 14 * HOUR:
                raise BadField("No zone is that far from the time given.", *path, index, "local_time")
        user_id = visit.user_id or ""
        checkins.append(
            Checkin(user_id, visit.poi_id, time, local, category, latitude, longitude, name, address)
        )
    return checkins


def _has_position(visit: Visit) -> bool:
    """As in a file, 0, 0 stands for none."""
    return None not in (visit.latitude, visit.longitude) and bool(visit.latitude or visit.longitude)


def _is_vague(present: Present, place: int) -> bool:
    """Whether only forgotten users have been there, so that the catalog has lost its details."""
    catalog, crowd = present.catalog, present.crowd
    return not catalog.listed[place] and not crowd.visit_counts(catalog.places[[place]], crowd.end)[0]
