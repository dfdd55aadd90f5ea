"""Where will this user go next, and why? The Python side of `poi recommend`."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.built.city import BuiltCity
from poi_dagster.built.methods import load_method
from poi_dagster.built.present import Present
from poi_dagster.built.results import all_metrics, scored
from poi_dagster.checkins.query import MAX_K, Query, Recommender
from poi_dagster.checkins.readers.checkins import read_history
from poi_dagster.checkins.readers.places import PLACE_FIELDS
from poi_dagster.checkins.readers.times import parse_stamps
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.evaluation.predictions import rank_all
from poi_dagster.planning.home import Home
from poi_dagster.planning.plan import Plan
from poi_dagster.progress import log
from poi_dagster.ranking.baselines import Popular
from poi_dagster.ranking.reasons import reason
from poi_dagster.resources.services import Services

When = str | datetime | None
COLUMNS = [
    "user_id",
    "rank",
    "poi_id",
    "score",
    "category",
    "latitude",
    "longitude",
    "reason",
    "name",
    "method",
]


class NextPlaces:
    """A built city's recommender. Each call returns one row per user and rank.

    `method` defaults to the best on validation, and `home` to POI_HOME. `at` defaults to an hour after
    the user's latest check-in; without a zone it is local time.
    """

    def __init__(self, city: str, method: str | None = None, home: str | Path | None = None) -> None:
        self._city = BuiltCity(Plan.served(Home(home), city), Services())
        self.method = scored(self._city, method) if method else by_validation(all_metrics(self._city))[0]
        self._recommender: Recommender = load_method(self._city, self.method, serving=True)
        self._checkins = self._city.freshest("checkins")

    def for_user(self, user_id: str, at: When = None, k: int = 10, explain: bool = False) -> pd.DataFrame:
        """With `explain`, the column `context` holds the texts and lists that AWARE or CoMaPOI worked from."""
        return self._table([self._present.query(str(user_id), _moment(at))], k, explain)

    def for_all(self, at: When = None, k: int = 10) -> pd.DataFrame:
        moment = _moment(at)
        return self._table(
            [self._present.query(user_id, moment) for user_id in self._present.user_ids], k, False
        )

    def for_history(
        self, file: str | Path, at: When = None, k: int = 10, explain: bool = False
    ) -> pd.DataFrame:
        """For someone never seen. The file needs place ids and times, and positions only for unknown places."""
        places = self._present.catalog.table.set_index("poi_id")[PLACE_FIELDS]
        history = read_history(Path(file), self._city.settings.source, places)
        for note in history.notes:
            log.warning("%s", note)
        known = history.table["poi_id"].isin(places.index).all()
        present = self._present if known else Present(self._city, self._checkins, history.table)
        table = self._table([present.stranger(history.table, _moment(at))], k, explain)
        return table.assign(user_id=next(iter(history.table["user_id"]), ""))

    @cached_property
    def _present(self) -> Present:
        return Present(self._city, self._checkins)

    def _table(self, queries: Sequence[Query], k: int, explain: bool) -> pd.DataFrame:
        if not 1 <= k <= MAX_K:
            raise PoiError(f"k is {k}; ask for 1 to {MAX_K} places.")
        catalog, rows = queries[0].catalog, []
        positions = catalog.table[["latitude", "longitude"]].to_numpy()
        answers = iter(
            rank_all(self._recommender, [query for query in queries if len(query.history)], "recommending", k)
        )
        for query in queries:
            method = self.method if len(query.history) else "popular"
            ranking = next(answers) if len(query.history) else Popular().recommend([query], k)[0]
            for rank, (place, score) in enumerate(
                zip(catalog.places_of(ranking.poi_ids), ranking.scores, strict=True), 1
            ):
                what = catalog.poi_ids[place], score, catalog.categories[place], *positions[place]
                rows.append((query.user_id, rank, *what, reason(query, place), catalog.names[place], method))
        table = pd.DataFrame(rows, columns=COLUMNS)
        if self._city.settings.source.synthetic:
            table["synthetic"] = True
        if explain and table["method"][0] in ("aware", "comapoi"):
            contexts: list[Any] = [self._context(queries[0], table["poi_id"][0])]
            table["context"] = contexts + [None] * (len(table) - 1)
        if trouble := self._city.tally.counts():
            log.info("So far: %s", ", ".join(f"{name} {count}" for name, count in trouble.items()))
        return table

    def _context(self, query: Query, first: str) -> dict[str, Any]:
        from poi_dagster.built.explanations import aware_context, comapoi_context

        return (
            aware_context(self._recommender, query)
            if self.method == "aware"
            else comapoi_context(self._recommender, query, first)
        )


def _moment(at: When) -> pd.Timestamp | None:
    if not isinstance(at, str):
        return None if at is None else pd.Timestamp(at)
    wall, offset = parse_stamps(pd.Series([at.strip()], [1]), Path("--at")).iloc[0]
    if pd.isna(wall):
        raise PoiError(
            f"--at '{at}' is not a time; write it like '2024-05-17 18:30' or 2024-05-17T18:30+02:00."
        )
    return wall if pd.isna(offset) else (wall - pd.Timedelta(minutes=offset)).tz_localize("UTC")
