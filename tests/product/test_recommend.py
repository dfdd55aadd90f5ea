import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.planning.graph import METHODS
from poi_dagster.serving import NextPlaces
from tests.support.cities import opened, simulated, write_checkins
from tests.support.commands import poi, poi_json, rebuilt, versions


@pytest.fixture
def home(built_home, monkeypatch):
    monkeypatch.setenv("POI_HOME", str(built_home("town")))
    return built_home("town")


@pytest.mark.parametrize("method", METHODS)
def test_serving_ranks_as_evaluation_did(home, method):
    predictions, places = opened(home).table(f"predictions/{method}"), NextPlaces("town", method)
    for query_id in predictions.query("split == 'test'")["query_id"].unique()[::8]:
        expected = predictions[predictions["query_id"] == query_id]
        served = places.for_user(expected["user_id"].iloc[0], at=expected["time"].iloc[0], k=20)
        assert served["poi_id"].tolist() == expected["poi_id"].tolist()


def test_the_default_is_the_best_method_on_validation(home):
    metrics = pd.DataFrame(poi_json("metrics", "town")).query("split == 'validation' and slice == 'all'")
    best = metrics.query("metric == 'ndcg@10'").set_index("method")["value"].idxmax()
    rows = poi_json("recommend", "town", "--all", "-k", 2)
    assert len(rows) == 60 and {row["method"] for row in rows} == {best}
    assert {"user_id", "rank", "poi_id", "score", "category", "latitude", "longitude", "reason"} <= set(
        rows[0]
    )


@pytest.mark.parametrize("method", ["frequent", "ranker", "sid", "aware", "comapoi", "fused"])
def test_a_stranger_with_a_place_that_the_city_lacks(home, tmp_path, method):
    visits = [f"secret garden,2024-03-{day} 08:00,64.1,-21.9" for day in range(13, 22)]
    (tmp_path / "me.csv").write_text(
        "\n".join(["place,time,lat,lon", "place-20,2024-03-12 09:00,,", *visits])
    )
    rows = poi_json("recommend", "town", "--history", tmp_path / "me.csv", "--method", method)
    assert "secret garden" in [row["poi_id"] for row in rows]


def test_an_empty_history_gets_popular_places_and_says_so(home, tmp_path):
    (tmp_path / "me.csv").write_text("place,time\n")
    (row,) = poi_json("recommend", "town", "--history", tmp_path / "me.csv", "-k", 1)
    assert row["poi_id"] == simulated().checkins["poi_id"].mode()[0]
    assert (row["method"], row["reason"]) == ("popular", "no history, so a popular place")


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
        (["--user", "user-1", "--all"], "exactly one of"),
        (["--all", "--at", "teatime"], "'teatime' is not a time"),
        (["--all", "-k", 0], "ask for 1 to 100"),
        (["--all", "--method", "oracle"], "no results for 'oracle'"),
    ],
)
def test_mistakes(home, arguments, cause):
    with pytest.raises(PoiError, match=cause):
        poi("recommend", "town", *arguments)


def test_it_draws_on_what_the_protocol_dropped_and_reads_a_bare_time_as_local(tmp_path):
    checkins = simulated().checkins.assign(latitude=lambda t: t["latitude"] - 28.4, longitude=139.7)
    rare = checkins.tail(1).assign(user_id="visitor", poi_id="kiosk", time=pd.Timestamp("2024-04-01 03:00Z"))
    file = write_checkins(tmp_path / "tokyo.csv", pd.concat([checkins, rare]))
    poi("run", "tokyo", "--checkins", file, "--protocol", "llm4poi", "--methods", "frequent")
    places = NextPlaces("tokyo")
    assert places.for_user("visitor", "2024-04-01 12:01")["poi_id"][0] == "kiosk"
    assert places.for_user("visitor", "2024-04-01 11:59")["method"][0] == "popular"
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
    assert poi("metrics", "town") == results
    for method in ("ranker", "aware"):
        assert "just opened" in poi("recommend", "town", "--user", "newcomer", "--method", method, "-k", 100)
    poi("export", "town", "hotspot_texts", tmp_path / "texts.csv")
    assert "newcomer" in (tmp_path / "texts.csv").read_text("utf-8")
