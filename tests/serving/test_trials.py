"""Two sides that share a city's users, from the start of a trial to its end."""

import shutil

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.lists import active_lists
from poi_dagster.serving.live import LiveCity
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases
from tests.support.cities import simulated, write_checkins
from tests.support.commands import poi, poi_json, wait_for
from tests.support.service import checkin, new_place, report, serving

USERS = sorted(simulated().checkins["user_id"].unique())


@pytest.fixture
def two_releases(built_once, built_home, own_home):
    """`village`, with a held release 2 that has only `popular`, from a source that lacks the best known places."""

    def build(home):
        shutil.copytree(built_home("village"), home)
        rows = simulated().checkins
        best_known = rows.groupby("poi_id")["user_id"].nunique().nlargest(15).index
        file = write_checkins(home / "other.csv", rows[~rows["poi_id"].isin(best_known)])
        poi("run", "village", "--checkins", file, "--methods", "popular", "--hold", home=home)

    return shutil.copytree(built_once("village-held", build), own_home)


def running(home=None):
    return Releases(Home(home), "village").trial()


def start(*arguments):
    """With a fixed salt, so that no test depends on luck."""
    printed = poi("trial", "village", *arguments)
    Releases(Home(), "village").set_trial(running().model_copy(update={"salt": "1"}))
    return printed


def on_side(index, users=USERS):
    trial = running()
    return [user_id for user_id in users if trial.side_of(user_id) == index]


def given(rows):
    """Each user's release, method and places."""
    rows = pd.DataFrame(rows).groupby("user_id")
    return {user: (own["release"].iloc[0], own["method"].iloc[0], list(own["poi_id"])) for user, own in rows}


def sides(client):
    return {user_id: given(client.ask(user_id=user_id).json())[user_id][:2] for user_id in USERS}


