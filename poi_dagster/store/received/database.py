"""Where a city keeps what it receives: in SQLite in its folder, or in a PostgreSQL that replicas share."""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from poi_dagster.common.progress import log
from poi_dagster.data.checkin import IDENTITY, Checkin
from poi_dagster.errors import PoiError, UnknownCity
from poi_dagster.store.home import Home, held
from poi_dagster.store.received.location import PASSWORD_VARIABLE, URL_VARIABLE, Location

_TYPES = {str: sa.Text, int: sa.BigInteger, float: sa.Double}
_SCHEMA = sa.MetaData()


def _numbered(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(
        name,
        _SCHEMA,
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("city", sa.Text, nullable=False),
        *parts,
        sa.Index(f"{name}_in_order", "city", "number"),
        # A deleted row's number must not be given out again, or a reader who had seen it would miss the new row.
        sqlite_autoincrement=True,
    )


CHECKINS = _numbered(
    "poi_received_checkins",
    *(sa.Column(name, _TYPES[kind], nullable=False) for name, kind in Checkin.__annotations__.items()),
    sa.UniqueConstraint("city", *IDENTITY),
)
CORRECTIONS = _numbered(
    "poi_corrections", sa.Column("kind", sa.Text), sa.Column("key", sa.Text), sa.Column("value", sa.JSON)
)
CLIENT_IDS = sa.Table(
    "poi_client_ids",
    _SCHEMA,
    sa.Column("city", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),  # a hash of the user's id and the check-in's
)


class StoreUnavailable(PoiError):
    """The database did not do as it was asked. Sending the same request again is safe."""


class Database(Location):
    """One city's. Numbers become visible in rising order, so a reader need only keep the last that it saw."""

    def __init__(self, home: Home, city: str, local: bool = False) -> None:
        super().__init__(home, city, local)
        self._choices = home.folder(city) / "choices.json"
        self._opened: tuple[sa.Engine, int] | None = None
        if not local:
            self._refuse_if_moved()
        if self.url and self.file.exists():
            self._move_in(Database(home, city, local=True))

    def rows(self, query: sa.Select, **values: object) -> list[sa.Row]:
        """Reading makes no SQLite file."""
        if not self.url and not self.file.exists():
            return []
        with self._plain_errors(), self._engine.begin() as connection:
            return list(connection.execute(query, {"of_city": self.city} | values))

    @contextmanager
    def writing(self, must_exist: bool = True) -> Iterator[sa.Connection]:
        """A transaction that is on disk once it ends. With `must_exist`, a city that is being deleted refuses it."""
        try:
            with self._plain_errors():
                self._refuse_if_deleted(must_exist)
                if self.url and not self._marker.exists():
                    self._marker.touch()
                with self._engine.begin() as connection:
                    self._take_turn(connection)
                    self._refuse_if_deleted(must_exist)
                    yield connection
                self._refuse_if_moved()
                # The system's own time stamps are too coarse to tell two commits apart.
                with self.signal.open("a"), suppress(PermissionError):
                    os.utime(self.signal, ns=(time.time_ns(),) * 2)
        except StoreUnavailable:
            self._refuse_if_deleted(must_exist)
            raise

    def insert(
        self, connection: sa.Connection, table: sa.Table, rows: list[dict], *returned: str
    ) -> list[sa.Row]:
        """Leaves out those that the table has, and returns these columns of the others."""
        statement = _insertion(connection.dialect.name, table, returned or ("city",))
        return (
            list(connection.execute(statement, [row | {"city": self.city} for row in rows])) if rows else []
        )

    def delete_all(self) -> None:
        """All that is in PostgreSQL. A SQLite file goes with the city's folder."""
        if self.url:
            with self._plain_errors(), self._engine.begin() as connection:
                self._take_turn(connection)
                for table in _SCHEMA.sorted_tables:
                    connection.execute(table.delete().where(table.c.city == self.city))
            self.vacuum()

    def vacuum(self) -> None:
        """Clears deleted check-ins out of the database's free space."""
        if not self.url and not self.file.exists():
            return
        with self._plain_errors(), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if self.url:
                # Not FULL, which would hold up every city's writes.
                connection.exec_driver_sql(f"VACUUM (TRUNCATE false) {CHECKINS.name}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StoreUnavailable(f"Another program keeps {self.file} busy; close it, and try again.")

    def _take_turn(self, connection: sa.Connection) -> None:
        """Held until the commit, so that no later number becomes visible before an earlier one."""
        if self.url:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(self.city.encode()))))

    def _refuse_if_deleted(self, must_exist: bool) -> None:
        if must_exist and not self._choices.exists():
            raise UnknownCity(f"{self.city} has been deleted.", "city")

    def _refuse_if_moved(self) -> None:
        """Going on with SQLite would leave check-ins out of a training, or out of `poi forget`."""
        if not self.url and self._marker.exists():
            raise StoreUnavailable(
                f"{self.city} keeps its received check-ins in PostgreSQL; set {URL_VARIABLE} or, if they are gone "
                f"for good, delete {self._marker}."
            )

    def _move_in(self, local: "Database") -> None:
        with self.home.lock(self.city, "received"):
            if not self.file.exists():
                return
            # Only once PostgreSQL answers. From here on, a service that still writes to the file acknowledges nothing.
            self.rows(sa.select(1))
            with self.writing(must_exist=False) as connection:
                for table in _SCHEMA.sorted_tables:
                    columns = [column for column in table.c if column.name != "number"]
                    rows = local.rows(sa.select(*columns).order_by(*table.primary_key))
                    self.insert(connection, table, [row._asdict() for row in rows])
            local._engine.dispose()
            for file in self.file.parent.glob(f"{self.file.name}*"):
                file.unlink()
        log.info("Moved the received check-ins and corrections of %s to PostgreSQL.", self.city)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, OSError) as error:
            # Only the first line, since the rest may quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            where = f"The database at {URL_VARIABLE}" if self.url else str(self.file)
            raise StoreUnavailable(f"{where} cannot be used ({cause}); fix that, and try again.") from None

    @property
    def _engine(self) -> sa.Engine:
        if self.url:
            return _postgres(self.url, os.environ.get(PASSWORD_VARIABLE))
        # A city can be deleted and built again, and what went to the old file would then be lost.
        with suppress(FileNotFoundError):
            if self._opened and self._opened[1] == self.file.stat().st_ino:
                return self._opened[0]
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self.file)), connect_args={"timeout": 30}
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        # Two processes must not both switch a new file to WAL mode, or both create its tables. A lock in the city's
        # own folder would make that folder again after `poi delete`.
        with held(self.home.path / "cities" / ".received.lock", "another process"):
            _SCHEMA.create_all(engine)
        self._opened = engine, self.file.stat().st_ino
        return engine


def of_city(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.city == sa.bindparam("of_city")


@cache
def _insertion(dialect: str, table: sa.Table, returned: tuple[str, ...]) -> sa.Executable:
    insert = postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)
    return insert.on_conflict_do_nothing().returning(*(table.c[name] for name in returned))


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")


@cache
def _postgres(text: str, password: str | None) -> sa.Engine:
    try:
        url = sa.make_url(text)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        url = url.set("postgresql+psycopg", password=url.password or password)
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 5})
    except (sa.exc.ArgumentError, ValueError):
        raise PoiError(f"{URL_VARIABLE} is not like postgresql://user@host/database; fix it.") from None
    except ImportError:
        raise PoiError(f"{URL_VARIABLE} needs a driver; install the extra 'postgres'.") from None
    with engine.begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(CHECKINS.name.encode()))))
        _SCHEMA.create_all(connection)
    return engine
