"""Merges a backup into POI_HOME, which may be empty, damaged or in service.

The backup's choices and served release come back. What the home has received, corrected or forgotten since stays.
"""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import pandas as pd

from poi_dagster.common.progress import log
from poi_dagster.data.visits import seconds
from poi_dagster.errors import DamagedRecord
from poi_dagster.store.backup import Backup, Rows
from poi_dagster.store.database import CHECKINS, COLUMNS, CORRECTIONS, ENTRIES
from poi_dagster.store.home import Home
from poi_dagster.store.received.corrections import EVER, person
from poi_dagster.store.received.erasure import stored_tables
from poi_dagster.store.received.forgotten import FORGOTTEN, Forgotten, have_reloaded, mark_for_erasure
from poi_dagster.store.received.recovery import accept_loss
from poi_dagster.store.received.tombstones import read_tombstone
from poi_dagster.store.record import CHOICES, SERVED, Session
from poi_dagster.store.releases import LATEST, RELEASE, Releases
from poi_dagster.store.trials import restore_trial

Row = tuple[Any, ...]
Spans = dict[str, list[tuple[int, int]]]
"""By what `person` gives for a user, the first and last second of each deletion."""


def restore(home: Home, backup: Backup) -> None:
    """It can be cut short, and run again. Anyone forgotten whose rows came back is left pending, for an `Erasure`."""
    cities = sorted(backup.contents.received)
    with ExitStack() as locks:
        for city in cities:
            locks.enter_context(home.lock_all(city))
            locks.enter_context(Releases(home, city).lock())
            _make_writable(home, city)
        backup.put_back_files(home)
        for city in cities:
            _merge_record(home, city, backup)


def _make_writable(home: Home, city: str) -> None:
    """A lost record first gets back all that its stamps know, and so whom it had forgotten."""
    record = home.record(city)
    try:
        record.verify()
    except DamagedRecord:
        if not record.url and (stamp := record.stamps.read()) and stamp.in_postgres:
            raise  # Nothing is lost: only the database was not named.
        knows_the_rest = record.stamps.read_copy() is not None
        accept_loss(home, city)
        log.warning(
            "%s's record was lost or damaged, so check-ins that came after the backup may be missing.%s",
            city,
            " So is its copy in `stamps`: repeat each correction and `poi forget` since."
            * (not knows_the_rest),
        )


def _merge_record(home: Home, city: str, backup: Backup) -> None:
    rows, (once_forgotten, once_deleted) = backup.rows(city), read_tombstone(home, city)
    entries = {name: json.loads(value) for name, value in rows[ENTRIES]}
    tables = [
        *backup.tables(city, "checkins"),
        *(table for _, table in stored_tables(home, city, "checkins")),
    ]
    visits = [table[["user_id", "poi_id"]].assign(time=seconds(table["time"])) for table in tables]
    with home.record(city).writing(create=True) as session:
        forgotten = Forgotten.of(session).joined(Forgotten.parsed(city, entries.pop(FORGOTTEN, None)))
        (forgotten := forgotten.joined(once_forgotten)).save(session)
        visits += [_visits(rows[CHECKINS]), _visits(session.sql.rows(CHECKINS))]
        only_here, only_there = _merge_corrections(session, rows[CORRECTIONS], once_deleted)
        _merge_received(session, rows, forgotten, _spans(only_here), _spans(only_there))
        _merge_entries(session, entries)
        _mark_erased(session, visits, forgotten, _spans([*only_here, *only_there]))
        have_reloaded(session)


def _merge_corrections(
    session: Session, theirs: list[Row], once_deleted: list[Row]
) -> tuple[list[Row], list[Row]]:
    """The home's come last, and so count. Returns those that only the home had, and those that only the backup had."""
    stored = session.sql.rows(CORRECTIONS)
    own = stored + _without(once_deleted, stored)
    # Only an event's latest form is kept.
    events = {key for kind, key, _ in own if kind == "event"}
    theirs = [row for row in theirs if row[0] != "event" or row[1] not in events]
    only_here, only_there = _without(own, theirs), _without(theirs, own)
    if only_there or own != stored:
        session.sql.delete(CORRECTIONS)
        session.sql.insert(CORRECTIONS, theirs + only_here)
    return only_here, only_there


