"""Which of the ranker's features a compact prompt shows, and how its candidates are chosen."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from poi_dagster.features.recipes import RoughScore

EVIDENCE_FILE = "tokenizer_features.json"
"""It is kept, and copied, with a backbone's tokenizer."""


@dataclass(frozen=True)
class EvidenceChoice:
    """A backbone stores this, so that it and its adapters are always asked as they were trained."""

    groups: dict[str, list[str]]
    """Feature names: for each of AWARE's priors, for `other` evidence, and for each of CoMaPOI's horizons."""
    rough_score: "RoughScore"
    """What picks new candidates."""

    @classmethod
    def load(cls, backbone: Path) -> "EvidenceChoice":
        """A backbone of release 0.1.0 lacks the file. It was trained with `FOR_NEW_MODELS` as that stands."""
        return cls(**json.loads((backbone / EVIDENCE_FILE).read_bytes()))

    def save(self, backbone: Path) -> None:
        (backbone / EVIDENCE_FILE).write_text(json.dumps(asdict(self)), "utf-8")

    def features(self, *groups: str) -> tuple[str, ...]:
        return tuple(name for group in groups for name in self.groups[group])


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
)
