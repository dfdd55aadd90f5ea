"""One hotspot text per user and period. AWARE's Eq. 1 has one per user."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.query import Query
from poi_dagster.data.timeline import Examples
from poi_dagster.data.visits import clock
from poi_dagster.methods.aware.anchor import Subject
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot, RulesWriter
from poi_dagster.methods.transcripts import TRANSCRIPT, transcript_in, with_transcripts
from poi_dagster.services.evidence.source import Source

COLUMNS = ["user_id", "period", "as_of", "history_end", "text", "writer", "sources", "interests", "inputs"]


def period_of(local: int, settings: Hotspots) -> str:
    return f"{clock(local):%Y-%m}" if settings.period == "month" else f"{clock(local):%G-W%V}"


def subject_of(query: Query) -> Subject:
    return Subject(query.user_id, query.history, clock(query.local_now), query.catalog)


def requests_for(splits: Iterable[Examples], settings: Hotspots) -> list[Query]:
    """For each text, its period's first query, with the history that every query of the period sees."""
    first: dict[tuple[str, str], Query] = {}
    shared: dict[tuple[str, str], np.ndarray] = {}
    for examples in splits:
        timeline = examples.timeline
        for query, row, seen_until in zip(examples, examples.rows, examples.seen_until, strict=True):
            key = query.user_id, period_of(query.local_now, settings)
            # Across time zones, the first query is not always the earliest on the wall clock.
            seen = first.get(key, query)
            first[key] = replace(
                seen, as_of=min(seen.as_of, query.as_of), local_now=min(seen.local_now, query.local_now)
            )
            rows = timeline.settled_rows(row, seen_until)
            shared[key] = np.intersect1d(shared[key], rows, assume_unique=True) if key in shared else rows
    return [replace(first[key], history=timeline.visits[shared[key]]) for key in sorted(first)]


def hotspot_table(
    requests: Sequence[Query], writer: RulesWriter, recipe: Any, earlier: Iterable[pd.DataFrame | None]
) -> tuple[pd.DataFrame, int]:
    """The texts, and how many are new. An `earlier` text with the same subject, evidence and `recipe` is kept.

    One that the rules wrote in place of a chat model is not, so the model is asked for it again.
    """
    keys = [digest([recipe, request.as_of, *_inputs(subject_of(request), writer)]) for request in requests]
    rows = (row for table in earlier if table is not None for row in table.to_dict("records"))
    known = {row["inputs"]: row for row in rows if row["writer"] in (writer.name, NO_HOTSPOT.writer)}
    missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in known}
    written = writer.write_all(list(map(subject_of, missing.values())))
    for (key, request), hotspot in zip(missing.items(), written, strict=True):
        times = request.history.time
        known[key] = {
            "user_id": request.user_id,
            "period": period_of(request.local_now, writer.settings),
            "as_of": pd.Timestamp(request.as_of, unit="s", tz="UTC"),
            "history_end": pd.Timestamp(times[-1] if len(times) else 0, unit="s", tz="UTC"),
            "text": hotspot.text,
            "writer": hotspot.writer,
            "sources": json.dumps(
                [s.model_dump(mode="json", exclude_defaults=True) for s in hotspot.sources]
            ),
            "interests": json.dumps(hotspot.interests),
            "inputs": key,
            TRANSCRIPT: hotspot.transcript,
        }
    chosen = [known[key] for key in keys]
    return with_transcripts(pd.DataFrame(chosen, columns=COLUMNS), map(transcript_in, chosen)), len(missing)


def _inputs(subject: Subject, writer: RulesWriter) -> list[Any]:
    anchor, history = writer.anchored(subject)[1], subject.history
    sources = writer.evidence(subject, anchor)
    visits = subject.catalog.poi_ids[history.place].tolist(), history.local.tolist()
    return [subject.user_id, *visits, anchor.sentences, [source.model_dump_json() for source in sources]]


def texts_that_see_too_much(table: pd.DataFrame, splits: Iterable[Examples], settings: Hotspots) -> list[str]:
    """Texts that are newer than a query that reads them, or that rest on a check-in or source it cannot know."""
    rows = {(row["user_id"], row["period"]): row for row in table.to_dict("records")}
    published = {
        key: max((s["published"] for s in json.loads(row["sources"])), default="")
        for key, row in rows.items()
    }
    faulty = set()
    for query in chain(*splits):
        key = query.user_id, period_of(query.local_now, settings)
        latest = rows[key]["history_end"].timestamp()
        too_new = (
            rows[key]["as_of"].timestamp() > query.as_of
            or published[key] > clock(query.local_now).isoformat()
        )
        if too_new or (latest and latest not in query.history.time):
            faulty.add(f"row {list(rows).index(key)}")
    return sorted(faulty)


class HotspotLookup:
    """Finds a query's text. With a `writer`, as when serving, a missing one is written on the spot."""

    def __init__(self, table: pd.DataFrame, settings: Hotspots, writer: RulesWriter | None = None) -> None:
        self.settings, self.writer = settings, writer
        self._rows = {(row["user_id"], row["period"]): row for row in table.to_dict("records")}
        self._parsed = cache(self._parse)
        self._latest: tuple[Query, Hotspot] | None = None

    def __call__(self, query: Query) -> Hotspot:
        # One text serves every guess at the target's time.
        query = query.guessed_from or query
        key = query.user_id, period_of(query.local_now, self.settings)
        if key in self._rows and self._rows[key]["as_of"].timestamp() <= query.as_of:
            return self._parsed(key)
        if not self.writer:
            return NO_HOTSPOT
        latest = self._latest
        if latest is None or latest[0] is not query:
            latest = self._latest = query, self.writer.write(subject_of(query))
        return latest[1]

    def _parse(self, key: tuple[str, str]) -> Hotspot:
        row = self._rows[key]
        sources = [Source.model_validate(source) for source in json.loads(row["sources"])]
        return Hotspot(row["text"], row["writer"], sources, json.loads(row["interests"]), transcript_in(row))