def samples(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {s.labels["side"]: s.value for family in families for s in family.samples if s.name == name}


def test_every_way_of_asking_gives_a_user_the_same_side_until_one_is_promoted(village):
    places, default = NextPlaces("village"), NextPlaces("village").method
    (other,) = {"frequent", "habit"} - {default}
    alone = [given(NextPlaces("village", method).for_all()) for method in (default, other)]
    with serving() as client:
        assert client.facts()["trial"] is None
        assert f"B: {other} of release 1, for 30% of the users" in start(default, other, "--share", 0.3)
        expected = {user_id: alone[running().side_of(user_id)][user_id] for user_id in USERS}
        assert 0 < len(on_side(1)) < len(on_side(0))
        wait_for(lambda: sides(client) == {user: own[:2] for user, own in expected.items()}, "the trial")
        before = samples(client, "poi_trial_answer_seconds_count")
        assert given([row for user_id in USERS for row in client.ask(user_id=user_id).json()]) == expected
        assert given(everyone := places.for_all()) == expected and everyone["user_id"].is_monotonic_increasing
        assert given(active_lists(LiveCity(Home(), "village"), 10, None)) == expected
        user_id = on_side(1)[0]
        history = simulated().checkins.query("user_id == @user_id")[["user_id", "poi_id", "time"]]
        for rows in (
            places.for_user(user_id),
            places.for_history(history),
            poi_json("recommend", "village", "--user", user_id),
        ):
            assert given(rows) == {user_id: expected[user_id]}

        assert client.ask(user_id=user_id, method=default).json()[0]["method"] == default
        assert given(NextPlaces("village", default).for_all()) == alone[0]
        assert (
            client.ask(checkins=[{"poi_id": "place-1", "time": "2024-06-01 12:00"}]).json()[0]["method"]
            == default
        )
        counts = samples(client, "poi_trial_answer_seconds_count")
        assert [counts[side] - before[side] for side in "AB"] == [len(on_side(0)), len(on_side(1))]
        assert samples(client, "poi_trial_share") == {"A": 0.7, "B": 0.3}
        assert client.facts()["trial"] == poi_json("cities")[0]["trial"]
        for command in (["cities"], ["releases", "village"], ["trial", "village"]):
            assert f"a trial of {default} against {other}" in poi(*command)

        assert "has ended" in poi("promote", "village", other)
        wait_for(lambda: set(sides(client).values()) == {(1, other)}, "the promotion")
    assert given(places.for_all()) == alone[1] and poi_json("releases", "village")[0]["default"] == other
    assert f"{other} was promoted" in poi("metrics", "village")
    poi("promote", "village", "--auto")
    assert given(places.for_all()) == alone[0]


def test_a_side_with_its_own_release_sees_all_that_is_sent(two_releases):
    start(1, 2)
    places, (user_id, gone, *_) = NextPlaces("village"), on_side(1)
    with serving() as client:

        def listed(**asked):
            found = client.places(user_id=user_id, **asked)
            assert found == list(places.for_user(user_id, **asked)["poi_id"])
            return found

        assert [user for user, side in sides(client).items() if side == (2, "popular")] == on_side(1)
        first, second, third, *_ = listed()
        client.report(report(user_id, first, "dismissed")).raise_for_status()
        client.put(f"/cities/village/places/{second}", json={"closed": True}).raise_for_status()
        assert listed()[0] == third and listed(k=2, offset=2) == listed()[2:4]
        client.check_in(checkin(user_id, "new-1", **new_place())).raise_for_status()
        assert listed(among=["new-1"]) == ["new-1"]
        poi("forget", "village", gone)
        assert client.ask(user_id=gone).status_code == 404 and gone not in set(places.for_all()["user_id"])
        assert running() and places.for_user(user_id)["release"][0] == 2
        assert "has ended" in poi("promote", "village", 2)
        wait_for(lambda: client.facts()["trial"] is None, "the promotion")
        assert client.facts()["release"] == 2 == client.ask(user_id=USERS[-1]).json()[0]["release"]


def test_a_trial_keeps_its_models_through_retraining_and_pruning_and_a_rollback_ends_it(village, caplog):
    start("frequent", "habit")
    checkins = simulated().checkins
    write_checkins(
        village / "checkins.csv",
        checkins.assign(user_id=checkins["user_id"].mask(checkins.index == 0, "new")),
    )
    poi("run", "village", "--methods", "frequent,habit")
    assert "keeps the models that it began with" in caplog.text
    poi("prune", "--keep", 1)
    everyone = given(NextPlaces("village").for_all())
    assert {own[:2] for own in everyone.values()} == {(1, "frequent"), (1, "habit")} and "new" in everyone
    assert NextPlaces("village", "habit").for_user("new")["release"][0] == 2
    assert "has ended" in poi("rollback", "village") and running() is None


def test_a_side_that_cannot_load_is_named_and_its_users_get_the_default(two_releases, monkeypatch):
    monkeypatch.setattr("poi_dagster.serving.http.cities.SIDE_RETRY_SECONDS", 0.5)
    start(1, 2)
    user_id, catalog = on_side(1)[0], Releases(Home(), "village").require(2).artifacts["poi_catalog"]
    (file := Home().store.path(catalog) / "table.parquet").rename(aside := two_releases / "aside")
    with pytest.raises(PoiError, match=r"release 2 cannot answer.*poi_catalog"):
        NextPlaces("village").for_user(user_id)
    with serving() as client:
        assert client.ask(user_id=user_id).json()[0]["release"] == 1
        assert client.get("/health").json()["status"] == "degraded"
        assert samples(client, "poi_trial_fallbacks_total") == {"B": 1}
        aside.rename(file)
        wait_for(lambda: client.ask(user_id=user_id).json()[0]["release"] == 2, "the side")
        assert client.get("/health").json()["status"] == "ok"
    assert "has ended" in poi("promote", "village", 1)
    file.unlink()
    with pytest.raises(PoiError, match="release 2 cannot answer"):
        poi("trial", "village", 1, 2)
    assert running() is None and NextPlaces("village").for_user(user_id)["release"][0] == 1


def test_the_rates_are_those_of_the_lists_that_were_served_and_name_a_winner(two_releases):
    places, people = NextPlaces("village"), [f"p{number}" for number in range(80)]
    places.add_checkins([checkin(one, f"spot-{one}", 6, **new_place()) for one in people])
    places.add_feedback([report(one, "place-1", "shown", time="2024-06-01T00:00Z") for one in people])
    start(2, "frequent")
    assert "Too little to tell by the hit rate" in poi("metrics", "village", "--live")
    with pytest.raises(
        PoiError, match=r"no winner.*`poi promote village 2` or `poi promote village frequent`"
    ):
        poi("promote", "village")
    hits, checkins, reports = {}, [], []
    for number, one in enumerate(people):
        rows = places.for_user(one)
        poi_id = f"spot-{one}" if number % 3 else rows["poi_id"][0]
        hits[one], request = poi_id in set(rows["poi_id"]), {"request_id": rows["request_id"][0]}
        checkins.append(checkin(one, poi_id, 18))
        reports += [report(one, shown, "shown", **request) for shown in rows["poi_id"][:4]]
        reports += [report(one, rows["poi_id"][0], "clicked", **request)] * (number % 2)
    places.add_checkins(checkins)
    places.add_feedback(reports)
    rows = pd.DataFrame(poi_json("metrics", "village", "--live")).query("split == 'trial'")
    figures = rows.set_index(["metric", "slice"])
    for index, letter in enumerate("AB"):
        own = on_side(index, people)
        assert figures.loc[("hr@10", letter), "value"] == pytest.approx(sum(map(hits.get, own)) / len(own))
        clicked = sum(int(one[1:]) % 2 for one in own)
        assert figures.loc[("click_rate", letter), "value"] == pytest.approx(clicked / 4 / len(own))
        assert figures.loc[("hr@10", letter), "n"] == len(own)
    assert figures.loc[("hr@10", "B - A"), "ci_low"] > 0 > figures.loc[("click_rate", "B - A"), "ci_low"]
    assert set(rows["winner"]) == {"frequent"} and "trial" not in poi(
        "metrics", "village", "--live", "--release", 1
    )
    assert "The winner is frequent, by the hit rate." in poi("promote", "village")
    assert running() is None and set(places.for_all()["method"]) == {"frequent"}


def test_a_restore_keeps_a_running_trial_and_brings_back_none_that_has_ended(village, tmp_path):
    start("frequent", "habit")
    trial, file = running(), tmp_path / "backup.zip"
    poi("backup", file)
    for home in (village, tmp_path / "empty"):
        poi("restore", file, home=home)
        assert running(home) == trial
    poi("trial", "village", "--stop")
    poi("restore", file)
    assert running() is None


def test_a_mistake_is_named_and_changes_nothing(village):
    mistakes = {
        "trial village": "runs no trial",
        "trial village --stop": "runs no trial",
        "trial nowhere": "no city 'nowhere'",
        "trial village habit": "two sides",
        "trial village habit ranker": "no results for 'ranker'",
        "trial village habit 7": "no release 7",
        "trial village habit frequent --share 1": "--share is 1",
        "trial village habit frequent --share nan": "--share is nan",
        "trial village habit frequent --stop": "--stop takes no sides",
        "promote village ranker": "no results for 'ranker'",
        "promote village 0": "no results for '0'",
        "promote village habit --auto": "only one",
    }
    for command, cause in mistakes.items():
        with pytest.raises(PoiError, match=cause):
            poi(*command.split())
    assert running() is None
    start("habit", "habit")
    with pytest.raises(PoiError, match="already runs a trial of habit against habit"):
        poi("trial", "village", "habit", "frequent")
