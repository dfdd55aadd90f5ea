from itertools import islice

import pandas as pd
import pytest

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.answers import FIELDS
from tests.support.cities import EVERY_METHOD, opened, simulated, write_checkins
from tests.support.commands import poi, poi_json, rebuilt, versions
from tests.support.service import without_request_ids


@pytest.fixture
def home(built_home, monkeypatch):
    monkeypatch.setenv("POI_HOME", str(built_home("town")))
    return built_home("town")


def replayed(home, places, predictions, **more):
    """Each test query with the answer that a caller gets by knowing only the user and their last check-in."""
    rows = opened(home).table("trajectories")
    for _, expected in predictions.query("split == 'test'").groupby("query_id", sort=False):
        target = expected.iloc[0]
        last = rows.loc[
            (rows["user_id"] == target["user_id"]) & (rows["time"] < target["time"]), "time"
        ].max()
        when = {"at": target["time"]} if expected["question"].iloc[0] == "at-time" else {"after": last}
        yield expected, places.for_user(target["user_id"], **when, **more)


def test_replaying_held_out_check_ins_gives_the_leaderboards_hit_rate(home):
    places = NextPlaces("town")
    predictions = opened(home).table(f"predictions/{places.method}").query("question == 'next'")
    pairs = replayed(home, places, predictions)
    hits = [served["poi_id"][0] == expected["true_poi_id"].iloc[0] for expected, served in pairs]
    board = pd.DataFrame(poi_json("metrics", "town")).query(
        "split == 'test' and slice == 'all' and metric == 'hr@1'"
    )
    assert 0 < sum(hits) / len(hits) == board.set_index("method")["value"][places.method]


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("method", EVERY_METHOD)
def test_serving_ranks_as_evaluation_did(built_home, monkeypatch, tmp_path, method, question):
    monkeypatch.setenv("POI_HOME", str(home := built_home("town", method)))
    poi("export", "town", f"predictions/{method}", tmp_path / "p.parquet", "--question", question)
    predictions = pd.read_parquet(tmp_path / "p.parquet")
    pairs = list(
        islice(replayed(home, NextPlaces("town", method), predictions, k=5, new=question == "new"), 4)
    )
    assert pairs
    for expected, served in pairs:
        assert served["poi_id"].tolist() == expected["poi_id"].tolist()[:5]
        assert served["probability"].tolist() == pytest.approx(expected["probability"].tolist()[:5], rel=0.01)


@pytest.mark.parametrize(
    ("question", "options"), [("next", []), ("at-time", ["--at", "now"]), ("new", ["--new"])]
)
def test_the_default_is_the_best_method_on_validation(home, question, options):
    metrics = opened(home).table("leaderboard").query("split == 'validation' and metric == 'ndcg@10'")
    best = metrics[metrics["question"] == question].set_index("method")["value"].idxmax()
    rows = poi_json("recommend", "town", "--all", "-k", 2, *options)
    assert len(rows) == 60 and {row["method"] for row in rows} == {best}
    assert set(FIELDS) <= set(rows[0]) and ("expected_time" in rows[0]) == (question != "at-time")


def test_after_moves_the_time_past_the_wait(home):
    places = NextPlaces("town", "ranker")
    last = simulated().checkins.query("user_id == 'user-1'")["time"].max()
    for after in (last, last + pd.Timedelta(hours=30), last + pd.Timedelta(days=360)):
        first = places.for_user("user-1", after=after).iloc[0]
        assert after < first["earliest"] <= first["expected_time"] <= first["latest"]


def test_a_history_with_a_known_users_id_gives_that_users_answer(home):
    places = NextPlaces("town", "ranker")
    own = simulated().checkins.query("user_id == 'user-1'")[["user_id", "poi_id", "time"]]
    file = home.parent / "user-1.csv"
    own.to_csv(file, index=False)
    pd.testing.assert_frame_equal(
        *map(without_request_ids, [places.for_history(file), places.for_user("user-1")])
    )


def test_a_user_with_check_ins_that_the_city_lacks(home, tmp_path):
    (tmp_path / "more.csv").write_text("place,time\nplace-20,2024-05-01 09:00\n")
    more = ["--history", tmp_path / "more.csv", "--method", "frequent", "-k", 100]
    rows = {row["poi_id"]: row for row in poi_json("recommend", "town", "--user", "user-1", *more)}
    assert rows["place-20"]["reason_facts"][-1] == {"kind": "last_place"}
    counts = simulated().checkins.query("user_id == 'user-1'")["poi_id"].value_counts()
    assert rows[counts.index[0]]["score"] == counts.iloc[0]


