"""Transactions on the tables that hold cities' records, in SQLite or in PostgreSQL.

The SQL is plain and the same for both. SQLAlchemy is slow to import, so it only pools PostgreSQL's connections.
"""

import os
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poi_dagster.common.files import digest
from poi_dagster.errors import DamagedFile, PoiError, StoreUnavailable

if TYPE_CHECKING:
    import sqlalchemy as sa

URL_VARIABLE, PASSWORD_VARIABLE = "POI_CHECKINS_URL", "POI_POSTGRES_PASSWORD"
HEADS, ENTRIES = "poi_records", "poi_entries"
CHECKINS, CORRECTIONS, CLIENT_IDS = "poi_received_checkins", "poi_corrections", "poi_client_ids"
FEEDBACK = "poi_received_feedback"
_TEXT, _INTEGER, _REAL = "TEXT", "BIGINT", "DOUBLE PRECISION"
COLUMNS = {
    HEADS: {"id": _TEXT, "version": _INTEGER, "revision": _INTEGER},
    ENTRIES: {"name": _TEXT, "value": _TEXT},
    CHECKINS: {
        **{"user_id": _TEXT, "poi_id": _TEXT, "time": _INTEGER, "local_time": _INTEGER, "category": _TEXT},
        **{"latitude": _REAL, "longitude": _REAL, "name": _TEXT, "address": _TEXT},
    },
    CORRECTIONS: {"kind": _TEXT, "key": _TEXT, "value": _TEXT},
    CLIENT_IDS: {"key": _TEXT},  # a hash of the user's id and the check-in's
    FEEDBACK: {"user_id": _TEXT, "poi_id": _TEXT, "kind": _TEXT, "time": _INTEGER, "request_id": _TEXT},
}
"""Each table also has the column `city`, and those in `_NUMBERED` have `number`."""
_NUMBERED = (CHECKINS, CORRECTIONS, FEEDBACK)
_UNIQUE = {
    HEADS: "city",
    ENTRIES: "city, name",
    CHECKINS: "city, user_id, poi_id, time",
    CLIENT_IDS: "city, key",
    FEEDBACK: "city, user_id, poi_id, kind, time, request_id",
}
CACHE, HOLDERS, RETIRED = "poi_cache", "poi_holders", "poi_retired_records"
_SHARED_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS {CACHE} (key TEXT PRIMARY KEY, owner TEXT, value TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS {CACHE}_by_owner ON {CACHE} (owner);
    CREATE TABLE IF NOT EXISTS {HOLDERS} (name TEXT PRIMARY KEY, city TEXT NOT NULL, holder TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS {RETIRED} (id TEXT PRIMARY KEY)
"""
"""Only in PostgreSQL: what machines that share no disk must tell each other."""
_NOTICE_A_DEAD_MACHINE = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 60000
"""
"""It closes no connection, and the server would keep its locks for over two hours. This makes it a minute."""
_CONNECTING = {"connect_timeout": 5}
_ROWS_AT_A_TIME, _PAGE_BYTES = 1000, 4096


class Transaction:
    """On one city's rows. A table that is `lacking` gives no row, not even a count."""

    def __init__(self, cursor: Any, city: str, lacking: Collection[str] = ()) -> None:
        self._cursor, self.city, self._lacking = cursor, city, lacking

    def execute(self, statement: str, *values: object) -> list[Any]:
        is_sqlite = isinstance(self._cursor, sqlite3.Cursor)
        self._cursor.execute(statement if is_sqlite else statement.replace("?", "%s"), values)
        return list(self._cursor.fetchall()) if self._cursor.description else []

    def select(self, table: str, columns: str, where: str = "TRUE", *values: object) -> list[Any]:
        """`where` may end in a GROUP BY or an ORDER BY."""
        if table in self._lacking:
            return []
        return self.execute(f"SELECT {columns} FROM {table} WHERE city = ? AND {where}", self.city, *values)

    def select_among(
        self,
        table: str,
        columns: str,
        column: str,
        among: Iterable[str],
        where: str = "TRUE",
        *values: object,
    ) -> list[Any]:
        """Of the rows that have one of these texts in `column`."""
        texts, rows = list(dict.fromkeys(among)), []
        for start in range(0, len(texts), _ROWS_AT_A_TIME):
            some = texts[start : start + _ROWS_AT_A_TIME]
            marks = ", ".join("?" * len(some))
            rows += self.select(table, columns, f"{column} IN ({marks}) AND {where}", *some, *values)
        return rows

    def delete(self, table: str, where: str = "TRUE", *values: object) -> None:
        self.execute(f"DELETE FROM {table} WHERE city = ? AND {where}", self.city, *values)

    def insert(self, table: str, rows: Sequence[Sequence[object]], returning: str = "") -> list[Any]:
        """Leaves out those that the table has, and returns these columns of the others."""
        columns, returned = ["city", *COLUMNS[table]], []
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            some = rows[start : start + _ROWS_AT_A_TIME]
            marks = ", ".join([f"({', '.join('?' * len(columns))})"] * len(some))
            returned += self.execute(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES {marks} ON CONFLICT DO NOTHING"
                + f" RETURNING {returning}" * bool(returning),
                *(value for row in some for value in (self.city, *row)),
            )
        return returned

    def rows(self, table: str) -> list[Any]:
        """All, as `insert` takes them."""
        columns = ", ".join(f"CAST({name} AS {kind})" for name, kind in COLUMNS[table].items())
        return self.select(table, columns, "TRUE" + " ORDER BY number" * (table in _NUMBERED))


class Sqlite:
    """It has no write-ahead log, so between two commits the one file is whole, and can be copied."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def __str__(self) -> str:
        return str(self.file)

    @contextmanager
    def transaction(self, city: str, writes: bool = False) -> Iterator[Transaction]:
        """A file that is not there reads as one with no rows. It is opened each time, since it may be replaced."""
        is_there = writes or self.file.exists()
        with self._connected("rw" if is_there else "memory") as connection:
            setup = (
                "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; BEGIN IMMEDIATE"
                if writes
                else "BEGIN"
            )
            connection.executescript(setup if is_there else _schema(for_sqlite=True))
            has_tables, has_feedback = connection.execute(
                f"SELECT count(*), max(name = '{FEEDBACK}') FROM sqlite_master"
            ).fetchone()
            # SQLite would read zeros in place of the end of a last page that is cut short.
            if is_there and (not has_tables or self.file.stat().st_size % _PAGE_BYTES):
                raise DamagedFile(self.file)
            # A record from before there was feedback gets the table with its next write. It may be read-only.
            for statement in _schema(for_sqlite=True).split(";") if writes and not has_feedback else ():
                connection.execute(statement)
            yield Transaction(connection.cursor(), city, () if writes or has_feedback else (FEEDBACK,))
            connection.commit()

    def create(self) -> None:
        with self._connected("rwc") as connection:
            connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; BEGIN; {_schema(True)}; COMMIT")

    def vacuum(self) -> None:
        """Clears deleted rows out of the free space."""
        with self._connected("rw") as connection:
            connection.execute("VACUUM")

    def verify(self) -> None:
        """Reads every page."""
        with self._connected("rw") as connection:
            if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise DamagedFile(self.file)

    @contextmanager
    def _connected(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self.file.as_uri()}?mode={mode}"
            with closing(sqlite3.connect(address, 30, isolation_level=None, uri=True)) as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_CORRUPT,
                sqlite3.SQLITE_NOTADB,
            ):
                raise DamagedFile(self.file) from None
            raise unavailable(self, error) from None


class ServerLock:
    """One of PostgreSQL's advisory locks. It lasts as long as its connection."""

    def __init__(self, database: "Postgres", connection: Any, name: str) -> None:
        self._database, self._connection, self._key = database, connection, int(digest(name)[:15], 16)

    def acquire(self, wait: bool) -> bool:
        function = "pg_advisory_lock" if wait else "pg_try_advisory_lock"
        try:
            (is_held,) = self._connection.execute(f"SELECT {function}(%s)", [self._key]).fetchone()
        except self._connection.Error as error:
            raise unavailable(self._database, error) from None
        return wait or bool(is_held)


class Postgres:
    """The one that POI_CHECKINS_URL names."""

    def __init__(self, url: str) -> None:
        self._address = url, os.environ.get(PASSWORD_VARIABLE)

    def __str__(self) -> str:
        return f"The database at {URL_VARIABLE}"

    @property
    def engine(self) -> "sa.Engine":
        return _engine(*self._address)

    @contextmanager
    def transaction(self, city: str, writes: bool = False) -> Iterator[Transaction]:
        with self._connected() as connection:
            transaction = Transaction(connection.connection.cursor(), city)
            if writes:
                # Held until the commit, so that no later number becomes visible before an earlier one.
                transaction.execute("SELECT pg_advisory_xact_lock(?)", zlib.crc32(city.encode()))
            else:
                transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield transaction
            connection.connection.commit()

    def execute(self, statement: str, *values: object) -> list[Any]:
        """One statement that is on no city's record."""
        with self._connected() as connection:
            rows = Transaction(connection.connection.cursor(), "").execute(statement, *values)
            connection.connection.commit()
            return rows

    @contextmanager
    def lock(self, name: str) -> Iterator[ServerLock]:
        """Not yet acquired. It has a connection of its own, since a run holds it for hours."""
        with self._connected() as pooled:
            arguments, options = pooled.dialect.create_connect_args(self.engine.url)
            connection: Any = pooled.dialect.connect(*arguments, **options, autocommit=True, **_CONNECTING)
            connection.execute(f"{_NOTICE_A_DEAD_MACHINE}; SET statement_timeout = 0; SET lock_timeout = 0")
        with closing(connection):
            try:
                yield ServerLock(self, connection, name)
            finally:
                # The server would let go only a moment after the connection is closed.
                with suppress(connection.Error):
                    connection.execute("SELECT pg_advisory_unlock_all()")

    def is_locked(self, name: str) -> bool:
        with self.lock(name) as lock:
            return not lock.acquire(wait=False)

    def vacuum(self) -> None:
        """Not FULL, which would hold up every city's writes."""
        with self._connected() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(
                f"VACUUM (TRUNCATE false) {CHECKINS}, {FEEDBACK}, {CORRECTIONS}, {ENTRIES}, {CACHE}"
            )

    @contextmanager
    def _connected(self) -> Iterator["sa.Connection"]:
        import sqlalchemy as sa

        try:
            import psycopg
        except ImportError:
            raise PoiError(f"{URL_VARIABLE} needs a driver; install the extra 'postgres'.") from None
        try:
            with self.engine.connect() as connection:
                try:
                    yield connection
                except psycopg.Error:
                    connection.invalidate()  # It may be broken, so the pool must not take it back.
                    raise
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            raise unavailable(self, getattr(error, "orig", error)) from None


def unavailable(where: object, error: Exception) -> StoreUnavailable:
    cause = str(error).partition("\n")[0]  # The other lines may quote a row.
    return StoreUnavailable(f"{where} cannot be used ({cause}); fix that, and try again.")


def _schema(for_sqlite: bool) -> str:
    # A deleted row's number must not be given out again, or a reader who had seen it would miss the new row.
    number = "number INTEGER PRIMARY KEY AUTOINCREMENT" if for_sqlite else "number BIGSERIAL PRIMARY KEY"
    statements = []
    for table, columns in COLUMNS.items():
        parts = [number] * (table in _NUMBERED)
        parts += [f"{name} {kind} NOT NULL" for name, kind in ({"city": _TEXT} | columns).items()]
        parts += [f"UNIQUE ({_UNIQUE[table]})"] if table in _UNIQUE else []
        statements.append(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(parts)})")
    statements += [
        f"CREATE INDEX IF NOT EXISTS {name}_in_order ON {name} (city, number)" for name in _NUMBERED
    ]
    statements.append(f"CREATE INDEX IF NOT EXISTS {CORRECTIONS}_by_key ON {CORRECTIONS} (city, key)")
    return "; ".join(statements)


@cache
def _engine(text: str, password: str | None) -> "sa.Engine":
    import sqlalchemy as sa

    try:
        url = sa.make_url(text)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        url = url.set("postgresql+psycopg", password=url.password or password)
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args=_CONNECTING)
    except (sa.exc.ArgumentError, ValueError):
        raise PoiError(f"{URL_VARIABLE} is not like postgresql://user@host/database; fix it.") from None

    @sa.event.listens_for(engine, "connect")
    def watch(connection: Any, _: object) -> None:
        connection.execute(_NOTICE_A_DEAD_MACHINE)
        connection.commit()

    with engine.begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(CHECKINS.encode()))))
        # Even an index that exists would wait for every write to its table.
        tables = set(sa.inspect(connection).get_table_names())
        if not set(COLUMNS) <= tables:
            connection.exec_driver_sql(_schema(for_sqlite=False))
        if not {CACHE, HOLDERS, RETIRED} <= tables:
            connection.exec_driver_sql(_SHARED_SCHEMA)
    return engine
