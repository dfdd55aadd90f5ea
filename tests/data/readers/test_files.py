"""However a file was saved, it reads as the clean one does, or is refused with its cause."""

import gzip
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.data.readers.checks import as_id, id_fault
from poi_dagster.data.readers.places import read_places
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from tests.support.inputs import city_of, said

HEADER = "user_id,poi_id,time,latitude,longitude,category"
ROWS = [
    "007,NA,2024-03-13 08:30:00,48.8566,2.3522,Café",
    "007,9223372036854775807,2024-03-14 19:05:10,48.86,2.34,Musée",
    "ann,NA,2024-04-02 12:00:00,48.8566,2.3522,Café",
]
CLEAN = "\n".join([HEADER, *ROWS, ""])
FRAME = pd.DataFrame([row.split(",") for row in ROWS], columns=HEADER.split(","))


def read(folder, content, name="checkins.csv", places=None, **reading):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_checkins(folder / name, Reading(**reading), places)


def test_a_clean_file(tmp_path):
    table = read(tmp_path, CLEAN).table
    assert table["user_id"].tolist() == ["007", "007", "ann"]
    assert table["poi_id"].tolist() == ["NA", "9223372036854775807", "NA"]
    assert table["time"].dt.strftime("%H:%M").tolist() == ["07:30", "18:05", "10:00"]
    assert table["local_time"].dt.strftime("%H:%M").tolist() == ["08:30", "19:05", "12:00"]
    assert table.loc[1, ["category", "latitude", "longitude"]].tolist() == ["Musée", 48.86, 2.34]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Check-ins, spring 2024\n\n" + CLEAN.replace("\n", "\n,,,,,\n"),
        CLEAN.replace(HEADER, "User ID,VenueId,Timestamp,LAT,Lng,Venue Category"),
        CLEAN.replace("user_id,poi_id,time", "user_id,poi_id,date,time").replace(" ", ","),
        FRAME.iloc[::-1, ::-1].to_csv(index=True, quoting=1),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_parquet(),
        CLEAN.replace("48.86,", "４８．８６,"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
    ids=lambda content: ascii(content[:24]),
)
def test_other_spellings_read_the_same(tmp_path, content):
    pd.testing.assert_frame_equal(read(tmp_path, content).table, read(tmp_path, CLEAN).table)