@pytest.mark.parametrize("method", ["frequent", "ranker", "sid", "aware", "comapoi", "fused"])
def test_a_stranger_with_a_place_that_the_city_lacks(home, tmp_path, method):
    visits = [f"secret garden,2024-03-{day} 08:00,64.1,-21.9" for day in range(13, 22)]
    # Nobody in the town checks in at one place twice running, so its small models have never seen that.
    visits += [f"place-20,2024-03-{day} 18:00,," for day in range(12, 22)]
    (tmp_path / "me.csv").write_text("\n".join(["place,time,lat,lon", *visits]))
    rows = poi_json("recommend", "town", "--history", tmp_path / "me.csv", "--method", method)
    assert "secret garden" in [row["poi_id"] for row in rows]


def test_an_empty_history_gets_popular_places_and_says_so(home, tmp_path):
    (tmp_path / "me.csv").write_text("place,time\n")
    (row,) = poi_json("recommend", "town", "--history", tmp_path / "me.csv", "-k", 1)
    visits = simulated().checkins.query("category != 'Home'").groupby(["poi_id", "user_id"]).size()
    votes = visits.clip(upper=3).groupby("poi_id").sum()
    assert row["score"] == votes[row["poi_id"]] == votes.max()
    assert (row["method"], row["reason_facts"][0]) == ("popular", {"kind": "no_history"})


def test_the_papers_methods_show_their_working(home):
    aware, comapoi = (
        poi("recommend", "town", "--user", "user-1", "--method", m) for m in ("aware", "comapoi")
    )
    assert "Hotspot text: [rules]" in aware and "Sources: 2024-" in aware
    for title in ("Profile: [rules]", "Pattern: [rules]", "Candidates by profile", "Prediction: [rules]"):
        assert title in comapoi


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--user", "nobody"], "no user 'nobody'"),
        (["--user", "user-1", "--all"], "Say who it is for"),
        (["--all", "--at", "now", "--after", "now"], "give only one"),
        (["--all", "--near", "north", "--within", 1], "is not LAT,LON"),
        (["--all", "--near", "64,-22"], "go together"),
        (["--all", "--near", "-122,37", "--within", 1], "not on the globe"),
        (["--all", "--near", "64,-22", "--within", "nan"], "above 0"),
        (["--all", "--category", "Jym"], "did you mean Gym"),
        (["--all", "--at", "teatime"], "'teatime' is not a time"),
        (["--all", "-k", 0], "ask for 1 to 100"),
        (["--all", "--method", "oracle"], "no results for 'oracle'"),
    ],
)
def test_mistakes(home, arguments, cause):
    with pytest.raises(PoiError, match=cause):
        poi("recommend", "town", *arguments)


@pytest.mark.slow
def test_it_draws_on_what_the_protocol_dropped_and_reads_a_bare_time_as_local(tmp_path):
    checkins = simulated().checkins.assign(latitude=lambda t: t["latitude"] - 28.4, longitude=139.7)
    rare = checkins.tail(1).assign(user_id="visitor", poi_id="kiosk", time=pd.Timestamp("2024-04-01 03:00Z"))
    file = write_checkins(tmp_path / "tokyo.csv", pd.concat([checkins, rare]))
    poi("run", "tokyo", "--checkins", file, "--protocol", "llm4poi", "--methods", "frequent")
    places = NextPlaces("tokyo")
    assert places.for_user("visitor", "2024-04-01 12:01")["poi_id"][0] == "kiosk"
    assert places.for_user("visitor", "2024-04-01 11:59")["method"][0] == "newcomers"
    assert places.for_user("visitor", "2024-04-01 03:01Z")["poi_id"][0] == "kiosk"


def test_a_refresh_serves_new_check_ins_and_adds_only_the_missing_texts(town, tmp_path):
    poi("refresh", "town")
    before, checkins = versions(town, "town"), simulated().checkins
    results = poi("metrics", "town")
    new = checkins.tail(1).assign(
        user_id="newcomer", poi_id="just opened", time=pd.Timestamp("2024-03-20 09:00Z")
    )
    write_checkins(town / "checkins.csv", pd.concat([checkins, new]))
    assert "1 new hotspot texts, 1 new user profiles, 1 new mobility patterns" in poi("refresh", "town")
    assert rebuilt(before, versions(town, "town")) == {"checkins", "events", "latest_texts"}
    assert poi("metrics", "town") == results.replace("release 2", "release 3")
    for method in ("ranker", "aware"):
        assert "just opened" in poi("recommend", "town", "--user", "newcomer", "--method", method, "-k", 100)
    poi("export", "town", "hotspot_texts", tmp_path / "texts.csv")
    assert "newcomer" in (tmp_path / "texts.csv").read_text("utf-8")
