"""What requests and responses hold, and their limits."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from poi_dagster.data.recommender import MAX_K
from poi_dagster.serving.incoming import Id, Latitude, Longitude, NewId, RequestId, Text, Time, Visit
from poi_dagster.serving.paging import Page

MAX_BODY_BYTES = 2**20
MAX_CHECKINS = 1000
MAX_IDS = 10_000
LISTED_PLACES, LISTED_USERS, LISTED_VISITS = 5000, 20, 20
Categories = Annotated[list[Text], Field(max_length=100)] | Text | None


class Ask(BaseModel):
    """Who it is for (`user_id`, `checkins` or both), the question, and the filters."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"user_id": "user-7", "k": 3}]})

    user_id: Id | None = None
    checkins: list[Visit] | None = Field(
        default=None, max_length=MAX_CHECKINS, description="They count for this answer, and are not stored."
    )
    k: int = Field(default=10, ge=1, le=MAX_K, strict=True, description="How many places.")
    offset: int = Field(
        default=0,
        ge=0,
        strict=True,
        description=f"How many places of the list to skip. With `k`, {MAX_K} at most.",
    )
    request_id: RequestId | None = Field(
        default=None,
        description="With `offset`: that of an earlier page, so that any worker goes on with its list.",
    )
    method: Text | None = Field(
        default=None, description="By default, the city's own, or in a trial the user's side."
    )
    at: Time | None = Field(default=None, description="When the next check-in comes, if you know.")
    after: Time | None = Field(
        default=None,
        description="Asks for the first check-in after this. Default: now if the city is `live`, else the latest.",
    )
    position: tuple[Latitude, Longitude] | None = Field(
        default=None, description="Where the user is now. The ranking and the reasons start from there."
    )
    likes: Categories = Field(default=None, description="Categories that the user likes.")
    new: StrictBool = Field(default=False, description="Only places that the user has not been to.")
    new_share: float | None = Field(
        default=None,
        ge=0,
        le=1,
        strict=True,
        description="At least this share of the list is new to the user.",
    )
    variety: float | None = Field(
        default=None,
        ge=0,
        le=1,
        strict=True,
        description="How far new places are varied between users. The default is 1, and 0 gives the likeliest.",
    )
    elsewhere: StrictBool = Field(default=False, description="Leaves out the place where the user is.")
    category: Categories = Field(default=None, description="Only these. `Bar` also finds `Wine Bar`.")
    exclude_category: Categories = None
    near: tuple[Latitude, Longitude] | None = Field(default=None, description="It goes with `within_km`.")
    within_km: float | None = Field(default=None, gt=0, le=40_000, strict=True)
    among: list[Id] | None = Field(default=None, max_length=MAX_IDS, description="Only these places.")
    exclude: Annotated[list[Id], Field(max_length=MAX_IDS)] | Id | None = None
    explain: StrictBool = Field(
        default=False, description="Adds `context`: what `aware` or `comapoi` worked from."
    )

    @property
    def page(self) -> Page:
        return Page(self.k, self.offset, self.request_id)


class Place(BaseModel):
    poi_id: str
    name: str
    category: str
    latitude: float
    longitude: float


class Recommendation(Place):
    user_id: str
    rank: int
    score: float
    probability: float = Field(description="The chance that the next check-in is there.")
    reason: str
    reason_facts: list[dict[str, Any]]
    method: str
    request_id: str = Field(description="The same in all rows of an answer. Send it back with feedback.")
    release: int
    earliest: datetime | None = None
    expected_time: datetime | None = Field(
        default=None, description="If the next check-in is at this place. Unless `at` is given."
    )
    latest: datetime | None = None
    synthetic: bool = False
    context: dict[str, Any] | None = None


class PastVisit(Place):
    time: datetime = Field(description="On the user's clock.")


class MarkedPlace(BaseModel):
    poi_id: str
    kind: Literal["saved", "dismissed"]
    time: datetime
    name: str | None = Field(description="The details are null if the place is gone, or is someone else's.")
    category: str | None
    latitude: float | None
    longitude: float | None


class Stored(BaseModel):
    stored: int
    duplicates: int = Field(
        description="The city already had them: for check-ins, one of that user, place and second, or user and `id`."
    )
    forgotten: int = Field(description="Their users are forgotten, so they were not kept.")
    notes: list[str] = Field(default=[], description="Only if any was kept that looks wrong.")


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    guest: NewId = Field(alias="from", description="The id that the user had until they signed in.")


class Merged(BaseModel):
    checkins: int = Field(description="How many the guest had. It is 0 for a retry, as is `feedback`.")
    feedback: int


class Deleted(BaseModel):
    deleted: int


class ListedPlace(Place):
    address: str
    opening_hours: str
    closed: bool
    private: bool


class Event(BaseModel):
    event_id: str
    title: str
    category: str
    venue: str
    latitude: float | None
    longitude: float | None
    start: str = Field(description="On the city's wall clock, with no zone, as are `end` and `published`.")
    end: str
    published: str | None
    source: str
    poi_id: str | None = Field(description="The place that it is now taken to be at, if any.")


class Category(BaseModel):
    category: str
    places: int


class Erasure(BaseModel):
    erased: bool = Field(
        description="Whether the user is out of every file yet. They are out of every answer."
    )
    note: str


class TrialSide(BaseModel):
    side: str = Field(description="A or B.")
    release: int
    method: str | None = Field(description="With none, that release's default.")
    share: float = Field(description="Of the users.")


class CityFacts(BaseModel):
    city: str
    release: int
    methods: list[str]
    trial: list[TrialSide] | None = Field(description="The sides of the trial that is running, if one is.")
    live: bool = Field(description="Whether a question with no time means now.")
    users: int
    checkins: int
    folded: int = Field(description="How many of the check-ins only continue a stay.")
    latest: str = Field(description="The local time of the latest check-in, with no zone.")
    places_version: str = Field(description="Within a release, it changes when the places may have.")
    synthetic: bool


class Site(BaseModel):
    cities: list[CityFacts]
    tiles: str | None = Field(description="Where the page gets map tiles, if anywhere.")


class Fault(BaseModel):
    loc: list[str | int] = Field(description="The way to the field at fault.")
    msg: str


class Problem(BaseModel):
    detail: list[Fault]
