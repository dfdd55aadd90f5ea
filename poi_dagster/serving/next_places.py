"""The Python side of `poi recommend`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from poi_dagster.checkins.present import Present
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.readers.checkins import read_history
from poi_dagster.checkins.readers.places import PLACE_FIELDS
from poi_dagster.checkins.readers.times import parse_stamps
from poi_dagster.checkins.visits import Visits
from poi_dagster.errors import PoiError
from poi_dagster.progress import log
from poi_dagster.serving.answers import FIELDS, TIME_FIELDS, Answers
from poi_dagster.serving.city import ServedCity
from poi_dagster.serving.filters import Filters, place_filter

When = str | datetime | None
History = str | Path | pd.DataFrame


class NextPlaces:
    """A built city's recommender. Each call returns one row per user and rank.

    Args:
        city: The name that it was built under.
        method: By default, the best on validation for each call's question.
        home: By default, POI_HOME.

    Every call takes these, and the keywords of `Filters`:
        at: The time of the check-in to predict. It may be "now"; without a zone it is local time.
        after: Predicts the first check-in after this time. By default, the user's latest check-in.
        k: How many places, from 1 to 100. There are fewer only if the filters leave fewer.
    """

    def __init__(self, city: str, method: str | None = None, home: str | Path | None = None) -> None:
        served = ServedCity.open(city, home)
        self._answers, self._chosen = Answers(served), method
        self.method = method or self._answers.best["next"]
        """The method that answers the question `next`."""
        self._answers.recommender(self.method)
        self._present = served.present()

    def for_user(
        self,
        user_id: str,
        at: When = None,
        k: int = 10,
        explain: bool = False,
        *,
        after: When = None,
        history: History | None = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one user, with any check-ins of theirs that the city lacks in `history`.

        With `explain`, the column `context` holds the texts and lists that AWARE or CoMaPOI worked from.
        """
        user_id, present, more = str(user_id), self._present, None
        if history is not None:
            more, owner = self._read(history)
            if owner not in ("", user_id):
                raise PoiError(
                    f"The history is that of '{owner}', not of '{user_id}'; give one user's check-ins."
                )
            present = present.with_places_of(more)
        visits = present.visits(user_id, more)
        if not len(visits):
            city = self._answers.city.city
            raise PoiError(
                f"{city} has no user '{user_id}'; check the id, or give their check-ins with --history."
            )
        return self._table(present, _queries(present, {user_id: visits}, at, after, filters), k, explain)

    def for_all(
        self, at: When = None, k: int = 10, *, after: When = None, **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """For every known user."""
        present = self._present
        everyone = {user_id: present.visits(user_id) for user_id in present.user_ids}
        return self._table(present, _queries(present, everyone, at, after, filters), k, False)

    def for_history(
        self,
        file: History,
        at: When = None,
        k: int = 10,
        explain: bool = False,
        *,
        after: When = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """For one person's check-ins: place ids and times, and positions only for unknown places.

        If they carry a known user's id, the answer is that user's, as of the last of them.
        """
        rows, owner = self._read(file)
        present = self._present.with_places_of(rows)
        if at is None and after is None and len(rows):
            after = rows["time"].iloc[-1]
        queries = _queries(present, {owner: present.visits(owner, rows)}, at, after, filters)
        return self._table(present, queries, k, explain)

    def _read(self, history: History) -> tuple[pd.DataFrame, str]:
        """The check-ins, and whose they are, if they say."""
        places = self._present.catalog.table.set_index("poi_id")[PLACE_FIELDS]
        read = read_history(history, self._answers.city.settings.source, places)
        for note in read.notes:
            log.warning("%s", note)
        return read.table, next(iter(read.table["user_id"]), "")

    def _table(self, present: Present, queries: Sequence[Query], k: int, explain: bool) -> pd.DataFrame:
        rows = self._answers.rows(present, queries, self._chosen, k)
        table = pd.DataFrame(
            rows or None, columns=None if rows else FIELDS + TIME_FIELDS * (not queries[0].time_given)
        )
        city = self._answers.city
        if (
            explain
            and rows
            and len(queries[0].history)
            and (explained := city.method(rows[0]["method"]).explain)
        ):
            given = {"query": present.for_method(queries[0]), "first": rows[0]["poi_id"]}
            contexts: list[Any] = [
                city.context.call(explained, recommender=city.recommender(rows[0]["method"]), **given)
            ]
            table["context"] = contexts + [None] * (len(table) - 1)
        if trouble := self._answers.city.context.tally.counts():
            log.info("So far: %s", ", ".join(f"{name} {count}" for name, count in trouble.items()))
        return table


def _queries(
    present: Present, people: dict[str, Visits], at: When, after: When, filters: Filters
) -> list[Query]:
    if at is not None and after is not None:
        raise PoiError(
            "--at says when the next check-in comes, and --after that this is unknown; give only one."
        )
    when = _moment(after, "--after") if at is None else _moment(at, "--at")
    allowed = place_filter(present.catalog, present.guard, filters)
    return [
        present.query(user_id, visits, when, at is not None, allowed) for user_id, visits in people.items()
    ]


def _moment(when: When, option: str) -> pd.Timestamp | None:
    if not isinstance(when, str):
        return None if when is None else pd.Timestamp(when)
    if when.strip().casefold() == "now":
        return pd.Timestamp.now("UTC")
    wall, offset = parse_stamps(pd.Series([when.strip()], [1]), Path(option)).iloc[0]
    if pd.isna(wall):
        raise PoiError(
            f"{option} '{when}' is not a time; write now, '2024-05-17 18:30' or 2024-05-17T18:30+02:00."
        )
    return wall if pd.isna(offset) else (wall - pd.Timedelta(minutes=offset)).tz_localize("UTC")
