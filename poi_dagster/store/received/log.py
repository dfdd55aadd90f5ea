"""The check-ins, feedback, corrections and events that a city has received."""

import json
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.checkin import IDENTITY, Checkin, Identity, Sent
from poi_dagster.data.feedback import Report
from poi_dagster.data.request_ids import origin_of
from poi_dagster.store.database import CHECKINS, CLIENT_IDS, CORRECTIONS, FEEDBACK
from poi_dagster.store.home import Home
from poi_dagster.store.received.corrections import Correction, Corrections
from poi_dagster.store.received.feedback import add_reports, last_number
from poi_dagster.store.received.merging import accounts_of
from poi_dagster.store.record import Record, Session

FEEDBACK_AT_A_TIME = 50_000
"""SQLite takes no write while it is read."""


class Received(Record):
    """Numbers become visible in rising order, so a reader need only keep the last that it saw."""

    def __init__(self, home: Home, city: str) -> None:
        super().__init__(home.path, city)

    def add(self, sent: Sequence[Sent]) -> set[Identity]:
        """Returns those that were new, once all are on disk."""
        if not sent:
            return set()
        keys = [client_id and digest([checkin.user_id, client_id]) for checkin, client_id in sent]
        with self.writing(only_rows=True) as session:
            given = [(key,) for key in dict.fromkeys(keys) if key]
            unused, rows = {key for (key,) in session.sql.insert(CLIENT_IDS, given, "key")}, []
            for (checkin, _), key in zip(sent, keys, strict=True):
                if not key or key in unused:
                    unused.discard(key)
                    rows.append(checkin)
            accounts = accounts_of(session, (row.user_id for row in rows))
            moved = [(accounts.get(row.user_id, row.user_id), *row[1:]) for row in rows]
            as_sent = {stored[:3]: row[:3] for stored, row in zip(moved, rows, strict=True)}
            return {as_sent[new] for new in session.sql.insert(CHECKINS, moved, ", ".join(IDENTITY))}

    def add_feedback(self, reports: Sequence[Report]) -> list[bool]:
        """Returns whether each was new, once all are on disk."""
        if not reports:
            return []
        with self.writing(only_rows=True) as session:
            accounts = accounts_of(session, (one.user_id for one in reports))
            moved = [one._replace(user_id=accounts.get(one.user_id, one.user_id)) for one in reports]
            return add_reports(session, moved)

    def feedback(self, after: int = 0) -> pd.DataFrame:
        """The rows numbered above `after`, in order of arrival, with the release and method that their ids name."""
        columns, parts = ["number", *Report._fields], list[pd.DataFrame]()
        while not parts or len(parts[-1]) == FEEDBACK_AT_A_TIME:
            with self.reading() as session:
                where = f"number > ? ORDER BY number LIMIT {FEEDBACK_AT_A_TIME}"
                rows = session.sql.select(FEEDBACK, ", ".join(columns), where, after)
            after = rows[-1][0] if rows else after
            texts: dict[Any, Any] = {}  # Most repeat, and then take up memory once.
            shared = [[texts.setdefault(cell, cell) for cell in row] for row in rows]
            parts.append(pd.DataFrame(shared, columns=columns).astype({"number": "int64", "time": "int64"}))
        table = pd.concat(parts, ignore_index=True).set_index("number")
        codes, ids = pd.factorize(table["request_id"])
        origins = [origin_of(one) or (None, "") for one in ids]
        return table.assign(
            time=pd.to_datetime(table["time"], unit="us", utc=True),
            release=pd.array([origin[0] for origin in origins], "Int64").take(codes),
            method=pd.Series([origin[1] for origin in origins], dtype=object).to_numpy().take(codes),
        )

    def last_feedback(self) -> int:
        """The highest number."""
        with self.reading() as session:
            return last_number(session)

    def read(self, after: int = 0, last: int = 2**62) -> tuple[list[Checkin], int]:
        """Those numbered above `after` and up to `last`, in order of arrival, and the highest number."""
        with self.reading() as session:
            return checkins_after(session, after, last)

    def state(self) -> tuple[int, int, int]:
        """The highest number, how many there are, and the sum of their times. It changes whenever they do."""
        with self.reading() as session:
            ((last, count, times),) = session.sql.select(CHECKINS, "max(number), count(*), sum(time)")
        return int(last or 0), count, int(times or 0)

    def visits_of(self, user_id: str) -> list[tuple[str, int]]:
        """The place and second of each of the user's."""
        with self.reading() as session:
            return session.sql.select(CHECKINS, "poi_id, time", "user_id = ?", user_id)

    def corrections(self) -> Corrections:
        with self.reading() as session:
            return corrections_after(session)

    def put_place(self, poi_id: str, fields: Mapping[str, Any]) -> None:
        with self.writing() as session:
            add_corrections(session, [Correction("place", poi_id, dict(fields))])

    def put_event(self, event_id: str, fields: Mapping[str, Any] | None) -> None:
        """None cancels it. Only its latest form is kept, since an app may send its whole calendar every hour."""
        with self.writing() as session:
            session.sql.delete(CORRECTIONS, "kind = 'event' AND key = ?", event_id)
            add_corrections(session, [Correction("event", event_id, fields)])

    def delete(self, user_id: str, first: int, last: int) -> None:
        with self.writing() as session:
            delete_checkins(session, user_id, first, last)

    def erase(self, is_forgotten: Callable[[str], bool], places: Collection[str] = ()) -> None:
        """Deletes these users' check-ins and these places' corrections, and leaves no copy of anything deleted."""
        with self.writing() as session:
            for (user_id,) in session.sql.select(CHECKINS, "DISTINCT user_id"):
                if is_forgotten(user_id):
                    session.sql.delete(CHECKINS, "user_id = ?", user_id)
            for poi_id in places:
                session.sql.delete(CORRECTIONS, "kind = 'place' AND key = ?", poi_id)
        self.set_aside.unlink(missing_ok=True)
        self.database.vacuum()

    def try_writing(self, size: int) -> None:
        """Raises `StoreUnavailable` if this many bytes could not be stored now."""
        for filling in (secrets.token_hex(size // 2), None):
            with self.writing(only_rows=True) as session:
                session.put("trial", filling)


def checkins_after(session: Session, after: int = 0, last: int = 2**62) -> tuple[list[Checkin], int]:
    columns = ", ".join(["number", *Checkin._fields])
    rows = session.sql.select(CHECKINS, columns, "number > ? AND number <= ? ORDER BY number", after, last)
    return [Checkin(*row[1:]) for row in rows], rows[-1][0] if rows else after


def corrections_after(session: Session, after: int = 0) -> Corrections:
    columns = "number, kind, key, CAST(value AS TEXT)"
    rows = session.sql.select(CORRECTIONS, columns, "number > ? ORDER BY number", after)
    made = tuple(Correction(kind, key, json.loads(value)) for _, kind, key, value in rows)
    return Corrections(made, rows[-1][0] if rows else after)


def add_corrections(session: Session, made: Iterable[Correction]) -> None:
    session.sql.insert(CORRECTIONS, [(kind, key, json.dumps(value)) for kind, key, value in made])


def delete_checkins(session: Session, user_id: str, first: int, last: int) -> None:
    """The user's check-ins from one second to another, whether they were received or are in the source."""
    session.sql.delete(CHECKINS, "user_id = ? AND time BETWEEN ? AND ?", user_id, first, last)
    add_corrections(session, [Correction.deletion(user_id, first, last)])
