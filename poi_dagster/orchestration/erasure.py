"""Deletes a city, or takes what may show one person out of Dagster's history.

Dagster has no call that changes an event or wipes a partition, so this edits its tables, in SQLite and PostgreSQL.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.instance import RUNLESS_RUN_ID
from dagster._core.storage.event_log import schema
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from poi_dagster.errors import PoiError
from poi_dagster.orchestration.history import CITIES, execute_sql
from poi_dagster.resources.store import CITY_TAG
from poi_dagster.settings.schema import BUILT_IN_CITIES
from poi_dagster.store.home import Home
from poi_dagster.store.received.erasure import shows_a_user
from poi_dagster.store.received.forgotten import Forgotten

_EVENTS, _LATEST = schema.SqlEventLogStorageTable.c, schema.AssetKeyTable.c
Column = tuple[sa.Column, sa.ColumnElement[bool]]
"""A column of JSON, and which of its rows to look at."""


def remove_city(instance: dg.DagsterInstance, home: Home, city: str) -> None:
    home.remove_city(city)
    for run in instance.get_runs(dg.RunsFilter(tags={CITY_TAG: city})):
        instance.delete_run(run.run_id)
    events, tags = schema.SqlEventLogStorageTable, schema.AssetEventTagsTable
    checks, assets = schema.AssetCheckExecutionsTable, schema.AssetKeyTable
    its_events = sa.select(events.c.id).where(events.c.partition == city)
    execute_sql(
        instance,
        tags.delete().where(tags.c.event_id.in_(its_events)),
        events.delete().where(events.c.partition == city),
        checks.delete().where(checks.c.partition == city),
        assets.update().where(_is_latest_of(city)).values(last_materialization=None, last_run_id=None),
        assets.update().values(cached_status_data=None),
    )
    if city not in BUILT_IN_CITIES:
        instance.delete_dynamic_partition(str(CITIES.name), city)
    # This also clears the databases' free space.
    erase_history(instance, [city], Forgotten(city))


def erase_history(instance: dg.DagsterInstance, cities: list[str], forgotten: Forgotten) -> None:
    """A sample does not say whose it is, so all of these cities' samples go. The runs and their figures stay."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        raise PoiError("Dagster's history is not in SQLite or PostgreSQL; delete the city's runs in the UI.")
    runs = instance.get_run_ids(dg.RunsFilter(tags={CITY_TAG: cities}))
    of_runs = _EVENTS.run_id.in_(sa.bindparam("runs", runs, expanding=True, literal_execute=True))
    events = _EVENTS.event, of_runs | _EVENTS.partition.in_(cities)
    latest = _LATEST.last_materialization, sa.or_(*map(_is_latest_of, cities))
    _erase(storage.index_connection, [events, latest], forgotten)
    for run_id in [*runs, RUNLESS_RUN_ID] if storage.is_run_sharded else ():
        _erase(partial(storage.run_connection, run_id), [events], forgotten)


def _is_latest_of(city: str) -> sa.ColumnElement[bool]:
    return _LATEST.last_materialization.contains(f'"partition": "{city}"', autoescape=True)


def _erase(
    connect: Callable[[], AbstractContextManager[sa.Connection]], columns: list[Column], forgotten: Forgotten
) -> None:
    changed = set()
    with connect() as connection:
        for column, chosen in columns:
            table = column.table
            may_show = sa.or_(*(column.contains(text) for text in ("MarkdownMetadata", "Failure", "Error")))
            rows = connection.execute(sa.select(table.c.id, column).where(chosen, may_show)).all()
            for row_id, text in rows:
                if (clean := _cleaned(event := json.loads(text), forgotten)) != event:
                    connection.execute(table.update().filter_by(id=row_id), {column.name: json.dumps(clean)})
                    changed.add(table.name)
        url = connection.engine.url
        # Until it is vacuumed, a database keeps the old rows in its free space. FULL would hold up every run.
        for name in changed if url.get_backend_name() == "postgresql" else ():
            connection.exec_driver_sql(f"VACUUM (TRUNCATE false) {name}")
    if url.get_backend_name() == "sqlite":
        with closing(sqlite3.connect(str(url.database), timeout=60, isolation_level=None)) as database:
            database.execute("VACUUM")
            if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise PoiError(
                    f"Another program keeps {url.database} busy; stop it, and run `poi forget` again."
                )


def _cleaned(value: Any, forgotten: Forgotten) -> Any:
    match value:
        case dict():
            return {name: _cleaned(part, forgotten) for name, part in value.items()}
        case list():
            return [_cleaned(part, forgotten) for part in value if not _is_sample(part)]
        case str():
            # A failure's message may quote a cell.
            return re.sub(
                r"'([^']+)'", lambda cell: "'(forgotten)'" if cell[1] in forgotten else cell[0], value
            )
    return value


def _is_sample(value: Any) -> bool:
    match value:
        case {"label": str(title), "entry_data": {"md_str": str(markdown)}}:
            return shows_a_user(title, markdown)
    return False
