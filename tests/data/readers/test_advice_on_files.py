"""An error that says what to do to a file or a folder is gone once that is done."""

import gzip
import io
import re
import zipfile

import pandas as pd
import pytest

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.checkins import read_history
from poi_dagster.data.readers.places import read_place_ids, read_places
from poi_dagster.data.readers.sources import content_digest
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import CityRows, Reading
from tests.support.inputs import INPUTS, city_of, events_of, said

TEXT = (INPUTS / "base.csv").read_text()
ROWS = pd.read_csv(INPUTS / "base.csv")


def refused(advice):
    return pytest.raises(PoiError, match=re.escape(advice))


def is_the_base_city(source, **reading):
    return city_of(source, **reading).checkins.equals(city_of("base.csv").checkins)


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        for name, rows in sheets.items():
            rows.to_excel(book, sheet_name=name, index=False)
    return file.getvalue()


def zipped(encrypted=False):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("visits.csv", TEXT)
        archive.filelist[0].flag_bits |= encrypted
    return file.getvalue()


EXPORTS = {
    "visits.parquet": ROWS.to_parquet,
    "visits.xlsx": lambda: workbook(visits=ROWS),
    "visits.csv.gz": lambda: gzip.compress(TEXT.encode()),
    "visits.zip": zipped,
    "visits.json": lambda: ROWS.to_json(orient="records").encode(),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_file_that_is_cut_short_is_read_once_exported_again(tmp_path, name):
    whole, file = EXPORTS[name](), tmp_path / name
    file.write_bytes(whole[: len(whole) // 2])
    with refused("export it again"):
        city_of(file)
    file.write_bytes(whole)
    assert is_the_base_city(file)


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("visits.zip", zipped(encrypted=True), "unpack it"),
        ("visits.db", b"SQLite format 3\0" + bytes(99), "export it again, as CSV"),
        ("visits.csv", TEXT.encode("utf-8-sig") + b"\xff", "save it as UTF-8"),
        ("visits.csv", TEXT.partition("\n")[0].encode(), "a header and no rows; export it again"),
        ("visits.csv", TEXT.replace(",p", ",../p").encode(), "fix them"),
    ],
    ids=["password", "binary", "not UTF-8", "no rows", "bad ids"],
)
def test_what_cannot_be_read_is_read_as_plain_csv(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with refused(advice):
        city_of(tmp_path / name)
    (tmp_path / "visits.csv").write_text(TEXT, "utf-8")
    assert is_the_base_city(tmp_path / "visits.csv")


def test_one_of_several_sheets_is_read_once_saved_by_itself(tmp_path):
    (file := tmp_path / "book.xlsx").write_bytes(workbook(visits=ROWS, totals=ROWS.describe()))
    with refused("(visits, totals); save the one you mean by itself"):
        city_of(file)
    file.write_bytes(workbook(visits=ROWS))
    assert is_the_base_city(file)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 20), ("MAX_BYTES", len(TEXT) * 2 // 3)])
def test_a_source_past_a_limit_is_read_a_period_at_a_time(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with refused("split it by city or by period"):
        city_of("base.csv")
    for name, half in {"early.csv": ROWS[:15], "late.csv": ROWS[15:]}.items():
        half.to_csv(tmp_path / name, index=False)
        assert len(city_of(tmp_path / name).checkins) == 15
    # Parts in one folder are one source, so the advice must not leave that open.
    with refused("give one part"):
        city_of(tmp_path)


def test_a_path_that_holds_nothing_is_read_once_corrected(tmp_path):
    for source in (tmp_path, tmp_path / "visits.csv"):
        with refused("check the path"):
            city_of(source)
    with refused("give another with --places"):
        content_digest(tmp_path / "visits.csv", "places")
    (tmp_path / "visits.csv").write_text(TEXT)
    assert is_the_base_city(tmp_path) and is_the_base_city(tmp_path / "visits.csv")


def test_a_folder_is_read_once_it_holds_one_kind_of_file(tmp_path):
    (tmp_path / "visits.csv").write_text(TEXT)
    (stray := tmp_path / "ways.csv").write_text("poi_id,name\np1,Bar\n")
    with refused("keep one kind of file in the folder"):
        city_of(tmp_path)
    stray.unlink()
    assert is_the_base_city(tmp_path)


def test_a_folder_that_only_looks_like_a_split_is_read_once_renamed(tmp_path):
    (file := tmp_path / "train-riders.csv").write_text(TEXT)
    with refused("If it is no split, take 'train' and 'test' out of its files' names"):
        city_of(tmp_path)
    file.rename(tmp_path / "riders.csv")
    assert is_the_base_city(tmp_path)


@pytest.mark.parametrize(
    "mended", ["RRULE:FREQ=MINUTELY;COUNT=3", "RRULE:FREQ=MINUTELY;UNTIL=20230606T190200"]
)
def test_an_endless_event_is_read_once_it_has_an_end(tmp_path, monkeypatch, mended):
    monkeypatch.setattr(limits, "MAX_REPEATS", 5000)
    text = (INPUTS / "events/every-minute.ics").read_text().replace("20240116", "20230606")
    (file := tmp_path / "events.ics").write_text(text)
    with refused("give that one an end"):
        events_of(file)
    file.write_text(text.replace("RRULE:FREQ=MINUTELY", mended))
    assert len(events_of(file)[0]) == 3


def test_a_calendar_that_is_cut_short_is_read_once_exported_again(tmp_path):
    whole = (INPUTS / "events/calendar.ics").read_bytes()
    (file := tmp_path / "events.ics").write_bytes(whole[: len(whole) // 2])
    with refused("export it again"):
        events_of(file)
    file.write_bytes(whole)
    assert len(events_of(file)[0])


@pytest.mark.parametrize(
    ("text", "advice", "mended", "ids"),
    [
        ("", "write one a line", "p1\np2\n", ["p1", "p2"]),
        (
            "poi_id\np1\np2\nBar, East\n",
            "put quotes around the id",
            'poi_id\np1\np2\n"Bar, East"\n',
            ["p1", "p2", "Bar, East"],
        ),
        ("code,kind\n1,Bar\n", "give it one with the header poi_id", "poi_id,kind\n1,Bar\n", ["1"]),
    ],
)
def test_a_list_of_places_is_read_once_mended(tmp_path, text, advice, mended, ids):
    (file := tmp_path / "among.csv").write_text(text)
    with refused(advice):
        read_place_ids(file)
    file.write_text(mended)
    assert read_place_ids(file) == ids


TOKYO = {"poi_id": ["p", "q"], "time": ["2024-03-13 10:00", "2024-03-14 11:00"], "lat": 35.7, "lon": 139.7}


@pytest.mark.parametrize(
    ("headers", "more", "advice"),
    [
        ({"lat": "lon", "lon": "lat"}, {}, "swap the two headers"),
        ({"time": "seen"}, {}, "give it one with the header time"),
        ({}, {"user_id": ["ann", "bo"]}, "a history is one person's check-ins"),
    ],
)
def test_a_history_is_read_once_mended(headers, more, advice):
    with refused(advice):
        read_history(pd.DataFrame(TOKYO | more).rename(columns=headers), Reading(), None)
    assert read_history(pd.DataFrame(TOKYO), Reading(), None).table["latitude"].tolist() == [35.7, 35.7]


def test_a_historys_day_and_clock_are_read_once_named_as_advised():
    rows = pd.DataFrame(TOKYO | {"time": ["2024-03-13", "2024-03-14"], "seen": ["10:00", "11:00"]})
    with refused("call the two columns date and time"):
        read_history(rows, Reading(), None)
    history = read_history(rows.rename(columns={"time": "date", "seen": "time"}), Reading(), None)
    assert history.table["local_time"].dt.hour.tolist() == [10, 11]


def test_a_historys_pair_is_turned_by_the_header_that_is_advised():
    rows = pd.DataFrame(TOKYO).drop(columns=["lat", "lon"]).assign(coordinates="8.53,47.37")
    header = re.search(r"call the column (\w+)", said(read_history(rows, Reading(), None).notes))[1]
    assert (
        read_history(rows.rename(columns={"coordinates": header}), Reading(), None).table["latitude"][0]
        == 47.37
    )


def test_a_status_that_was_not_understood_closes_a_place_once_rewritten():
    rows = pd.DataFrame({"id": ["a"], "status": ["gone fishing"]})
    word = re.search(r"write '(\w+)'", said(read_places(rows, Reading())[1]))[1]
    assert read_places(rows.assign(status=word), Reading())[0]["closed"].all()


def test_one_id_in_two_towns_is_no_longer_named_once_each_has_its_own(tmp_path):
    assert "give each an id" in said(city_of("checks/one-id-two-towns.csv").notes)
    rows = pd.read_csv(INPUTS / "checks/one-id-two-towns.csv")
    rows["poi_id"] = rows["poi_id"].astype(str) + "-" + rows["latitude"].round(1).astype(str)
    rows.to_csv(tmp_path / "visits.csv", index=False)
    assert "far apart" not in said(city_of(tmp_path / "visits.csv").notes)


def test_a_city_with_no_position_is_read_once_its_places_have_one(tmp_path):
    (places := tmp_path / "places.csv").write_text("id,name\np1,Bar\n")
    with refused("give --checkins, or positions in --places"):
        city_of("checks/no-checkins-yet.csv", places)
    assert len(city_of("base.csv", places).checkins) == 30
    places.write_text("id,name,lat,lon\np1,Bar,40.7,-74\n")
    assert len(city_of("checks/no-checkins-yet.csv", places).places) == 1


def test_a_city_of_a_data_set_is_read_once_its_column_and_name_are_right(tmp_path):
    ROWS.assign(town="york").to_csv(file := tmp_path / "visits.csv", index=False)
    with pytest.raises(PoiError, match=r"town.*Give one as city_column"):
        city_of(file, rows=CityRows(column="city", name="york"))
    with refused("check datasets.yaml"):
        city_of(file, rows=CityRows(column="town", name="bath"))
    assert is_the_base_city(file, rows=CityRows(column="town", name="york"))
