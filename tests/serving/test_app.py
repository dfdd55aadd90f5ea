"""An app's whole loop, against the service in a process of its own."""

from poi_dagster.store.home import Home
from poi_dagster.store.tables import feedback_table
from tests.support.service import checkin, report, serving_apart


def ids(rows):
    return [row["poi_id"] for row in rows]


def as_reported(rows, kind):
    return [report(row["user_id"], row["poi_id"], kind, request_id=row["request_id"]) for row in rows]


def test_an_app_asks_reports_dismisses_pages_and_merges_across_a_kill(village, tmp_path):
    with serving_apart(tmp_path / "first.log") as (client, process):
        client.check_in(checkin("guest", "place-1"), checkin("guest", "place-2", 13)).raise_for_status()
        first = client.ask(user_id="guest", k=5).json()
        reports = as_reported(first, "shown") + as_reported(first[1:2], "clicked")
        reports += as_reported(first[:1], "dismissed") + as_reported(first[3:4], "saved")
        assert client.report(*reports).json()["stored"] == 8
        second = client.ask(user_id="guest", k=5, offset=5).json()
        assert [row["rank"] for row in second] == [6, 7, 8, 9, 10] and len(set(ids(first + second))) == 10
        assert first[0]["poi_id"] not in client.places(user_id="guest", k=100)

        assert client.merge("ann", "guest").json() == {"checkins": 2, "feedback": 8}
        whole, first = client.places(user_id="ann", k=15), client.ask(user_id="ann", k=5).json()
        client.report(*as_reported(first[:1], "dismissed")).raise_for_status()
        process.kill()
        process.wait()

    with serving_apart(tmp_path / "second.log") as (client, _):
        # The app cannot know what got through, and sends it again.
        assert client.report(*reports).json() == {"stored": 0, "duplicates": 8, "forgotten": 0}
        assert client.merge("ann", "guest").json() == {"checkins": 0, "feedback": 0}
        assert client.ask(user_id="guest").status_code == 404
        assert client.places(user_id="ann", k=10, offset=5, request_id=first[0]["request_id"]) == whole[5:]
        assert client.places(user_id="ann", k=14) == whole[1:]

        marked = client.get("/cities/village/feedback", params={"user_id": "ann"}).json()
        assert sorted(row["kind"] for row in marked) == ["dismissed", "dismissed", "saved"]
        client.report(report("ann", whole[0], "cleared")).raise_for_status()
        assert client.places(user_id="ann", k=15) == whole

        table = feedback_table(Home(), "village")
        assert set(table["user_id"]) == {"ann"} and len(table) == 10
        assert set(table["method"][:9]) == {first[0]["method"]}
        assert client.delete("/cities/village/users/ann").json()["erased"]
        assert feedback_table(Home(), "village").empty
