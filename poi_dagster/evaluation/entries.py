"""Scores predictions that were made elsewhere, under the rules that our own methods keep."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.readers.layouts import simplified
from poi_dagster.data.readers.loading import read_table
from poi_dagster.data.readers.options import Options
from poi_dagster.data.recommender import RANKS
from poi_dagster.data.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import outcome_table
from poi_dagster.evaluation.tables import printable

COLUMNS = ("query_id", "rank", "poi_id")


class Entry(NamedTuple):
    predictions: pd.DataFrame
    """The rows that count."""
    outcomes: pd.DataFrame
    faults: list[str]
    """What was wrong with the file, and how that was scored."""


def read_predictions(file: Path, asked: Question | None) -> tuple[pd.DataFrame, Question | None]:
    """The rows for the question, and the question: `asked`, else the one that the file's column names."""
    table = read_table(file, {name: (simplified(name),) for name in (*COLUMNS, "question")}, (), Options())
    table.require(*COLUMNS)
    if uneven := [row for rows in table.rejected.values() for row in rows]:
        raise table.error(uneven[0], "it has more cells than there are columns; put quotes around the id.")
    rows = pd.DataFrame({name: table.column(name) for name in (*COLUMNS, "question")})
    for name, least in (("query_id", 0), ("rank", 1)):
        numbers = pd.to_numeric(rows[name], errors="coerce")
        if len(bad := rows[~(numbers.between(least, 2**53) & (numbers % 1 == 0))]):
            value = printable(bad[name].iloc[0])
            raise table.error(bad.index[0], f"{name} is '{value}'; it must be a whole number from {least}.")
        rows[name] = numbers.astype(np.int64)
    if "question" in table.cells:
        named = sorted(rows["question"].unique())
        if asked not in named and (asked or len(named) > 1 or named[0] not in QUESTIONS):
            raise PoiError(
                f"{file} answers {printable(', '.join(named[:5]))}; name one of its questions with --question."
            )
        asked = asked or Question(named[0])
        rows = rows[rows["question"] == asked]
    return rows[list(COLUMNS)].reset_index(drop=True), asked


def score_entry(rows: pd.DataFrame, held_out: Mapping[str, Examples], question: Question) -> Entry:
    """The test split is always scored, and validation if the file answers any of its queries."""
    asked = {split: examples.asking(question) for split, examples in held_out.items()}
    asked = {
        split: one for split, one in asked.items() if split == "test" or rows["query_id"].isin(one.ids).any()
    }
    ids, timeline = np.concatenate([one.ids for one in asked.values()]), held_out["test"].timeline
    if not rows["query_id"].isin(ids).any():
        raise PoiError(
            f"No query_id in the file is a held-out query of `{question}` here; export the benchmark again, "
            "or name the file's question with --question."
        )
    faults: list[str] = []

    def note(values: pd.Series | np.ndarray, what: str, outcome: str) -> None:
        if len(distinct := pd.unique(values)):
            some = [printable(str(value))[:40] for value in distinct[:5]] + ["..."] * (len(distinct) > 5)
            faults.append(f"{what}: {len(distinct):,} ({', '.join(some)}). {outcome}")

    is_asked = rows["query_id"].isin(ids)
    note(rows.loc[~is_asked, "query_id"], "Query ids that this question does not ask", "They are left out.")
    rows = rows[is_asked].sort_values(["query_id", "rank"], kind="stable")
    note(np.setdiff1d(ids, rows["query_id"]), "Missing queries", "Each is a miss.")
    places = timeline.catalog.places_of(rows["poi_id"])
    is_tied = rows.duplicated(["query_id", "rank"], keep=False)
    is_repeat = rows.duplicated(["query_id", "poi_id"])
    note(rows["poi_id"][places < 0], "Unknown places", "Each is a miss at its rank.")
    note(rows["query_id"][is_tied], "Queries with a duplicate rank", "All rows of that rank are misses.")
    note(rows["query_id"][is_repeat], "Queries with a duplicate place", "Each repeat is a miss at its rank.")

    counts, is_barred = (places >= 0) & ~is_tied.to_numpy() & ~is_repeat.to_numpy(), np.zeros(len(rows), bool)
    rows_of = rows.groupby("query_id").indices
    for examples in asked.values():
        for query_id, query in zip(examples.ids, examples, strict=True):
            own = np.asarray(rows_of.get(query_id, []), np.intp)
            is_barred[own[counts[own]]] = ~query.allows(places[own[counts[own]]])
    barred = "private, closed or already visited" if question == "new" else "private or closed"
    note(
        rows["query_id"][is_barred],
        f"Queries with a place that is {barred}",
        "It is struck out, as for every method.",
    )
    ranks = rows["rank"] - pd.Series(is_barred, rows.index).groupby(rows["query_id"]).cumsum()

    kept = rows.assign(rank=ranks)[counts & ~is_barred & (ranks <= RANKS)].reset_index(drop=True)
    at = timeline.rows_of(kept["query_id"])
    targets = timeline.rows[["split", "user_id", "time", "poi_id"]].iloc[at].reset_index(drop=True)
    predictions = kept.join(targets.rename(columns={"poi_id": "true_poi_id"})).assign(question=str(question))
    return Entry(predictions, outcome_table(predictions, asked, [question]), faults)
