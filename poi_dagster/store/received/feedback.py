"""The feedback in a city's record. Most of it only says what was shown, so it is summed up in the database."""

import sys
import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from poi_dagster.data.feedback import MARKS, MICROSECONDS, SHOWINGS_TO_GIVE_WAY, Report, Standing, Standings
from poi_dagster.store.database import FEEDBACK
from poi_dagster.store.record import Session

Changes = dict[str, tuple[dict[str, Standing | None], int]]
"""By user: each place's standing, or None if it has none, and the number of the latest row that they follow from."""
_IS_MARK = f"kind IN ({', '.join(map(repr, MARKS))})"


def add_reports(session: Session, reports: Sequence[Report]) -> list[bool]:
    """Whether each was new.

    One with a time is known by all its fields. With none, a mark is a repeat if the place already has it, and another
    kind if the same request had it, or with no request, the same second.
    """
    now, columns = time.time_ns() // 1000, ", ".join(Report._fields)
    untimed: dict[tuple[str, str, str], list[str]] = {}
    for user_id, poi_id, kind, moment, request_id in reports:
        if moment is None and request_id and kind not in MARKS:
            untimed.setdefault((user_id, kind, request_id), []).append(poi_id)
    known = {
        Report(user_id, poi_id, kind, None, request_id)
        for (user_id, kind, request_id), places in untimed.items()
        for (poi_id,) in session.sql.select_among(
            FEEDBACK,
            "poi_id",
            "poi_id",
            places,
            "user_id = ? AND kind = ? AND request_id = ?",
            user_id,
            kind,
            request_id,
        )
    }
    rows = {
        index: report._replace(time=report.time or now - now % MICROSECONDS)
        for index, report in enumerate(reports)
        if report.kind not in MARKS and report not in known
    }
    new, are_new = set(session.sql.insert(FEEDBACK, list(rows.values()), columns)), []
    for index, report in enumerate(reports):
        are_new.append(_add_mark(session, report, now) if report.kind in MARKS else rows.get(index) in new)
        new.discard(rows.get(index))
    return are_new


def _add_mark(session: Session, report: Report, now: int) -> bool:
    if report.time is None:
        where = f"user_id = ? AND poi_id = ? AND {_IS_MARK} ORDER BY time DESC, number DESC LIMIT 1"
        ((kind, latest),) = session.sql.select(FEEDBACK, "kind, time", where, *report[:2]) or [("", 0)]
        if kind == report.kind:
            return False
        # It must count, although the one before it came from a clock that is ahead.
        report = report._replace(time=max(now, latest + 1))
    return bool(session.sql.insert(FEEDBACK, [report], "number"))


def last_number(session: Session) -> int:
    return next((last or 0 for (last,) in session.sql.select(FEEDBACK, "max(number)")), 0)


def changes_after(session: Session, after: int) -> tuple[Changes, int]:
    """For the users and places that have a row numbered above `after`, and the highest number."""
    if (last := last_number(session)) <= after:
        return {}, after
    if not after:
        return _changes(session, "TRUE"), last
    later = f"SELECT user_id, poi_id FROM {FEEDBACK} WHERE city = ? AND number > ?"
    return _changes(session, f"(user_id, poi_id) IN ({later})", session.sql.city, after), last


def standings_up_to(session: Session, user_id: str, last: int) -> Standings | None:
    """The user's, as they were when `last` was the latest row."""
    standings: dict[str, Standings] = {}
    apply_changes(standings, _changes(session, "user_id = ? AND number <= ?", user_id, last))
    return standings.get(user_id)


def apply_changes(standings: dict[str, Standings], changes: Changes) -> None:
    """A user's are replaced whole, so another thread may read them meanwhile."""
    for user_id, (changed, last) in changes.items():
        before = standings.get(user_id, Standings({}, 0))
        places = {poi_id: one for poi_id, one in {**before.places, **changed}.items() if one}
        standings[user_id] = Standings(places, max(before.last, last))


def _changes(session: Session, where: str, *values: object) -> Changes:
    # In the order of the table's index, so that nothing has to be sorted.
    columns = "user_id, poi_id, kind"
    groups = session.sql.select(
        FEEDBACK,
        f"{columns}, max(time), max(number), count(*)",
        f"{where} GROUP BY {columns} HAVING kind <> 'shown' OR count(*) >= {SHOWINGS_TO_GIVE_WAY} ORDER BY {columns}",
        *values,
    )
    changes: Changes = {}
    for user_id, own in ((user_id, list(own)) for user_id, own in groupby(groups, lambda row: row[0])):
        places = {sys.intern(poi_id): _standing(rows) for poi_id, rows in groupby(own, lambda row: row[1])}
        changes[user_id] = places, max(row[4] for row in own)
    return changes


def _standing(groups: Iterable[Any]) -> Standing | None:
    """From one user's and place's rows, summed up by kind."""
    latest = max(groups, key=lambda row: (row[2] in MARKS, row[2] != "shown", *row[3:5]))
    _, _, kind, moment, _, count = latest
    if kind in ("clicked", "cleared"):
        return None
    return Standing(sys.intern(kind), moment // MICROSECONDS, count * (kind == "shown"))
