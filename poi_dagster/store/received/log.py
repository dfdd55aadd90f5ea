"""The check-ins, feedback, corrections and events that a city has received."""

import json
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.checkin import IDENTITY, Checkin, Identity, Sent
from poi_dagster.data.feedback import MICROSECONDS, Report
from poi_dagster.data.request_ids import origin_of
from poi_dagster.store.database import CHECKINS, CLIENT_IDS, CORRECTIONS, FEEDBACK, OF_USERS
from poi_dagster.store.home import Home
from poi_dagster.store.received.accounts import accounts_of, with_guests
from poi_dagster.store.received.corrections import EVER, Correction, Corrections
from poi_dagster.store.received.feedback import add_reports, last_number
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
        for rows in self.feedback_parts(after):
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

    def feedback_parts(self, after: int = 0) -> Iterator[list[Any]]:
        """The rows numbered above `after`, each with its number first. Only the last part is short, or empty."""
        columns, count = ", ".join(["number", *Report._fields]), FEEDBACK_AT_A_TIME
        while count == FEEDBACK_AT_A_TIME:
            with self.reading() as session:
                rows = session.sql.select(
                    FEEDBACK, columns, "number > ? ORDER BY number LIMIT ?", after, count
                )
            yield rows
            after, count = rows[-1][0] if rows else after, len(rows)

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
        """Deletes these users' rows and these places' corrections, and leaves no copy of anything deleted."""
        with self.writing() as session:
            delete_users(session, is_forgotten)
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
    delete_span(session, user_id, first, last)
    add_corrections(session, [Correction.deletion(one, first, last) for one in with_guests(session, user_id)])


def delete_span(session: Session, user_id: str, first: int, last: int) -> None:
    """The received rows that a deletion covers. Feedback goes only with a whole past."""
    session.sql.delete(CHECKINS, "user_id = ? AND time BETWEEN ? AND ?", user_id, first, last)
    if first == EVER:
        session.sql.delete(FEEDBACK, "user_id = ? AND time < ?", user_id, (last + 1) * MICROSECONDS)


def delete_users(session: Session, is_forgotten: Callable[[str], bool]) -> None:
    """Their check-ins and feedback, and the merges that name them. An account's guests must be forgotten with it."""
    for user_id in filter(is_forgotten, users_in(session)):
        for table in OF_USERS:
            session.sql.delete(table, "user_id = ?", user_id)
    for (guest,) in session.sql.select(CORRECTIONS, "key", "kind = 'merge'"):
        if is_forgotten(guest):
            session.sql.delete(CORRECTIONS, "kind = 'merge' AND key = ?", guest)


def users_in(session: Session) -> set[str]:
    return {user_id for table in OF_USERS for (user_id,) in session.sql.select(table, "DISTINCT user_id")}