def test_packed_files_and_spreadsheets_read_the_same(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    typed = FRAME.astype({"time": "datetime64[ns]", "latitude": float, "longitude": float})
    typed.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    for name in ("a.csv.gz", "a.zip", "a.xlsx"):
        pd.testing.assert_frame_equal(
            read_checkins(tmp_path / name, Reading()).table, read(tmp_path, CLEAN).table
        )


def test_the_two_public_layouts_need_no_header(tmp_path):
    foursquare = "1\tv\tc\tBar\t40.7\t-74.0\t-240\tTue Apr 03 18:00:09 +0000 2012\n"
    snap = "1\t2012-04-03T18:00:09Z\t40.7\t-74.0\tv\n"
    resaved = "Visits\t\t\t\t\n1\t2012-04-03 18:00:09+00:00\t4.07E+01\t-74.0\tv\n"
    for content in (foursquare, snap, resaved):
        (row,) = read(tmp_path, content).table.itertuples()
        assert (row.user_id, row.poi_id, row.latitude) == ("1", "v", 40.7)
        assert (str(row.time), str(row.local_time)) == ("2012-04-03 18:00:09+00:00", "2012-04-03 14:00:09")


words = st.text(st.characters(categories=("L", "N", "P", "S", "Zs")), min_size=1, max_size=12).map(str.strip)


@given(
    st.lists(st.tuples(*[words.filter(lambda word: not id_fault(as_id(word)))] * 3), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives(tmp_path, rows, separator):
    names = ["user_id", "poi_id", "category"]
    frame = pd.DataFrame(rows, columns=names).assign(time="2024-03-13 08:30", latitude=48.85, longitude=2.35)
    table = read(tmp_path, frame.to_csv(index=False, sep=separator)).table
    assert list(table[names].itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize(
    ("file", "name", "encoding"),
    [
        ("utf8", "Starbucks Coffee 渋谷店", None),
        ("latin2", "Łódź Główna", "ISO-8859-2"),
        ("gbk", "北京大学", "gb18030"),
        ("shift-jis", "東京駅", "cp932"),
    ],
)
def test_text_is_decoded_and_its_encoding_named(file, name, encoding):
    city = city_of(f"text/{file}.csv")
    assert set(city.checkins["name"]) == {name}
    assert f"read as {encoding}," in said(city.notes) if encoding else ": read as" not in said(city.notes)


def test_the_encoding_can_be_overruled(tmp_path):
    assert read(tmp_path, CLEAN.encode("mac-roman"), encoding="mac-roman").table["category"][1] == "Musée"


def test_ids_that_were_saved_as_floats():
    city = city_of("ids-and-times/float-ids.csv")
    assert city.checkins[["user_id", "poi_id"]].to_numpy().tolist() == [["123", "7"]] * 2
    assert "poi_ids are written in two ways, so it read '7.0' as '7'" in said(city.notes)


def test_words_for_a_missing_id_are_not_users():
    city = city_of("ids-and-times/null-ids.csv")
    assert city.checkins["user_id"].tolist() == ["u"]
    assert "4 with no user_id" in said(city.notes)


def test_columns_are_named_by_header_or_position(tmp_path):
    content = CLEAN.replace(HEADER, "who,where,when,latitude,longitude,category")
    named = read(tmp_path, content, columns={"user_id": "who", "poi_id": "2", "time": "When"})
    pd.testing.assert_frame_equal(named.table, read(tmp_path, CLEAN).table)


def test_bad_rows_are_counted_by_cause_with_their_lines(tmp_path):
    bad = [",x,2024-03-13 08:30,48.8,2.3,", "u,x,soon,48.8,2.3,", "u,y,2024-03-13 08:30,0,0,"]
    result = read(tmp_path, "\n".join([HEADER, *ROWS, *ROWS, *bad]))
    notes = " ".join(result.notes)
    assert len(result.table) == 6
    for cause in (
        "no user_id (line 8)",
        "an unreadable time (line 9)",
        "no position for the place (line 10)",
    ):
        assert f"1 with {cause}" in notes


def test_a_lost_position_is_borrowed_from_the_place(tmp_path):
    table = read(
        tmp_path, CLEAN + "u,NA,2024-05-01 08:30,0,0,\nu,NA,2024-05-02 08:30,2.3522,48.8566,\n"
    ).table
    assert table["latitude"].tolist()[-2:] == [48.8566, 48.8566]


def test_positions_and_names_can_come_from_places(tmp_path):
    (tmp_path / "places.csv").write_text("ID;Name;Lat;Lon\nNA;東京タワー;35,66;139,75\n", "utf-8")
    places, _ = read_places(tmp_path / "places.csv", Reading())
    (row,) = read(tmp_path, "user,place,time\nu,NA,2024-03-13 09:30\n", places=places).table.itertuples()
    assert (row.name, row.category, row.longitude, row.time.hour) == ("東京タワー", "", 139.75, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (HEADER, "a header and no rows"),
        (CLEAN.replace("poi_id", "thing"), "no poi_id column.*--column poi_id="),
        (CLEAN.replace("category", "userid"), "could each be user_id"),
        (
            CLEAN.replace("latitude,longitude", "longitude,latitude"),
            "look swapped.*--column latitude=longitude",
        ),
        (CLEAN.replace("9223372036854775807", "9.22337E+18"), "line 3.*rounded by a spreadsheet"),
        (CLEAN.replace("Café", '"Café', 1), "line 2: a quote is never closed"),
        (CLEAN.replace("2024-", "x"), "most rows are unusable"),
        (CLEAN.replace("48.8", "4880"), "line 2: neither 'NA' nor any other place has a position"),
        ('{"user": 1}\n{oops', "line 2: not JSON"),
        ('// exported today\n[{"user": 1}]', "line 1: not JSON"),
        ("<?xml version='1.0'?><visits/>", "is XML, which is not read"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_refusals_name_their_cause(tmp_path, content, cause):
    with pytest.raises(PoiError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 2), ("MAX_BYTES", 50)])
def test_size_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(PoiError, match="the limit"):
        read(tmp_path, CLEAN)


def test_a_split_folder_needs_a_train_and_a_test_file(tmp_path):
    causes = {"x_test": "holds no files", "x_val": "needs one file with 'train'", "x_train": "with 'train'"}
    for (name, cause), row in zip(causes.items(), ROWS[::-1], strict=True):
        with pytest.raises(PoiError, match=cause):
            read_checkins(tmp_path, Reading())
        (tmp_path / f"{name}.csv").write_text(f"{HEADER}\n{row}\n", "utf-8")
    assert read_checkins(tmp_path, Reading()).table["split"].tolist() == ["train", "validation", "test"]
