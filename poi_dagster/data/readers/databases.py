"""A table or a query, named by a SQLAlchemy URL. The password is never part of the URL."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_plus

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.readers import limits
from poi_dagster.errors import PoiError

PASSWORD_VARIABLE = "POI_DATABASE_PASSWORD"
EXAMPLE = "postgresql://user@host/database?table=visits"
SECRET = re.compile(r"(?i)://[^/:]*:.*@|(?:pass\w*|pwd|secret|token)(?:=|%3D)")
_held: list[dict[str, tuple[pd.DataFrame, str]]] = []


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+]+://", source) is not None


def checked_url(text: str, folder: Path) -> str:
    """The URL as it may be stored. A SQLite file is taken to be relative to `folder`."""
    url, _, query = _parsed(text)
    if url.get_backend_name() != "sqlite":
        return text
    url = url.set(database=str((folder / Path(url.database or "").expanduser()).absolute()))
    return url.render_as_string() + (f"{'&' if url.query else '?'}query={quote(query)}" if query else "")


def shown_name(text: str) -> str:
    url, table, _ = _parsed(text)
    return f"{f'table {table}' if table else 'the query'} in {Path(url.database or url.host or '').name}"


@contextmanager
def read_once() -> Iterator[None]:
    """Inside it each table is fetched once, so rows that arrive during a run do not make the run stale."""
    _held.append({})
    try:
        yield
    finally:
        _held.pop()


def read_database(text: str) -> pd.DataFrame:
    return _read(text)[0]


def database_digest(text: str) -> str:
    """It follows the rows, and not their order."""
    if _held or _parsed(text)[0].get_backend_name() != "postgresql":
        return _read(text)[1]
    # Schedules and sensors ask often, so the rows stay on the server.
    with _connected(text) as (link, source):
        return _postgresql_digest(link, source)


def frame_digest(rows: pd.DataFrame) -> str:
    return digest([list(map(str, rows.columns)), hashlib.sha256(_row_hashes(rows)).hexdigest()])


def _read(text: str) -> tuple[pd.DataFrame, str]:
    """The rows, and the digest of those very rows."""
    held = _held[0] if _held else {}
    if text not in held:
        with _connected(text) as (link, source):
            rows = _fetch(link, source)
            is_postgresql = link.dialect.name == "postgresql"
            held[text] = rows, _postgresql_digest(link, source) if is_postgresql else frame_digest(rows)
    return held[text]


def _postgresql_digest(link: Any, source: Any) -> str:
    import sqlalchemy as sql

    columns = list(link.execute(sql.select(sql.text("*")).select_from(source).limit(0)).keys())
    hashes = sql.text("count(*), sum(hashtextextended(CAST(ROW(source.*) AS text), 0))")
    return digest([columns, list(map(str, link.execute(sql.select(hashes).select_from(source)).one()))])


def _row_hashes(rows: pd.DataFrame) -> Any:
    return pd.util.hash_pandas_object(rows.apply(_hashable), index=False).to_numpy()


def _hashable(cells: pd.Series) -> pd.Series:
    return cells.astype(str) if cells.dtype == object else cells


def _parsed(text: str) -> tuple[Any, str | None, str | None]:
    import sqlalchemy as sql  # slow to import

    # A query comes last and is taken as typed, since SQL is full of characters that a URL would change.
    address, *rest = re.split(r"[?&]query=", text, maxsplit=1)
    if SECRET.search(address) or re.search(r"(?i)&pass\w*=", text):
        raise PoiError(
            f"The database URL holds a password, which would be stored; put it in {PASSWORD_VARIABLE}."
        )
    try:
        # SQLAlchemy's default driver for PostgreSQL differs between its releases.
        url = sql.make_url(re.sub("^postgres(?:ql)?:", "postgresql+psycopg:", address))
        url.get_dialect()
    except (sql.exc.ArgumentError, ValueError):
        raise PoiError(
            f"This {text.partition(':')[0]}:// address is not a database URL that SQLAlchemy knows; "
            f"give a file, or write it like {EXAMPLE}."
        ) from None
    table = url.query.get("table")
    query = rest and (rest[0] if re.search(r"\s", rest[0]) else unquote_plus(rest[0]))
    if bool(table) == bool(query) or isinstance(table, tuple):
        raise PoiError(
            "A database URL names one table or one query; end it in ?table=NAME or ?query=SELECT ..."
        )
    return url, table, query or None


@contextmanager
def _connected(text: str) -> Iterator[tuple[Any, Any]]:
    """A connection and the source to select from, which is within the limit of rows."""
    import sqlalchemy as sql

    _, table, query = _parsed(text)
    schema, _, table = (table or "").rpartition(".")
    source: Any = (
        sql.text(query.rstrip("; \n").replace(":", r"\:") + "\n").columns().subquery("source")
        if query
        else sql.table(table, schema=schema or None).alias("source")
    )
    capped: Any = (
        sql.select(sql.literal_column("1").label("one")).select_from(source).limit(limits.MAX_ROWS + 1)
    )
    with connection(text) as (link, _):
        count = link.scalar(sql.select(sql.func.count()).select_from(capped.subquery()))
        limits.check_rows(count or 0, shown_name(text))
        yield link, source


@contextmanager
def connection(text: str, writes: bool = False) -> Iterator[tuple[Any, str]]:
    """And the name of the table, if the URL has one. Unless it `writes`, it can change nothing."""
    import sqlalchemy as sql

    (url, table, _), name = _parsed(text), shown_name(text)
    url, password = url.difference_update_query(["table"]), os.environ.get(PASSWORD_VARIABLE)
    backend, options = url.get_backend_name(), dict[str, Any](stream_results=not writes)
    if backend == "sqlite":
        mode = "mode=rwc&timeout=60" if writes else "mode=ro"
        url = url.set(database=f"file:{quote(url.database or '')}").update_query_string(f"{mode}&uri=true")
    elif password:
        url = url.set(password=password)
    if backend == "postgresql":
        url = url.set(query={"connect_timeout": "10", **url.query})
        # One snapshot serves the count, the rows and their digest.
        options |= {} if writes else {"postgresql_readonly": True, "isolation_level": "REPEATABLE READ"}
    failures: tuple[type[Exception], ...] = (sql.exc.SQLAlchemyError,)
    try:
        engine = sql.create_engine(url, poolclass=sql.NullPool)
        failures += (engine.dialect.loaded_dbapi.Error,)
        with engine.connect().execution_options(**options) as link:
            yield link, table or ""
    except ImportError as error:
        package = "psycopg[binary]" if error.name == "psycopg" else error.name
        raise PoiError(f"{name} needs a database driver; install it with: pip install '{package}'") from None
    except failures as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
        cause = cause.replace(password, "***") if password else cause
        mend = "check the URL" if backend == "sqlite" else f"check the URL and {PASSWORD_VARIABLE}"
        # Without its cause, so that no traceback can show the connection's arguments.
        raise PoiError(f"{name} cannot be {'written' if writes else 'read'} ({cause}); {mend}.") from None


def _fetch(link: Any, source: Any) -> pd.DataFrame:
    import sqlalchemy as sql

    result = link.execute(sql.select(sql.text("*")).select_from(source))
    columns = list(result.keys())
    # Objects keep a 19-digit id whole, which a float would not.
    parts = [pd.DataFrame(map(tuple, part), dtype=object) for part in result.partitions(100_000)]
    if not parts:
        return pd.DataFrame(columns=columns)
    rows = pd.concat(parts, ignore_index=True).apply(_in_utc)
    # A database promises no order, and the same rows must give the same result. A first column of
    # numbers is usually the key, whose order settles visits that share a time.
    key = pd.to_numeric(_hashable(rows[0]), errors="coerce")
    return rows.iloc[np.lexsort((_row_hashes(rows), key))].set_axis(columns, axis=1)


def _in_utc(cells: pd.Series) -> pd.Series:
    """A driver gives instants in the session's zone, which says nothing about the clock at the place."""
    first = next(iter(cells.dropna()), None)
    is_instant = isinstance(first, datetime) and first.tzinfo is not None
    return pd.to_datetime(cells, utc=True, errors="coerce") if is_instant else cells