def _merge_received(
    session: Session, rows: Rows, forgotten: Forgotten, deleted_here: Spans, deleted_there: Spans
) -> None:
    """Each side loses the check-ins that only the other had deleted."""
    for (user_id,) in session.sql.select(CHECKINS, "DISTINCT user_id") if deleted_there else ():
        for span in deleted_there.get(person(user_id), ()):
            session.sql.delete(CHECKINS, "user_id = ? AND time BETWEEN ? AND ?", user_id, *span)
    gone = {
        user_id: [(EVER, -EVER)] if user_id in forgotten else deleted_here.get(person(user_id), [])
        for user_id in {row[0] for row in rows[CHECKINS]}
    }
    kept = [row for row in rows[CHECKINS] if not any(first <= row[2] <= last for first, last in gone[row[0]])]
    session.sql.insert(CHECKINS, kept)
    for table in rows.keys() - {CHECKINS, CORRECTIONS, ENTRIES}:
        session.sql.insert(table, rows[table])


def _merge_entries(session: Session, entries: dict[str, Any]) -> None:
    releases = {value["number"]: value for name, value in entries.items() if name.startswith(RELEASE)}
    own = {int(number): release for number, release in session.under(RELEASE).items()}
    numbers = _numbers(releases, own)
    restore_trial(session, entries, is_empty=not own)
    for number, release in releases.items():
        if numbers[number] not in own or number == entries.get(SERVED):
            renumbered = {name: numbers.get(release[name]) for name in ("number", "previous", "refresh_of")}
            session.put(f"{RELEASE}{numbers[number]}", release | renumbered)
    for name, value in entries.items():
        if name in (SERVED, LATEST):
            session.put(name, numbers.get(value))
        elif name == CHOICES or (not name.startswith(RELEASE) and session.get(name) is None):
            session.put(name, value)


def _numbers(theirs: dict[int, Any], own: dict[int, Any]) -> dict[int, int]:
    """What each of the backup's numbers becomes. A city that was deleted and built again has reused them."""

    def pins(release: Any) -> str:
        return json.dumps([release["artifacts"], release["refreshed"]], sort_keys=True)

    # A refresh may name a release that has been pruned.
    named = {*theirs, *filter(None, (release["refresh_of"] for release in theirs.values()))}
    if all(pins(own[number]) == pins(theirs[number]) for number in own.keys() & theirs.keys()):
        return {number: number for number in named}
    known = {pins(release): number for number, release in own.items()}
    return {n: (n in theirs and known.get(pins(theirs[n]))) or max(own) + n for n in named}


def _mark_erased(session: Session, visits: list[pd.DataFrame], forgotten: Forgotten, deleted: Spans) -> None:
    """Each user who is forgotten, or whose past was erased, and who is in these tables all the same."""
    if not forgotten.hashes and not deleted:
        return
    table = pd.concat([table for table in visits if len(table)] or visits, ignore_index=True)
    places, times = table["poi_id"].to_numpy(), table["time"].to_numpy()
    for key, own in table.groupby("user_id").indices.items():
        user_id = str(key)
        pasts = [last for first, last in deleted.get(person(user_id), ()) if first == EVER]
        if user_id in forgotten:
            mark_for_erasure(session, user_id, None, places[own])
        elif pasts and times[own].min() <= max(pasts):
            mark_for_erasure(session, user_id, max(pasts), places[own])


def _visits(received: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(received, columns=list(COLUMNS[CHECKINS]))[["user_id", "poi_id", "time"]]


def _spans(corrections: Iterable[Row]) -> Spans:
    spans: Spans = {}
    for kind, key, value in corrections:
        if kind == "deletion":
            spans.setdefault(key, []).append(tuple(json.loads(value)))
    return spans


def _without(rows: list[Row], others: list[Row]) -> list[Row]:
    """Each of the others takes out the first row like it."""
    left, kept = Counter(others), []
    for row in rows:
        left[row] -= 1
        kept += [row] * (left[row] < 0)
    return kept
