"""A city's record: its choices, releases, received check-ins, corrections and forgotten users, in one database.

It is the one part of a city that cannot be built again. So each use compares it with its stamp, and a record that is
missing, damaged, or older than it was is refused, never read as empty.
"""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.errors import DamagedFile, DamagedRecord, PoiError, StoreUnavailable, UnknownCity
from poi_dagster.settings.schema import checked_name
from poi_dagster.store.database import (
    COLUMNS,
    CORRECTIONS,
    ENTRIES,
    HEADS,
    RETIRED,
    URL_VARIABLE,
    Postgres,
    Sqlite,
    Transaction,
    unavailable,
)
from poi_dagster.store.stamps import Head, Stamp, Stamps

CHOICES, SERVED = "choices", "served"


class Session:
    """One transaction on a record. Its entries are JSON values under names."""

    def __init__(self, sql: Transaction) -> None:
        self.sql, self.head = sql, next((Head(*row) for row in sql.rows(HEADS)), None)
        """The head is as the transaction found it, and None for a city with no record."""

    def get(self, name: str) -> Any:
        return next((json.loads(row[0]) for row in self.sql.select(ENTRIES, "value", "name = ?", name)), None)

    def under(self, prefix: str) -> dict[str, Any]:
        """The entries whose names start so, by the rest of their names."""
        rows = self.sql.select(ENTRIES, "name, value", "name LIKE ?", f"{prefix}%")
        return {name.removeprefix(prefix): json.loads(value) for name, value in rows}

    def put(self, name: str, value: Any) -> None:
        """None removes the entry."""
        self.sql.delete(ENTRIES, "name = ?", name)
        self.sql.insert(ENTRIES, [] if value is None else [(name, json.dumps(value))])


