"""Which rows are visits, and in which order."""

import json

import pandas as pd
import pytest

from poi_dagster.data.readers.checkins import read_checkins, read_history
from poi_dagster.data.stays import as_stays
from poi_dagster.settings.source import Reading
from tests.support.inputs import INPUTS, city_of, said

LOG = pd.read_csv(INPUTS / "kinds/enter-leave.csv")
ENTRIES = read_checkins(LOG.query("event == 'enter'"), Reading()).table


def stays(rows, **reading):
    return as_stays(read_checkins(rows, Reading(**reading)).table).reset_index(drop=True)


def at_the_office(times):
    return pd.DataFrame({"user": "ann", "place": "office", "time": times, "lat": 47.37, "lon": 8.53})


def test_a_geofence_log_has_each_visit_once_at_its_entry():
    city = city_of("kinds/enter-leave.csv")
    assert len(city.checkins) == 90 and as_stays(city.checkins).equals(ENTRIES)
    assert "90 with the end of a visit" in said(city.notes)


@pytest.mark.parametrize(
    ("header", "enter", "leave"),
    [
        ("type", "user.entered_geofence", "user.exited_geofence"),
        ("Direction", "IN", "OUT"),
        ("what", "arrival", "departure"),
    ],
)
def test_a_leaving_is_no_visit_however_long_the_stay(header, enter, leave):
    rows = at_the_office([f"2024-04-0{day} {hour}:00" for day in (1, 2) for hour in ("08", "17")])
    rows[header] = [enter, leave] * 2
    assert stays(rows)["local_time"].dt.hour.tolist() == [8, 8]
    assert len(stays(rows, columns={"event": "none"})) == 4


def test_other_words_are_not_taken_for_a_geofences():
    rows = at_the_office(["2024-04-01 08:00", "2024-04-02 08:00"])
    assert len(stays(rows.assign(area=["Shopping Center", "Department Store"]))) == 2


def test_a_tap_out_at_another_station_is_a_visit():
    rows = at_the_office([f"2024-04-01 {clock}" for clock in ("08:00", "08:30", "17:00", "17:30")])
    assert len(stays(rows.assign(place=list("abba"), tap=["in", "out"] * 2))) == 4


def test_pings_two_hours_apart_are_one_stay():
    assert stays(LOG.drop(columns="event")).equals(ENTRIES)
    assert len(stays(at_the_office(pd.date_range("2024-04-01 08:00", periods=12, freq="125min")))) == 1


def test_someone_who_checks_in_only_at_the_office_counts_each_day():
    days = pd.date_range("2024-04-01 08:00", periods=5)
    rows = at_the_office([day + pd.Timedelta(hours=hours) for day in days for hours in range(0, 10, 2)])
    assert stays(rows)["local_time"].tolist() == days.tolist()


def test_a_tie_in_a_newest_first_history_is_reversed_too():
    places = city_of("kinds/base.csv", "kinds/base-places.csv").places
    file = INPUTS / "kinds/newest-first-ties.csv"
    for source in (file, pd.read_csv(file)[::-1]):
        assert read_history(source, Reading(), places).table["poi_id"].tolist() == [
            "p1",
            "p3",
            "p7",
            "p9",
            "p2",
        ]


def test_each_users_order_is_the_same_from_a_newest_first_file():
    rows = pd.read_csv(INPUTS / "kinds/base.csv").assign(time=lambda rows: rows["time"].str[:10] + " 09:00")
    forward, backward = (
        read_checkins(source, Reading()).table.groupby("user_id")["poi_id"].agg(list)
        for source in (rows, rows[::-1])
    )
    assert forward.equals(backward)


@pytest.mark.parametrize("file", ["whole-android.json", "whole-iphone.json"])
def test_a_timelines_visit_inside_another_is_left_out(tmp_path, file):
    whole = json.loads((INPUTS / "layouts/timeline" / file).read_text("utf-8"))
    segments = whole if isinstance(whole, list) else whole["semanticSegments"]
    inner = json.loads(json.dumps(segments).replace("noodles", "kiosk"))
    inner = next(segment for segment in inner if "kiosk" in str(segment))
    inner["visit"]["hierarchyLevel"] = "1" if isinstance(whole, list) else 1
    segments.append(inner)
    (tmp_path / file).write_text(json.dumps(whole))
    city = city_of(tmp_path / file)
    assert city.checkins["poi_id"].tolist() == ["flat", "noodles", "desk"]
    assert "1 with another visit around it" in said(city.notes)
