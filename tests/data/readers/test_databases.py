"""Tables that are not files, on SQLite and on a real PostgreSQL."""

import re
import sys
import tomllib
import traceback

import pandas as pd
import pytest
import sqlalchemy as sql

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.data.readers.databases import PASSWORD_VARIABLE, checked_url, read_once
from poi_dagster.data.readers.sources import content_digest
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from tests.support.commands import poi, poi_json
from tests.support.inputs import INPUTS, city_of
from tests.support.postgres import postgres
from tests.support.programs import ROOT, free_port

PASSWORD = "made/up:s3cret@%"
BASE = pd.read_csv(INPUTS / "base.csv")


class Database:
    def __init__(self, url, engine):
        self.url, self.engine, self.visits = url, engine, f"{url}?table=visits"

    def run(self, statement):
        with self.engine.begin() as link:
            link.exec_driver_sql(statement)


@pytest.fixture(scope="module")
def postgres_port(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres") / "log", PASSWORD) as port:
        yield port


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    if request.param == "sqlite":
        url = own = f"sqlite:///{tmp_path}/my shop.db"
        visits = BASE
    else:
        url = f"postgresql://poi@127.0.0.1:{request.getfixturevalue('postgres_port')}/postgres"
        own = sql.make_url(url).set(drivername="postgresql+psycopg", password=PASSWORD)
        visits = BASE.assign(time=pd.to_datetime(BASE["time"], utc=True))
        monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    engine = sql.create_engine(own, poolclass=sql.NullPool)
    visits.to_sql("visits", engine, if_exists="replace", index=False)
    pd.read_csv(INPUTS / "layouts/places-fsq.csv").to_sql(
        "Shop List", engine, if_exists="replace", index=False
    )
    return Database(url, engine)


def test_tables_read_as_their_files_do(database):
    city = city_of(database.visits, f"{database.url}?table=Shop List")
    pd.testing.assert_frame_equal(city.checkins, city_of("base.csv", "layouts/places-fsq.csv").checkins)


def test_a_query_is_taken_as_typed(database):
    query = "SELECT 9223372036854775807 AS user_id, poi_id, time, latitude + 1 AS lat, longitude FROM visits"
    table = city_of(f"{database.url}?query={query} WHERE user_id LIKE '%1' AND poi_id <> ':a&b';").checkins
    assert (len(table), table["user_id"][0], table["latitude"][0]) == (15, "9223372036854775807", 41.7101)


def test_the_digest_follows_the_rows_and_not_their_order(database):
    before = content_digest(database.visits)
    assert content_digest(f"{database.url}?query=SELECT * FROM visits ORDER BY time DESC") == before
    with read_once():
        assert content_digest(database.visits) == before
        database.run("UPDATE visits SET user_id = 'u3' WHERE user_id = 'u2' AND poi_id = 'p4'")
        assert content_digest(database.visits) == before
    assert content_digest(database.visits) != before


def test_files_folders_and_dataframes_have_digests(tmp_path):
    digests = set()
    for name, rows in (("a.csv", 10), ("a.csv", 11), ("b.csv", 12)):
        BASE.head(rows).to_csv(tmp_path / name)
        digests |= {content_digest(source) for source in (tmp_path, tmp_path / name, BASE.head(rows))}
    (tmp_path / "_SUCCESS").touch()
    assert len(digests | {content_digest(tmp_path), content_digest(BASE.head(12).copy())}) == 9


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("", "names one table or one query"),
        ("?table=absent", "cannot be read .*absent"),
        ("?query=DELETE FROM visits RETURNING *", "cannot be read"),
        ("?query=SELECT * FROM visits WHERE 1 = 0", "no rows"),
    ],
)
def test_refusals(database, ending, cause):
    with pytest.raises(PoiError, match=cause):
        city_of(database.url + ending)
    assert len(city_of(database.visits).checkins) == 30


def test_too_many_rows(database, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 29)
    with pytest.raises(PoiError, match="29 rows, the limit"):
        city_of(database.visits)
    assert len(city_of(f"{database.url}?query=SELECT * FROM visits WHERE user_id = 'u1'").checkins) == 15


def test_a_url_with_no_table_is_read_once_it_ends_as_advised(database):
    with pytest.raises(PoiError, match="end it in") as error:
        city_of(database.url)
    table, query = re.search(r"(\?table=\w+) or (\?query=.*)", str(error.value)).groups()
    for ending in (table.replace("NAME", "visits"), query.replace("...", "* FROM visits")):
        assert len(city_of(database.url + ending).checkins) == 30


def test_the_example_for_an_unknown_address_is_a_url_that_is_accepted(tmp_path):
    with pytest.raises(PoiError, match="write it like") as error:
        checked_url("shop://visits", tmp_path)
    example = re.search(r"like (\S+)\.", str(error.value))[1]
    assert checked_url(example, tmp_path) == example


def test_the_driver_that_is_advised_is_the_one_that_the_tests_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(PoiError, match="needs a database driver") as error:
        city_of(f"postgresql://poi@127.0.0.1:{free_port()}/postgres?table=visits")
    package = re.search("pip install '(.+)'", str(error.value))[1]
    (extra,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "postgres"
    ]
    assert extra.startswith(f"{package}>")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://poi:s3cret@127.0.0.1:{}/postgres?table=visits",
        "postgresql://poi@shop:s3cret@127.0.0.1:{}/postgres?table=visits",
        "postgresql://poi@127.0.0.1:{}/postgres?table=visits&password=s3cret",
        "postgresql://poi@127.0.0.1:{}/postgres?query=SELECT * FROM visits&password=s3cret",
    ],
)
def test_a_password_in_the_url_is_refused_and_not_repeated(url, postgres_port, own_home):
    with pytest.raises(PoiError, match=PASSWORD_VARIABLE) as error:
        poi("run", "shop", "--checkins", url.format(postgres_port))
    assert "s3cret" not in str(error.value)
    assert not own_home.exists()


def test_a_wrong_password_is_not_shown(postgres_port, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, wrong := PASSWORD[::-1])
    with pytest.raises(PoiError, match="password authentication failed") as error:
        read_checkins(f"postgresql://poi@127.0.0.1:{postgres_port}/postgres?table=visits", Reading())
    assert wrong not in "".join(traceback.format_exception(error.value))


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_the_sensor_and_the_schedule_follow_a_table_and_no_password_is_stored(
    database, daemon, own_home, monkeypatch
):
    poi("run", "shop", "--checkins", database.visits, "--methods", "frequent")
    assert not daemon.tick() and not daemon.tick_schedule()
    database.run("INSERT INTO visits VALUES ('u9', 'p2', '2023-06-14T09:00:00-04:00', 40.7155, -73.9611)")
    assert not daemon.tick(), "the table was scanned again before its time"
    monkeypatch.setattr("poi_dagster.orchestration.sensors.SECONDS_BETWEEN_SCANS", 0)
    assert [run.success for run in daemon.tick()] == [True]
    assert poi_json("recommend", "shop", "--user", "u9")[0]["poi_id"] == "p2"
    assert [run.success for run in daemon.tick_schedule()] == [True]
    assert not daemon.tick() and not daemon.tick_schedule()
    assert not [file for file in own_home.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]