class Record:
    """It is in the city's folder, or in the PostgreSQL that POI_CHECKINS_URL names, to which it then moves."""

    def __init__(self, home: Path, city: str) -> None:
        self.city, self.url = checked_name(city), os.environ.get(URL_VARIABLE)
        self.file, self.stamps = home / "cities" / city / "record.sqlite", Stamps(home, city)
        self.database = Postgres(self.url) if self.url else Sqlite(self.file)
        self.restores = 0
        """How often this object has seen the record go back together with its stamp, as in a restore of POI_HOME."""
        self._latest: Head | None = None

    def get(self, name: str) -> Any:
        with self.reading() as session:
            return session.get(name)

    def has(self, name: str) -> bool:
        """Whether it has the entry `choices` or `served`, or had it before it was damaged."""
        if (stamp := self.stamps.read()) and name in stamp.names:
            return True
        try:
            return self.get(name) is not None
        except DamagedRecord:
            return stamp is None

    def exists(self) -> bool:
        if self.stamps.file.exists() or self.file.exists():
            return True
        with self.reading() as session:
            return session.head is not None

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """All that it gives is of one moment."""
        with self._plain_errors():
            stamp, latest = self.stamps.read(), self._latest
            if not self._must_move(stamp):
                with self.database.transaction(self.city) as sql:
                    head = (session := Session(sql)).head
                    if (stamp is None and head is None) or (stamp and not _fault(head, stamp)):
                        self._note(head, latest)
                        yield session
                        return
            # The record may only have been made, moved or deleted just now, so it is judged again under the lock.
            with self._locked(), self.database.transaction(self.city) as sql:
                yield self._checked(Session(sql))

    @contextmanager
    def writing(self, create: bool = False, only_rows: bool = False) -> Iterator[Session]:
        """What it changes is on disk once it ends. Unless it is to `create` the record, a deleted city refuses it."""
        if self.stamps.are_read_only and not self.url:
            raise self._read_only()
        with self._plain_errors(), self._locked():
            if not self.url and not self.file.exists():
                with self.database.transaction(self.city) as sql:
                    self._first_head(self._checked(Session(sql)), create)
                self._create_file()
            with self.database.transaction(self.city, writes=True) as sql:
                session = self._checked(Session(sql))
                head = session.head or self._first_head(session, create)
                yield session
                head = Head(head.id, head.version + 1, head.revision + (not only_rows))
                _set_head(sql, head)
            self._latest = head
            if not self.stamps.are_read_only:
                self._stamp(head)

    def verify(self) -> None:
        """Reads all of a local one, and writes its copy again if that is not whole."""
        with self._plain_errors(), self._locked(), self.database.transaction(self.city) as sql:
            if self._checked(session := Session(sql)).head:
                if isinstance(self.database, Sqlite):
                    self.database.verify()
                if self.stamps.are_read_only:
                    return
                if self.stamps.read_copy() is None:
                    log.warning("%s was missing or damaged, and is being written again.", self.stamps.copy)
                self._write_stamps(session)

    @contextmanager
    def starting_again(self) -> Iterator[Session]:
        """Writes to whatever is left of it, which then counts as whole. A file that cannot be read is set aside."""
        with self._plain_errors(), self.stamps.lock():
            if self.file.exists():
                try:
                    with (local := Sqlite(self.file)).transaction(self.city):
                        local.verify()
                    if self.url:
                        self._move(None)
                except DamagedFile:
                    self.file.replace(self.set_aside)
                    self.file.with_name(f"{self.file.name}-journal").unlink(missing_ok=True)
            if not self.url and not self.file.exists():
                self._create_file()
            with self.database.transaction(self.city, writes=True) as sql:
                self._retire(sql)
                yield Session(sql)
                # Under a new id, a running service reads it all again.
                _set_head(sql, _new_head())
            with self.database.transaction(self.city) as sql:
                self._write_stamps(Session(sql))

    @property
    def set_aside(self) -> Path:
        return self.file.with_name(f"{self.file.name}.damaged")

    def delete_all(self) -> None:
        """The whole record, damaged or not. From then on a running service takes none of the city's check-ins."""
        with self._plain_errors(), self.stamps.lock():
            self._must_move(self.stamps.read())
            if self.url:
                with self.database.transaction(self.city, writes=True) as sql:
                    self._retire(sql)
                    _replace(sql, {})
            self.file.unlink(missing_ok=True)
            self.stamps.remove()
        if self.url:
            self.database.vacuum()

    def stamp_here(self) -> None:
        """For a record that other machines write to."""
        with self._plain_errors(), self._locked(), self.database.transaction(self.city) as sql:
            session, stamp = Session(sql), self.stamps.read()
            if session.head and not (stamp and _fault(session.head, stamp)):
                self._write_stamps(session)

    def _retire(self, sql: Transaction) -> None:
        """Tells other machines that the record which their stamps name went on purpose."""
        heads = (Session(sql).head, (stamp := self.stamps.read()) and stamp.head) if self.url else ()
        for head in filter(None, heads):
            sql.execute(f"INSERT INTO {RETIRED} VALUES (?) ON CONFLICT DO NOTHING", head.id)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self.stamps.lock():
            if self._must_move(stamp := self.stamps.read()):
                self._move(stamp)
            yield

    def _checked(self, session: Session) -> Session:
        """Call it holding the lock."""
        if (stamp := self.stamps.read()) and (fault := _fault(session.head, stamp)):
            raise self._damaged(fault, self.database)
        if session.head and not stamp and not self.stamps.are_read_only:
            if session.head.version:
                log.warning("%s was missing or damaged, and is being written again.", self.stamps.file)
            self._write_stamps(session)
        self._note(session.head, self._latest)
        return session

    def _note(self, head: Head | None, before: Head | None) -> None:
        """`before` is the latest that this object had seen when the transaction began."""
        if head and before and head.id == before.id and head.version < before.version:
            log.warning("%s's record has been put back to an earlier state, and is read again.", self.city)
            self.restores += 1
        if self._latest is before:
            self._latest = head

    def _first_head(self, session: Session, create: bool) -> Head:
        if not create:
            raise UnknownCity(f"{session.sql.city} has been deleted.", "city")
        return _new_head()

    def _create_file(self) -> None:
        """It gets its name only once it has a head, so that one without is known to be damaged."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.file) as draft:
            (database := Sqlite(draft)).create()
            with database.transaction(self.city, writes=True) as sql:
                _set_head(sql, _new_head())

    def _stamp(self, head: Head) -> None:
        stamp = self.stamps.read()
        if stamp and (stamp.head.id, stamp.head.revision) == (head.id, head.revision):
            self.stamps.write(stamp._replace(head=head))
        else:
            with self.database.transaction(self.city) as sql:
                self._write_stamps(Session(sql))

    def _write_stamps(self, session: Session) -> None:
        assert session.head
        rows = {table: session.sql.rows(table) for table in (ENTRIES, CORRECTIONS)}
        self.stamps.write_copy(rows)
        names = [name for name, _ in rows[ENTRIES] if name in (CHOICES, SERVED)]
        self.stamps.write(Stamp(session.head, bool(self.url), names))

    def _must_move(self, stamp: Stamp | None) -> bool:
        if not self.url and stamp and stamp.in_postgres:
            raise DamagedRecord(
                f"{self.city} keeps its record in PostgreSQL; set {URL_VARIABLE} or, if that database is gone for "
                f"good, go on without it with: poi doctor {self.city} --accept-loss"
            )
        return bool(self.url) and self.file.exists()

    def _move(self, stamp: Stamp | None) -> None:
        """From the file to PostgreSQL. If it is cut short, the next use finishes it."""
        # The file would stay, and a later copy of it could take the place of the check-ins received since.
        if self.stamps.are_read_only:
            raise self._read_only()
        with (
            Sqlite(self.file).transaction(self.city) as local,
            self.database.transaction(self.city, writes=True) as sql,
        ):
            own, there = Session(local).head, Session(sql).head
            if own and there and own.id != there.id:
                raise PoiError(
                    f"{self.database} has another city named {self.city}; name another database or, to use the one "
                    f"there, delete {self.file} and {self.stamps.file}."
                )
            is_newer = own and (not there or there.version < own.version)
            if stamp and (fault := _fault(own if is_newer else there, stamp)):
                raise self._damaged(fault, self.file)
            if is_newer:
                _replace(sql, {table: local.rows(table) for table in COLUMNS})
        with self.database.transaction(self.city) as sql:
            self._write_stamps(Session(sql))
        self.file.unlink()
        log.info("Moved the record of %s to PostgreSQL.", self.city)

    def _read_only(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"POI_HOME is read-only, so {self.city}'s record must be in PostgreSQL; move it there by running "
            f"`poi cities` with {URL_VARIABLE} set, where the home can be written."
        )

    def _damaged(self, fault: str, where: object) -> DamagedRecord:
        where = f"in the database at {URL_VARIABLE}" if isinstance(where, Postgres) else where
        return DamagedRecord(
            f"{self.city}'s record ({where}) {fault}; restore its latest copy or, to go on without the received "
            f"check-ins that it has lost, run: poi doctor {self.city} --accept-loss"
        )

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except DamagedFile as error:
            if error.path != self.file:
                raise
            raise self._damaged("is damaged", self.file) from None
        except OSError as error:
            raise unavailable(f"The record of {self.city}", error) from None


def _fault(head: Head | None, stamp: Stamp) -> str | None:
    """A record may be ahead of its stamp, which is written after it."""
    if head is None:
        return "is missing"
    if head.id != stamp.head.id:
        return "has been replaced by another"
    if (lost := stamp.head.version - head.version) > 0:
        return f"is an older copy, which lacks the last {lost:,} of its writes"
    return None


def _new_head() -> Head:
    return Head(uuid.uuid4().hex, 0, 0)


def _set_head(sql: Transaction, head: Head) -> None:
    sql.execute(
        f"INSERT INTO {HEADS} (city, id, version, revision) VALUES (?, ?, ?, ?) ON CONFLICT (city) DO UPDATE "
        "SET id = excluded.id, version = excluded.version, revision = excluded.revision",
        *(sql.city, *head),
    )


def _replace(sql: Transaction, rows: Mapping[str, Any]) -> None:
    for table in COLUMNS:
        sql.delete(table)
        sql.insert(table, rows.get(table, ()))
