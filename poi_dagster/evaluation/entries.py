"""Scores predictions that were made elsewhere, under the rules that our own methods keep."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.query import Places, Query
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.readers.checks import as_id
from poi_dagster.data.readers.layouts import simplified
from poi_dagster.data.readers.loading import read_table
from poi_dagster.data.readers.options import Options
from poi_dagster.data.recommender import RANKS, Ranking, ranking_of
from poi_dagster.data.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import outcome_table
from poi_dagster.evaluation.predictions import prediction_table
from poi_dagster.evaluation.tables import printable

COLUMNS = ("query_id", "rank", "poi_id")
_NO_PLACE = ""


class Entry(NamedTuple):
    predictions: pd.DataFrame
    """The lists as they were scored."""
    outcomes: pd.DataFrame
    faults: list[str]
    """What was wrong with the file, and how that was scored."""


def read_predictions(file: Path, asked: Question | None) -> tuple[pd.DataFrame, Question]:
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
    if not asked:
        # The questions share their query ids, and answers made with the time given would flatter a model on `next`.
        raise PoiError(
            f"{file} does not say which question it answers; copy the column `question` from the benchmark into "
            f"it, or give --question ({', '.join(QUESTIONS)})."
        )
    return rows[list(COLUMNS)].reset_index(drop=True), asked


def score_entry(rows: pd.DataFrame, held_out: Mapping[str, Examples], question: Question) -> Entry:
    """The test split is always scored, and validation if the file answers any of its queries."""
    asked = {split: examples.asking(question) for split, examples in held_out.items()}
    asked = {
        split: one for split, one in asked.items() if split == "test" or rows["query_id"].isin(one.ids).any()
    }
    ids, catalog = np.concatenate([one.ids for one in asked.values()]), held_out["test"].timeline.catalog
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
    note(np.setdiff1d(ids, rows["query_id"]), "Missing queries", "Each is scored as an empty list.")
    meant = {text: as_id(text, catalog) for text in rows["poi_id"].unique()}
    rows = rows.assign(poi_id=rows["poi_id"].map(meant))
    places, ranks = catalog.places_of(rows["poi_id"]), rows["rank"].to_numpy()
    is_tied = rows.duplicated(["query_id", "rank"], keep=False).to_numpy()
    is_repeat = rows.duplicated(["query_id", "poi_id"]).to_numpy()
    note(rows["poi_id"][places < 0], "Unknown places", "Each is a miss at its rank.")
    note(rows["query_id"][is_tied], "Queries with a duplicate rank", "All rows of that rank are misses.")
    note(rows["query_id"][is_repeat], "Queries with a duplicate place", "Each repeat is a miss at its rank.")

    counts, rows_of = (places >= 0) & ~is_tied & ~is_repeat, rows.groupby("query_id").indices
    parts, barred = [], []
    for examples in asked.values():
        rankings = []
        for query_id, query in zip(examples.ids, examples, strict=True):
            own = np.asarray(rows_of.get(query_id, []), np.intp)
            rankings.append(_ranking(query, places[own], ranks[own], counts[own]))
            barred += [query_id] * (not query.allows(places[own[counts[own]]]).all())
        parts.append(prediction_table("", question, examples, rankings))
    why = "already visited, " * (question == "new") + "private, closed or of a withheld kind"
    note(np.array(barred), f"Queries with a place that is {why}", "It is struck out, as for every method.")
    predictions = pd.concat([part for part in parts if len(part)] or parts).drop(columns="score")
    predictions = predictions[predictions["poi_id"] != _NO_PLACE].reset_index(drop=True)
    return Entry(predictions, outcome_table(predictions, asked, [question]), faults)


def _ranking(query: Query, places: Places, ranks: NDArray[np.int64], counts: NDArray[np.bool_]) -> Ranking:
    """What a method would answer with the rows that count. Any other rank stays empty, so a fault gains nothing."""
    answer = ranking_of(query, (places[counts], -ranks[counts].astype(float)), RANKS)
    own, last = answer.unfilled(), int(ranks.max(initial=0))
    # Each place moves down by the empty ranks above it.
    given = np.negative(own.scores).astype(np.int64)
    empty = np.append(given - 1 - ranks[counts].searchsorted(given), [last - counts.sum()] * answer.filled)
    void = set(query.catalog.poi_ids[places[~counts & (places >= 0)]]).difference(own.poi_ids)
    at = {
        int(n + more): one
        for n, (one, more) in enumerate(zip(answer.poi_ids, empty, strict=True))
        if one not in void
    }
    poi_ids = [at.get(n, _NO_PLACE) for n in range(min(RANKS, max(at, default=-1) + 1))]
    filled = max(0, len(poi_ids) - len(own.poi_ids) - (last - int(counts.sum()))) if answer.filled else 0
    return Ranking(poi_ids, [0.0] * len(poi_ids), [0.0] * len(poi_ids), filled)
