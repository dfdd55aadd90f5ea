"""Finds passages of evidence by meaning, among those near a place and known by a date."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.files import digest
from poi_dagster.data.geo import to_points
from poi_dagster.services.evidence.archive import REACH_KM
from poi_dagster.services.evidence.source import WINDOW, Source
from poi_dagster.services.vectors import TextIndex

PASSAGE_CHARACTERS = 300
_EPOCH = datetime(1970, 1, 1)


class Passage(NamedTuple):
    source: Source
    text: str


class Passages:
    """One index serves every user and date, so its filter is what keeps each search to its own evidence."""

    def __init__(self, index: TextIndex) -> None:
        self.index = index
        self._passages: dict[str, Passage] = {}
        self._keys: dict[Source, str] = {}

    def search(
        self, theme: str, sources: Sequence[Source], now: datetime, points: NDArray[np.float64], most: int
    ) -> list[Passage]:
        """The best passage of each of the `most` best sources. Of an event that repeats, only the next one counts.

        An event that has a position must be near `points`. What has none is searched only if it is in `sources`.
        """
        self._add([source for source in sources if source not in self._keys])
        box = zip("xyz", points.min(axis=0) - REACH_KM, points.max(axis=0) + REACH_KM, strict=True)
        bounds = [("start", "$lte", _seconds(now + WINDOW)), ("end", "$gt", _seconds(now))]
        bounds += [bound for axis, low, high in box for bound in ((axis, "$gte", low), (axis, "$lte", high))]
        place: dict[str, Any] = {"$and": [{name: {sign: float(value)}} for name, sign, value in bounds]}
        if unplaced := [self._keys[source] for source in sources if source.latitude is None]:
            place = {"$or": [place, {"source": {"$in": unplaced}}]}
        distances = self.index.nearest(theme, {"$and": [{"published": {"$lte": _seconds(now)}}, place]})

        def rank(key: str) -> tuple[float, datetime, str]:
            return round(distances[key], 4), self._passages[key].source.start or now, key

        best: dict[Any, Passage] = {}
        for passage in map(self._passages.__getitem__, sorted(distances, key=rank)):
            best.setdefault(passage.source if passage.source.kind == "web" else passage.text, passage)
        return list(best.values())[:most]

    def _add(self, sources: list[Source]) -> None:
        keys = {source: digest(source.model_dump_json()) for source in sources}
        passages = {
            f"{key}-{number}": Passage(source, text)
            for source, key in keys.items()
            for number, text in enumerate(_texts(source))
        }
        self._passages |= passages
        self.index.add(
            {key: (one.text, _facts(one.source, keys[one.source])) for key, one in passages.items()}
        )
        self._keys |= keys


def _texts(source: Source) -> list[str]:
    """An event is one passage. A page is cut at its paragraphs, and then at the ends of sentences."""
    if source.kind == "archive":
        category = f" ({source.text})" * (source.text not in source.title)
        return [source.title + f" at {source.venue}" * bool(source.venue) + category]
    some = rf"\S.{{0,{PASSAGE_CHARACTERS - 1}}}"
    return re.findall(rf"{some}(?:$|(?<=[.!?])(?= ))|{some}", source.text, re.MULTILINE)


def _facts(source: Source, key: str) -> dict[str, Any]:
    """A source of unknown date has no `published`, and so passes no filter."""
    times = {
        name: _seconds(when) for name in ("published", "start", "end") if (when := getattr(source, name))
    }
    if source.latitude is None or source.longitude is None:
        return {"source": key, **times}
    return times | dict(zip("xyz", to_points(source.latitude, source.longitude).tolist(), strict=True))


def _seconds(when: datetime) -> float:
    return (when - _EPOCH).total_seconds()
