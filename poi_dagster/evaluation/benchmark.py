"""A city's benchmark as plain tables, for a model that is trained and run elsewhere."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples, Timeline
from poi_dagster.data.visits import seconds

CHECKIN_COLUMNS = ["user_id", "poi_id", "time", "local_time", "category", "latitude", "longitude"]
PLACE_COLUMNS = ["poi_id", "name", "category", "latitude", "longitude", "closed", "private"]
_UTC, _CLOCK = pa.timestamp("s", "UTC"), pa.timestamp("s")


def benchmark_tables(held_out: Mapping[str, Examples], question: Question) -> Iterator[tuple[str, pa.Table]]:
    """By file name. The queries come from the very `Query` objects that our own methods are given."""
    timeline, until = held_out["test"].timeline, 0
    rows, places = timeline.rows, timeline.catalog.table
    yield "train", _arrow(rows.loc[rows["split"] == "train", CHECKIN_COLUMNS])
    yield "places", _arrow(places.loc[places["fitted"], PLACE_COLUMNS])
    for split, examples in held_out.items():
        asked = examples.asking(question)
        queries = list(asked)
        until = max([until, *(query.crowd_until for query in queries)])
        table = _query_table(timeline, asked, queries)
        if split == "validation":
            answers = rows["poi_id"].to_numpy()[asked.rows]
            table = table.append_column("true_poi_id", pa.array(answers, pa.string()))
        yield split, table
    if timeline.sees_whole_crowd(int(held_out["test"].rows[0])):
        later = (rows["split"] != "train") & (seconds(rows["time"]) < until)
        yield "later_checkins", _arrow(rows.loc[later, CHECKIN_COLUMNS])


def _query_table(timeline: Timeline, asked: Examples, queries: list[Query]) -> pa.Table:
    offsets = pa.array(np.cumsum([0, *(len(query.history) for query in queries)]), pa.int32())

    def joined(field: str) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(getattr(query.history, field) for query in queries)])

    poi_ids = pa.array(timeline.catalog.poi_ids, pa.string()).take(joined("place"))
    return pa.table(
        {
            "query_id": asked.ids,
            "user_id": pa.array([query.user_id for query in queries], pa.string()),
            "time_given": asked.time_given,
            "as_of": pa.array([query.as_of for query in queries], _UTC),
            "local_as_of": pa.array([query.local_now for query in queries], _CLOCK),
            "crowd_until": pa.array([query.crowd_until for query in queries], _UTC),
            "history_poi_ids": pa.ListArray.from_arrays(offsets, poi_ids),
            "history_times": pa.ListArray.from_arrays(offsets, pa.array(joined("time"), _UTC)),
            "history_local_times": pa.ListArray.from_arrays(offsets, pa.array(joined("local"), _CLOCK)),
        }
    )


def _arrow(table: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(table, preserve_index=False)
