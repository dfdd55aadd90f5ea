"""Check-ins, feedback, places and events that a caller gives as values."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Annotated, Any, TypeVar

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from poi_dagster.data.feedback import FeedbackKind
from poi_dagster.data.opening_hours import SYNTAX, cleaned
from poi_dagster.data.readers.cells import cell_text
from poi_dagster.data.readers.checks import as_id, id_fault
from poi_dagster.errors import BadField

T = TypeVar("T")
Rows = pd.DataFrame | Iterable[Mapping[str, Any]]
MAX_TEXT = 256
FIRST_YEAR, LAST_YEAR = 1971, 2199
_DAY = r"\d{4}-\d\d-\d\d"
_STAMP = _DAY + r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?"


def _as_text(value: Any) -> Any:
    """7, 7.0 and ' 7' are all '7'. `completing` settles '7.0', since a city may know it apart from '7'."""
    is_number = type(value) is int or (type(value) is float and value.is_integer())
    return cell_text(value) if is_number else value.strip() if type(value) is str else value


def _usable(text: str) -> str:
    if fault := id_fault(as_id(text)):
        raise ValueError(f"the id {fault}")
    return text


def _printable(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("give the request_id as the answer had it")
    return text


def _as_hours(text: str) -> str:
    if (hours := cleaned(text)) is None:
        raise ValueError(f"write the hours in {SYNTAX}")
    return hours


def as_time(value: Any) -> datetime:
    if value == "now":
        return datetime.now(UTC)
    if isinstance(value, str) and re.fullmatch(_STAMP, value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise ValueError("write now, '2024-05-17 18:30' or 2024-05-17T18:30:00+02:00")
    if not FIRST_YEAR <= value.year <= LAST_YEAR:
        raise ValueError(f"the year must be from {FIRST_YEAR} to {LAST_YEAR}")
    return value


def _as_day_or_time(value: Any) -> date:
    if isinstance(value, str) and re.fullmatch(_DAY, value):
        value = date.fromisoformat(value)
    return as_time(datetime(*value.timetuple()[:3])).date() if type(value) is date else as_time(value)


Text = Annotated[str, Field(max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
Id = Annotated[Text, Field(min_length=1), BeforeValidator(_as_text, json_schema_input_type=Text | int)]
NewId = Annotated[Id, AfterValidator(_usable)]
"""One that may be stored."""
Time = Annotated[
    datetime,
    BeforeValidator(as_time),
    WithJsonSchema(
        {"type": "string", "pattern": f"^(?:now|{_STAMP})$", "examples": ["2024-05-17T18:30:00Z"]}
    ),
]
DayOrTime = Annotated[
    date,
    PlainValidator(_as_day_or_time),
    WithJsonSchema(
        {"type": "string", "pattern": f"^(?:now|{_DAY}|{_STAMP})$", "examples": ["2024-05-17 19:30"]}
    ),
]
RequestId = Annotated[Id, AfterValidator(_printable)]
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

    user_id: NewId
    poi_id: NewId
    id: Id | None = Field(
        default=None, description="The client's own. It is stored once for that id and user."
    )


class NewFeedback(BaseModel):
    """What became of one place of an answer."""

    model_config = ConfigDict(extra="forbid")

    user_id: NewId
    poi_id: NewId
    kind: FeedbackKind = Field(description="`cleared` takes back `saved` or `dismissed`.")
    time: Annotated[Time | None, BeforeValidator(lambda value: None if value == "now" else value)] = Field(
        default=None, description="By default, now. With no zone, it is local time at the place."
    )
    request_id: RequestId | None = Field(default=None, description="That of the answer which had the place.")


class PlaceChanges(BaseModel):
    """The fields of `--places`. One that is left out stays as it is. A new place needs a position."""

    model_config = ConfigDict(extra="forbid")

    latitude: Latitude | None = None
    longitude: Longitude | None = None
    category: Text | None = None
    name: Text | None = None
    address: Text | None = None
    opening_hours: Annotated[Text, AfterValidator(_as_hours)] | None = Field(
        default=None, description=f"In {SYNTAX}. An empty text takes them away."
    )
    closed: StrictBool | None = Field(default=None, description="It is then never offered.")
    private: StrictBool | None = Field(default=None, description="It is then offered only to its visitors.")


class NewEvent(BaseModel):
    """The fields of `--events`. A time with no zone is on the city's wall clock, and a bare day is the whole of it."""

    model_config = ConfigDict(extra="forbid")

    title: Annotated[Text, Field(min_length=1), BeforeValidator(_as_text)]
    start: DayOrTime
    end: DayOrTime | None = Field(default=None, description="By default, after three hours, or with the day.")
    category: Text | None = None
    venue: Annotated[Text, BeforeValidator(_as_text, json_schema_input_type=Text | int)] | None = Field(
        default=None, description="A place's id or name, or the name of one that the city lacks."
    )
    latitude: Latitude | None = Field(
        default=None, description="With no position and no venue, it is city-wide."
    )
    longitude: Longitude | None = None
    published: DayOrTime | None = Field(default=None, description="By default, a week before the start.")
    source: Text | None = None


_NEW_CHECKINS = TypeAdapter(list[NewCheckin])
_NEW_FEEDBACK = TypeAdapter(list[NewFeedback])
_USERS = TypeAdapter(dict[str, NewId])
_PLACE = TypeAdapter(tuple[NewId, PlaceChanges])
_EVENT = TypeAdapter(tuple[NewId, NewEvent])


def parsed(checkins: Rows) -> list[NewCheckin]:
    return _valid(_NEW_CHECKINS, _records(checkins), "checkins")


def parsed_feedback(feedback: Rows) -> list[NewFeedback]:
    return _valid(_NEW_FEEDBACK, _records(feedback), "feedback")


def parsed_users(**user_ids: Any) -> dict[str, str]:
    return _valid(_USERS, user_ids, "users")


def parsed_place(poi_id: str, fields: Mapping[str, Any]) -> tuple[str, PlaceChanges]:
    return _valid(_PLACE, (poi_id, fields), "place")


def parsed_event(event_id: str, fields: Mapping[str, Any]) -> tuple[str, NewEvent]:
    return _valid(_EVENT, (event_id, fields), "event")


def _records(rows: Rows) -> Iterable[Mapping[str, Any]]:
    if isinstance(rows, pd.DataFrame):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")  # type: ignore[call-overload]
    return rows


def _valid(kind: TypeAdapter[T], value: Any, name: str) -> T:
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{part!r}]" for part in first["loc"])
        raise BadField(f"{name}{where}: {first['msg']}; nothing was stored.", *first["loc"]) from None
