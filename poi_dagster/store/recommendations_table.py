"""The SQL table that an app reads its users' lists from. Cities share it, and each has its own rows.

A city's record notes the table that it last wrote to, so that forgetting a user needs no datasets.yaml.
"""

import io
import zlib
from collections.abc import Callable
from typing import Any

import pandas as pd

from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import connection, shown_name
from poi_dagster.errors import PoiError
from poi_dagster.store.home import Home

WRITTEN_TO = "recommendations_table"
"""The entry of the record."""
ROWS_AT_A_TIME, USERS_AT_A_TIME = 50_000, 500


def replace_rows(home: Home, city: str, url: str | None, rows: pd.DataFrame) -> None:
    """In one transaction, so a reader sees the city's old rows or its new ones. None stands for no table."""
    if not url:
        return _note(home, city, None)
    with home.lock(city, "recommendations"), connection(url, writes=True) as (link, name):
        _create(link, table := _table(name), url)
        # Only now, since an address with a mistake in it would hold up every erasure.
        _note(home, city, url)
        link.execute(table.delete().where(table.c.city == city))
        for start in range(0, len(rows), ROWS_AT_A_TIME):
            _insert(link, table, rows[start : start + ROWS_AT_A_TIME])
        return link.commit()


def clear_users(home: Home, city: str, is_cleared: Callable[[str], bool]) -> None:
    if not (url := home.record(city).get(WRITTEN_TO)):
        return
    with connection(url, writes=True) as (link, name):
        if _columns(link, table := _table(name)) >= set(table.c.keys()):
            in_city = table.c.city == city
            users = link.scalars(table.select().with_only_columns(table.c.user_id).where(in_city).distinct())
            theirs = list(filter(is_cleared, users))
            for start in range(0, len(theirs), USERS_AT_A_TIME):
                some = theirs[start : start + USERS_AT_A_TIME]
                link.execute(table.delete().where(in_city, table.c.user_id.in_(some)))
            link.commit()


def _note(home: Home, city: str, url: str | None) -> None:
    if (earlier := (record := home.record(city)).get(WRITTEN_TO)) != url:
        if earlier:
            log.warning(
                "%s keeps its rows of %s, and forgetting a user no longer clears them.",
                shown_name(earlier),
                city,
            )
        with record.writing() as session:
            session.put(WRITTEN_TO, url)


def _table(name: str) -> Any:
    import sqlalchemy as sql  # slow to import

    schema, _, name = name.rpartition(".")
    # MySQL cannot index a text of any length.
    key = sql.Text().with_variant(sql.Unicode(256), "mysql", "mariadb")
    return sql.Table(
        name,
        sql.MetaData(),
        sql.Column("city", key, primary_key=True),
        sql.Column("user_id", key, primary_key=True),
        sql.Column("rank", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("poi_id", sql.Text, nullable=False),
        sql.Column("probability", sql.Double, nullable=False),
        sql.Column("method", sql.Text, nullable=False),
        sql.Column("release", sql.Integer, nullable=False),
        sql.Column("time", sql.DateTime(timezone=True), nullable=False),
        schema=schema or None,
    )


def _columns(link: Any, table: Any) -> set[str]:
    """As the database has them. A table that is not there has none."""
    import sqlalchemy as sql

    if not (inspector := sql.inspect(link)).has_table(table.name, table.schema):
        return set()
    return {column["name"] for column in inspector.get_columns(table.name, table.schema)}


def _create(link: Any, table: Any, url: str) -> None:
    import sqlalchemy as sql

    if not _columns(link, table):
        # Two cities' first runs may come to it together.
        if link.dialect.name == "postgresql":
            link.execute(sql.select(sql.func.pg_advisory_xact_lock(zlib.crc32(table.name.encode()))))
        link.execute(sql.schema.CreateTable(table, if_not_exists=True))
        link.commit()
    if lacking := set(table.c.keys()) - _columns(link, table):
        raise PoiError(
            f"{shown_name(url)} has no column {', '.join(sorted(lacking))}, so it was left as it is; name a table "
            "that does not exist yet, and it is made."
        )


def _insert(link: Any, table: Any, rows: pd.DataFrame) -> None:
    import pyarrow as pa
    from pyarrow import csv

    cells = pa.Table.from_pandas(rows[table.c.keys()], preserve_index=False)
    if link.dialect.driver != "psycopg":
        link.execute(table.insert(), cells.to_pylist())
        return
    # COPY is several times as fast.
    names = link.dialect.identifier_preparer
    csv.write_csv(cells, text := io.BytesIO(), csv.WriteOptions(include_header=False))
    target = f"{names.format_table(table)} ({', '.join(map(names.quote, cells.column_names))})"
    with link.connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv, ENCODING 'UTF8')") as copy:
        copy.write(text.getvalue())
