"""A city's benchmark as plain tables, for a model that is trained and run elsewhere."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.kinds import Kind
from poi_dagster.data.opening_hours import SOON, closed_spans
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples, Timeline
from poi_dagster.data.visits import DAY, seconds

CHECKIN_COLUMNS = [
    "user_id",
    "poi_id",
    "time",
    "local_time",
    "category",
    "latitude",
    "longitude",
    "trajectory_id",
]
PLACE_COLUMNS = ["poi_id", "name", "category", "latitude", "longitude", "closed", "private"]
_UTC, _CLOCK = pa.timestamp("s", "UTC"), pa.timestamp("s")


def benchmark_tables(held_out: Mapping[str, Examples], question: Question) -> Iterator[tuple[str, pa.Table]]:
    """By file name. The queries come from the very `Query` objects that our own methods are given."""
    timeline, every = held_out["test"].timeline, list[Query]()
    rows, places = timeline.rows, timeline.catalog.table
    yield "train", _arrow(rows.loc[rows["split"] == "train", CHECKIN_COLUMNS])
    yield "places", _arrow(places.loc[places["fitted"] | places["closed"], PLACE_COLUMNS])
    for split, examples in held_out.items():
        asked = examples.asking(question)
        queries = list(asked)
        every += queries
        table = _query_table(timeline, asked, queries)
        table = table.add_column(1, "question", pa.array([str(question)] * len(table), pa.string()))
        if timeline.events and timeline.protocol == "temporal":
            venues = pa.array(map(_allowed_venues, queries), pa.list_(pa.string()))
            table = table.append_column("venue_poi_ids", venues)
        if split == "validation":
            answers = rows["poi_id"].to_numpy()[asked.rows]
            table = table.append_column("true_poi_id", pa.array(answers, pa.string()))
        yield split, table
    moments = np.unique([query.crowd_until for query in every]).astype(np.int64)
    if every and every[0].filter.guarded:
        yield "public", _public_table(timeline, every[0].crowd, moments)
        if timeline.catalog.hours.schedules:
            yield "closed", _closed_table(timeline.catalog, [query.local_now for query in every])
    if timeline.sees_whole_crowd(int(held_out["test"].rows[0])):
        later = (rows["split"] != "train") & (seconds(rows["time"]) < moments.max(initial=0))
        yield "later_checkins", _arrow(rows.loc[later, CHECKIN_COLUMNS])


def _public_table(timeline: Timeline, crowd: Crowd, moments: NDArray[np.int64]) -> pa.Table:
    """The spans of the queries' `crowd_until` in which a place may be offered to those who have not been there."""
    catalog, visits = timeline.catalog, timeline.visits
    ends, since, spans = visits.time.searchsorted(moments), dict[int, int](), []
    for at, moment in enumerate(moments.tolist()):
        # Only a visit changes whether a place is public.
        changed = np.unique(visits.place[ends[at - 1] : ends[at]]) if at else catalog.places
        is_public = crowd.is_public(changed, moment) & ~catalog.closed[changed]
        is_public &= catalog.kinds[changed] == Kind.LEISURE
        spans += [
            (place, since.pop(place), moment) for place in changed[~is_public].tolist() if place in since
        ]
        since |= {place: moment for place in changed[is_public].tolist() if place not in since}
    spans += [(place, start, int(moments[-1]) + 1) for place, start in since.items()]
    return _span_table(catalog, spans, _UTC)


def _closed_table(catalog: Catalog, clocks: list[int]) -> pa.Table:
    """The spans of the wall clock in which a place's opening hours have it closed."""
    start, end, schedules = min(clocks), max(clocks) + SOON + DAY, catalog.hours.schedules
    spans = {schedule: list(closed_spans(schedule, start, end)) for schedule in set(schedules.values())}
    each = [(place, *span) for place, schedule in schedules.items() for span in spans[schedule]]
    return _span_table(catalog, each, _CLOCK)


def _span_table(catalog: Catalog, spans: Sequence[tuple[int, int, int]], kind: pa.DataType) -> pa.Table:
    places, starts, stops = np.array(sorted(spans), np.int64).reshape(-1, 3).T
    poi_ids = pa.array(catalog.poi_ids[places], pa.string())
    return pa.table({"poi_id": poi_ids, "since": pa.array(starts, kind), "until": pa.array(stops, kind)})


def _allowed_venues(query: Query) -> list[str]:
    """Those of the coming events. An event can open a place to people who would not be offered it otherwise."""
    agenda = query.agenda()
    places = np.unique(agenda.venues(agenda.coming()).places) if agenda else np.empty(0, np.int32)
    places = places[places >= 0]
    return query.catalog.poi_ids[places[query.allows(places)]].tolist()


def _query_table(timeline: Timeline, asked: Examples, queries: list[Query]) -> pa.Table:
    offsets = pa.array(np.cumsum([0, *(len(query.history) for query in queries)]), pa.int32())

    def joined(field: str) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(getattr(query.history, field) for query in queries)])

    poi_ids = pa.array(timeline.catalog.poi_ids, pa.string()).take(joined("place"))
    trajectories = pa.array(timeline.rows["trajectory_id"], pa.string())
    seen = list(map(timeline.seen_rows, asked.rows.tolist(), asked.seen_until.tolist()))
    # With no time given, the target's trajectory would tell whether it comes within a day.
    current = [
        row if query.time_given else past[-1] if len(past) else None
        for row, past, query in zip(asked.rows, seen, queries, strict=True)
    ]
    past_trajectories = trajectories.take(np.concatenate([np.empty(0, np.intp), *seen]))
    return pa.table(
        {
            "query_id": asked.ids,
            "user_id": pa.array([query.user_id for query in queries], pa.string()),
            "trajectory_id": trajectories.take(pa.array(current, pa.int64())),
            "time_given": asked.time_given,
            "as_of": pa.array([query.as_of for query in queries], _UTC),
            "local_as_of": pa.array([query.local_now for query in queries], _CLOCK),
            "crowd_until": pa.array([query.crowd_until for query in queries], _UTC),
            "history_poi_ids": pa.ListArray.from_arrays(offsets, poi_ids),
            "history_times": pa.ListArray.from_arrays(offsets, pa.array(joined("time"), _UTC)),
            "history_local_times": pa.ListArray.from_arrays(offsets, pa.array(joined("local"), _CLOCK)),
            "history_trajectory_ids": pa.ListArray.from_arrays(offsets, past_trajectories),
        }
    )


def _arrow(table: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(table, preserve_index=False)
