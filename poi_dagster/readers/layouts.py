"""What is known of the field's public data sets. The readers have no branch for any one of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    name: str
    headers: str = ""
    """A table has this layout if it has all of these headers."""
    cells: tuple[str, ...] = ()
    """With no header, a table has it if its cells match these patterns."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """A position, or headers of which the first that is present counts. The rest go by their spelling."""
    clock: str | None = None
    """`UTC` or `local`, for time stamps that carry no zone."""
    closed: str | None = None
    """The pattern of a `closed` cell that means yes."""
    category: str | None = None
    """A pattern whose group is the label in a `category` cell."""


ANY, NUMBER = ".*", r"-?[\d.,]+"
FOURSQUARE_TIME = r"\w{3} \w{3} +\d\d? \d.*"


def _in_order(*names: str | None) -> dict[str, str]:
    return {name: str(position) for position, name in enumerate(names, 1) if name}


CHECKIN_LAYOUTS = (
    Layout(
        "Foursquare NYC and Tokyo",
        cells=(ANY, ANY, ANY, ANY, NUMBER, NUMBER, ANY, FOURSQUARE_TIME),
        columns=_in_order(
            "user_id", "poi_id", None, "category", "latitude", "longitude", "utc_offset", "time"
        ),
    ),
    Layout(
        "Foursquare global",
        cells=(ANY, ANY, FOURSQUARE_TIME, NUMBER),
        columns=_in_order("user_id", "poi_id", "time", "utc_offset"),
    ),
    Layout(
        "SNAP",
        cells=(ANY, r"\d{4}-\d\d-\d\dT.*Z", NUMBER, NUMBER, ANY),
        columns=_in_order("user_id", "time", "latitude", "longitude", "poi_id"),
    ),
    Layout(
        "Massive-STEPS",
        "trail_id user_id venue_id timestamp",
        columns={"trajectory_id": "trail_id"},
        clock="UTC",
    ),
    Layout(
        "LLM4POI",
        "UTCTimeOffset pseudo_session_trajectory_id",
        columns={"time": "UTCTimeOffset", "trajectory_id": "pseudo_session_trajectory_id"},
        clock="local",
    ),
    Layout("LibCity", "dyna_id entity_id location", columns={"user_id": "entity_id", "category": "none"}),
    Layout(
        "trackintel",
        "user_id started_at finished_at",
        columns={"time": "started_at", "geometry": "geom geometry center"},
    ),
)
PLACE_LAYOUTS = (
    Layout(
        "Foursquare global",
        cells=(ANY, NUMBER, NUMBER, ANY, "[A-Z]{2}"),
        columns=_in_order("poi_id", "latitude", "longitude", "category"),
    ),
    Layout("LibCity", "geo_id coordinates", columns={"poi_id": "geo_id"}),
    Layout("trackintel", "id user_id center", columns={"geometry": "center"}),
    Layout(
        "Yelp",
        "business_id categories",
        columns={"address": "address full_address", "closed": "is_open open"},
        closed="0|false",
        category="([^,]*)",
    ),
    Layout(
        "Foursquare OS Places",
        "fsq_place_id",
        columns={"poi_id": "fsq_place_id", "category": "fsq_category_labels", "closed": "date_closed"},
        closed=".+",
        category=r"(?:[^>]*? > )*?([^>]*?)(?:, [^>,]* > .*)?$",
    ),
    Layout(
        "Overture",
        "id names.primary",
        columns={
            "name": "names.primary",
            "category": "categories.primary taxonomy.primary basic_category",
            "address": "addresses",
            "closed": "operating_status",
        },
        closed=".*closed",
    ),
)
FOLDER_LAYOUTS = (
    # LLM4POI
    {
        "train": "train_sample.csv",
        "validation": "validate_sample_with_traj.csv",
        "test": "test_sample_with_traj.csv",
    },
    # LibCity
    {"checkins": "*.dyna", "places": "*.geo"},
    # RecBole
    {"checkins": "*.inter", "places": "*.item"},
)
"""Folders that hold more than check-ins. One has a layout if each pattern matches exactly one file."""
