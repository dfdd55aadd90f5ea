"""Which of the ranker's features a prompt gives of each candidate, in which words, and how candidates are chosen."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from poi_dagster.features.recipes import RoughScore

EVIDENCE_FILE = "tokenizer_features.json"
"""It is kept, and copied, with a backbone's tokenizer."""
BINS_ON_DISK = "ladders"
"""What a backbone of `POI_HOME` format 3 calls the field `bins`."""


class Bins(TypedDict):
    """Words for a value, from low to high. No two facts share a word, since a line's words are summed."""

    cuts: list[float]
    words: list[str]


@dataclass(frozen=True)
class EvidenceChoice:
    """A backbone stores this, so that it and its adapters are always asked as they were trained."""

    groups: dict[str, list[str]]
    """Feature names: for each of AWARE's priors, for `other` evidence, and for each of CoMaPOI's horizons."""
    rough_score: "RoughScore"
    """What picks new candidates."""
    groups_in_words: dict[str, list[str]] = field(default_factory=dict)
    """The same groups for a `lines` prompt."""
    without_time: dict[str, str] = field(default_factory=dict)
    """What takes the place of a fact that says nothing when the target's time is unknown."""
    bins: dict[str, Bins] = field(default_factory=dict)
    """For each fact that a line may give."""

    @classmethod
    def load(cls, backbone: Path) -> "EvidenceChoice":
        """A backbone of release 0.1.0 lacks the file. It was trained with `FOR_NEW_MODELS` as that stands."""
        stored = json.loads((backbone / EVIDENCE_FILE).read_bytes())
        return cls(**{"bins" if name == BINS_ON_DISK else name: value for name, value in stored.items()})

    def save(self, backbone: Path) -> None:
        (backbone / EVIDENCE_FILE).write_text(json.dumps(asdict(self)), "utf-8")

    def features(self, *groups: str) -> tuple[str, ...]:
        return tuple(name for group in groups for name in self.groups[group])

    def facts_in_words(self, groups: Sequence[str], time_given: bool) -> list[str]:
        instead = {} if time_given else self.without_time
        return [instead.get(name, name) for group in groups for name in self.groups_in_words[group]]


def _bins(words: str, *cuts: float) -> Bins:
    """With no `cuts`, for the square root of a share."""
    return {"cuts": list(cuts or (0.1, 0.22, 0.36, 0.52, 0.7)), "words": words.split()}


FOR_NEW_MODELS = EvidenceChoice(
    groups={
        "frequency": ["visits_sum", "visits_share", "recent_50_share", "recent_12_share", "ends_day_share"],
        "transition": [
            *("after_sum", "after_share", "after_recent_share", "after_gap_share", "soon_after_share"),
            *("same_lag_share", "same_context_share", "trips_alike"),
        ],
        "periodic": [
            *("hour_day_type_share", "hour_close_share", "hour_recent_share", "weekday_hour_share"),
            "crowd_hour_fit",
        ],
        "other": [
            *("since_visit", "places_since", "today_sum", "km_last", "speed", "gap_now", "crowd_month"),
            "history",
        ],
        "long_term": [
            *("visits_sum", "recent_200_share", "hour_day_type_share", "weekday_hour_share"),
            *("category_visits", "km_favourite", "km_own", "peers", "crowd_visitors"),
        ],
        "short_term": [
            *("recent_12_share", "recent_50_share", "after_share", "after_recent_share", "soon_after_share"),
            *("same_context_share", "hour_recent_share", "since_visit", "places_since", "today_sum"),
            *("km_last", "trips_alike", "crowd_month"),
        ],
    },
    rough_score="trips",
    groups_in_words={
        "frequency": ["visits_sum", "day_7_share", "recent_50_share"],
        "transition": ["same_lag_share", "after_gap_share", "same_context_share"],
        "periodic": [
            *("minute_share", "hour_day_type_share", "opens_day_share", "same_interval_share"),
            *("spans_now_share", "crowd_hour_fit"),
        ],
        "other": ["since_visit", "today_sum", "speed", "crowd_month"],
        "long_term": [
            *("visits_sum", "recent_50_share", "minute_share", "hour_day_type_share", "opens_day_share"),
            *("same_interval_share", "spans_now_share", "crowd_hour_fit"),
        ],
        "short_term": [
            *("day_7_share", "same_lag_share", "after_gap_share", "same_context_share", "since_visit"),
            *("today_sum", "speed", "crowd_month"),
        ],
    },
    without_time={"speed": "km_last"},
    bins={
        "visits_sum": _bins("never once twice sometimes often constantly", 0.5, 2, 2.7, 3.4, 4.3),
        "day_7_share": _bins("dormant fading steady active busy dominant"),
        "recent_50_share": _bins("negligible minor modest notable major main"),
        "same_lag_share": _bins("premature early late timely prompt due"),
        "after_gap_share": _bins("unrelated unlikely possible plausible likely certain"),
        "same_context_share": _bins("foreign different similar alike matching identical"),
        "minute_share": _bins("off loose rough close tight exact"),
        "hour_day_type_share": _bins("odd unusual occasional common typical routine"),
        "opens_day_share": _bins("last later middle earlier opening first"),
        "same_interval_share": _bins("random erratic uneven periodic regular constant"),
        "spans_now_share": _bins("past distant eventual pending upcoming imminent"),
        "crowd_hour_fit": _bins("deserted empty quiet open lively packed", -3, -2.2, -1.7, -1.3, -0.9),
        "since_visit": _bins("minutes hours yesterday days weeks months new", 4.1, 6.2, 7.7, 9.2, 10.7, 14),
        "today_sum": _bins("fresh visited repeated", 0.5, 2),
        "speed": _bins("here step walk ride drive rush", 0.02, 0.2, 0.8, 1.8, 3),
        "km_last": _bins("same adjacent near local across far remote", -3.3, -1.6, -0.6, 0.4, 1.3, 2.2),
        "crowd_month": _bins("obscure niche known popular famous", 0.5, 1.5, 2.5, 3.5),
        "in_long_term": _bins("strange habitual", 0.5),
        "in_short_term": _bins("aside ahead", 0.5),
    },
)
