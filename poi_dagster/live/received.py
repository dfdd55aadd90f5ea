"""The check-ins that a city has received: in SQLite in its folder, or in a PostgreSQL that replicas share."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from poi_dagster.checkins.checkin import IDENTITY, Checkin
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.store.home import Home

URL_VARIABLE, PASSWORD_VARIABLE = "POI_CHECKINS_URL", "POI_POSTGRES_PASSWORD"
_TYPES = {str: sa.Text, int: sa.BigInteger, float: sa.Double}
TABLE = sa.Table(
    "poi_received_checkins",
    sa.MetaData(),
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("city", sa.Text, nullable=False),
    *(sa.Column(name, _TYPES[kind], nullable=False) for name, kind in Checkin.__annotations__.items()),
    sa.UniqueConstraint("city", *IDENTITY),
    sa.Index("poi_received_checkins_in_order", "city", "number"),
    # A deleted row's number must not be given out again, or a reader who had seen it would miss the new row.
    sqlite_autoincrement=True,
)
_OF_CITY = TABLE.c.city == sa.bindparam("of_city")
_READ = (
    sa.select(TABLE.c.number, *(TABLE.c[name] for name in Checkin._fields))
    .where(_OF_CITY, TABLE.c.number > sa.bindparam("after"), TABLE.c.number <= sa.bindparam("last"))
    .order_by(TABLE.c.number)
)
_INSERT = {
    "sqlite": sqlite.insert(TABLE).on_conflict_do_nothing().returning(*TABLE.c[*IDENTITY]),
    "postgresql": postgresql.insert(TABLE).on_conflict_do_nothing().returning(*TABLE.c[*IDENTITY]),
}
Identity = tuple[str, str, int]


class StoreUnavailable(PoiError):
    """The database did not do as it was asked. Sending the same check-ins again is safe."""


class Received:
    """One city's. Their numbers become visible in rising order, so a reader need only keep the last that it saw."""

    def __init__(self, home: Home, city: str, local: bool = False) -> None:
        """With `local`, those in the city's folder, whatever POI_CHECKINS_URL says."""
        self.home, self.city, self._city = home, city, {"of_city": city}
        self.url = None if local else os.environ.get(URL_VARIABLE)
        self.file = home.folder(city) / "received.sqlite"
        self.signal = home.folder(city) / "received.signal"
        """Its time changes after each commit. It is far cheaper to look at than the database."""
        self._marker = home.folder(city) / "received-in-postgres"
        self._opened: tuple[sa.Engine, int] | None = None
        if not local:
            self._refuse_if_moved()
        if self.url and self.file.exists():
            self._move_in(Received(home, city, local=True))

    def add(self, checkins: Sequence[Checkin]) -> set[Identity]:
        """Returns those that were new, once all are on disk."""
        if not checkins:
            return set()
        if self.url and not self._marker.exists():
            self._marker.touch()
        with self._transaction() as connection:
            if self.url:
                # Held until the commit, so that no later number becomes visible before an earlier one.
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(self.city.encode()))))
            rows = [checkin._asdict() | {"city": self.city} for checkin in checkins]
            stored = {(*row,) for row in connection.execute(_INSERT[connection.dialect.name], rows)}
        self._refuse_if_moved()
        # The system's own time stamps are too coarse to tell two commits apart.
        with self.signal.open("a"), suppress(PermissionError):
            os.utime(self.signal, ns=(time.time_ns(),) * 2)
        return stored

    def read(self, after: int = 0, last: int = 2**62) -> tuple[list[Checkin], int]:
        """Those numbered above `after` and up to `last`, in order of arrival, and the highest number."""
        if not self._exists:
            return [], after
        with self._transaction() as connection:
            rows = connection.execute(_READ, self._city | {"after": after, "last": last}).all()
        return [Checkin(*row[1:]) for row in rows], rows[-1][0] if rows else after

    def state(self) -> tuple[int, int, int]:
        """The highest number, how many there are, and the sum of their times. It changes whenever they do."""
        if not self._exists:
            return 0, 0, 0
        totals = sa.select(sa.func.max(TABLE.c.number), sa.func.count(), sa.func.sum(TABLE.c.time))
        with self._transaction() as connection:
            last, count, times = connection.execute(totals.where(_OF_CITY), self._city).one()
        return int(last or 0), count, int(times or 0)

    def knows(self, user_id: str) -> bool:
        if not self._exists:
            return False
        with self._transaction() as connection:
            theirs = sa.select(TABLE.c.number).where(_OF_CITY, TABLE.c.user_id == user_id).limit(1)
            return connection.scalar(theirs, self._city) is not None

    def erase(self, is_forgotten: Callable[[str], bool]) -> None:
        """Deletes these users' check-ins, and leaves no copy in the database's free space."""
        if not self._exists:
            return
        with self._transaction() as connection:
            users = connection.scalars(sa.select(TABLE.c.user_id).where(_OF_CITY).distinct(), self._city)
            gone = TABLE.c.user_id.in_(list(filter(is_forgotten, users)))
            deleted = connection.execute(TABLE.delete().where(_OF_CITY, gone), self._city).rowcount
        if deleted or not self.url:
            self._vacuum()

    def delete_all(self) -> None:
        """Those in PostgreSQL. A SQLite file goes with the city's folder."""
        if self.url:
            with self._transaction() as connection:
                connection.execute(TABLE.delete().where(_OF_CITY), self._city)
            self._vacuum()

    @property
    def _exists(self) -> bool:
        return bool(self.url) or self.file.exists()

    def _vacuum(self) -> None:
        with self._plain_errors(), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if self.url:
                connection.exec_driver_sql(f"VACUUM FULL {TABLE.name}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StoreUnavailable(f"Another program keeps {self.file} busy; close it, and try again.")

    def _refuse_if_moved(self) -> None:
        """Going on with SQLite would leave check-ins out of a training, or out of `poi forget`."""
        if not self.url and self._marker.exists():
            raise StoreUnavailable(
                f"{self.city} keeps its received check-ins in PostgreSQL; set {URL_VARIABLE} or, if they are gone "
                f"for good, delete {self._marker}."
            )

    def _move_in(self, local: "Received") -> None:
        with self.home.lock(self.city, "received"):
            if not self.file.exists():
                return
            # Only once PostgreSQL answers. From here on, a service that still writes to the file acknowledges nothing.
            self.state()
            self._marker.touch()
            checkins = local.read()[0]
            self.add(checkins)
            local._engine.dispose()
            for file in self.file.parent.glob(f"{self.file.name}*"):
                file.unlink()
        log.info("Moved %s received check-ins of %s to PostgreSQL.", f"{len(checkins):,}", self.city)

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            # Only the first line, since the rest may quote a row.
            cause = str(error.orig).partition("\n")[0]
            where = f"The database at {URL_VARIABLE}" if self.url else str(self.file)
            raise StoreUnavailable(f"{where} cannot be used ({cause}); mend that, and try again.") from None

    @property
    def _engine(self) -> sa.Engine:
        if self.url:
            return _postgres(self.url, os.environ.get(PASSWORD_VARIABLE))
        # A city can be deleted and built again, and what went to the old file would then be lost.
        if self._opened and self.file.exists() and self._opened[1] == self.file.stat().st_ino:
            return self._opened[0]
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self.file)), connect_args={"timeout": 30}
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        # Two processes must not both switch a new file to WAL mode, or both create its table.
        with self.home.lock(self.city, "received-setup"):
            TABLE.create(engine, checkfirst=True)
        self._opened = engine, self.file.stat().st_ino
        return engine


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
        raise PoiError(f"{URL_VARIABLE} is not like postgresql://user@host/database; mend it.") from None
    except ImportError:
        raise PoiError(f"{URL_VARIABLE} needs a driver; install the extra 'postgres'.") from None
    with engine.begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(TABLE.name.encode()))))
        TABLE.create(connection, checkfirst=True)
    return engine
