"""The service's routes and guards."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pandas as pd
import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from poi_dagster.errors import PoiError, UnknownUser
from poi_dagster.methods.baselines.counting import Habit
from poi_dagster.serving.http import asking, city_service, guard
from poi_dagster.serving.http.schemas import Ask
from poi_dagster.serving.live import LiveCity
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from tests.support.cities import simulated
from tests.support.commands import poi
from tests.support.service import checkin, new_place, recommended, serving, without_request_ids

KEY = "a-key-that-is-long-enough"
JSON = {"Content-Type": "application/json"}
GOOD = checkin("ann", "place-1")


@pytest.fixture
def client(village):
    with serving() as client:
        yield client


def fault(response):
    return response.status_code, response.json()["detail"][0]["loc"][1:]


def test_it_answers_as_the_command_does(client, tmp_path):
    visits = [
        {"poi_id": "place-1", "time": "2024-03-01 09:00"},
        {"poi_id": "kiosk", "time": "2024-03-01 10:00", **new_place()},
    ]
    pd.DataFrame(visits).to_csv(tmp_path / "visits.csv", index=False)
    user, history = ["--user", "user-1"], ["--history", tmp_path / "visits.csv"]
    for body, options in [
        ({"user_id": "user-1"}, user),
        (
            {"user_id": "user-1", "at": "2024-03-01 08:30", "k": 3},
            [*user, "--at", "2024-03-01 08:30", "-k", 3],
        ),
        (
            {"user_id": "user-1", "after": "2024-02-01T08:30+02:00"},
            [*user, "--after", "2024-02-01T08:30+02:00"],
        ),
        ({"user_id": "user-1", "new": True, "category": "bar"}, [*user, "--new", "--category", "bar"]),
        (
            {"user_id": "user-1", "near": [64.13, -21.87], "within_km": 1},
            [*user, "--near", "64.13,-21.87", "--within", 1],
        ),
        ({"checkins": visits, "method": "frequent"}, [*history, "--method", "frequent"]),
        ({"checkins": visits, "user_id": "user-1"}, [*user, *history]),
    ]:
        assert client.rows(**body) == recommended("village", *options) != []
    assert {row["method"] for row in client.ask(checkins=[]).json()} == {"popular"}
    assert not any(Received(Home(), "village").state())


def test_a_checkin_counts_at_once_for_its_user_and_for_the_crowd(client):
    assert fault(client.ask(user_id="ann")) == (404, ["user_id"])
    first = checkin("ann", "bakery", **new_place(name="Brauð"))
    assert client.check_in(first, first).json() == {"stored": 1, "duplicates": 1, "forgotten": 0}
    assert client.ask(user_id="ann").json()[0]["name"] == "Brauð"
    assert client.places(user_id="user-1", among=["bakery"]) == [], "one visitor's place is private"
    client.check_in(checkin("bob", "bakery", 13), checkin(7, "bakery", 9)).raise_for_status()
    (row,) = client.ask(user_id="user-1", category="bakery", after="2024-06-04 09:00").json()
    assert "3 other people have been here" in row["reason"]
    in_file = simulated().checkins.iloc[0]
    again = {"user_id": in_file["user_id"], "poi_id": in_file["poi_id"], "time": in_file["time"].isoformat()}
    assert client.check_in(first, again).json() == {"stored": 0, "duplicates": 2, "forgotten": 0}
    assert recommended("village", "--user", "7") == client.rows(user_id=7)


def test_requests_that_share_a_commit_count_each_checkin_once(client):
    with ThreadPoolExecutor(8) as pool:
        receipts = list(
            pool.map(
                lambda n: client.check_in(
                    checkin("ann", "place-1", time=f"2024-06-{1 + n // 4:02} 12:00")
                ).json(),
                range(80),
            )
        )
    assert (
        sum(receipt["stored"] for receipt in receipts)
        == 20
        == len(client.get("/cities/village/users/ann").json())
    )


def test_requests_that_are_answered_together_get_their_own_answers_and_errors(village, monkeypatch):
    live, scores = LiveCity(Home(), "village"), Habit.scores
    monkeypatch.setattr(
        Habit, "scores", lambda self, q: {}["fault"] if q.user_id == "user-9" else scores(self, q)
    )
    ways = [{}, {"k": 3}, {"at": "2024-03-01 08:30"}, {"new": True}, {"new_share": 0.5}, {"category": "bar"}]
    asks = [Ask(user_id=f"user-{user}", method="habit", **way) for user in (1, 2) for way in ways]
    asks += [Ask(checkins=[], method="habit"), Ask(user_id="user-3", method="frequent", explain=True)]
    broken = [Ask(user_id="nobody"), Ask(user_id="user-9", method="habit", k=3)]
    unknown, faulty, *answers = asking.answer_together(live, broken + asks)
    assert isinstance(unknown, UnknownUser) and isinstance(faulty, KeyError)
    for rows, ask in zip(answers, asks, strict=True):
        alone = without_request_ids(asking.answer(live, ask))
        assert (
            without_request_ids(rows)
            == [row | {"probability": pytest.approx(row["probability"])} for row in alone]
            != []
        )


def test_a_bad_request_names_its_field_and_stores_nothing(client):
    before = client.facts()["checkins"]
    for change, field in [
        ({"user_id": " "}, "user_id"),
        ({"user_id": "a\0b"}, "user_id"),
        ({"user_id": "\ud800"}, "user_id"),
        ({"user_id": 1.5}, "user_id"),
        ({"poi_id": "unknown"}, "poi_id"),
        ({"poi_id": "unknown", "latitude": 0, "longitude": 0}, "poi_id"),
        ({"time": "2024-06-03"}, "time"),
        ({"time": "2024-02-30 10:00"}, "time"),
        ({"time": "0001-01-01T00:00Z"}, "time"),
        ({"time": "2150-01-01T00:00Z"}, "time"),
        ({"local_time": "2024-06-05 12:00"}, "local_time"),
        ({"latitude": 91}, "latitude"),
        ({"longitude": float("nan")}, "longitude"),
        ({"name": "x" * 257}, "name"),
        ({"lat": 64}, "lat"),
    ]:
        body = json.dumps([GOOD, GOOD | change])
        assert fault(client.post("/cities/village/checkins", content=body, headers=JSON)) == (422, [1, field])
    for body, field in [
        ({"k": 101}, "k"),
        ({"method": "ranker"}, "method"),
        ({"at": "now", "after": "now"}, "after"),
        ({"category": "Zoo"}, "category"),
        ({"near": [64, -21]}, "within_km"),
        ({"among": "places.csv"}, "among"),
        ({"user_id": None}, "user_id"),
        ({"checkins": [GOOD]}, "checkins"),
    ]:
        response = client.ask(**{"user_id": "user-1"} | body)
        assert fault(response) == (422, [field]) and "--" not in response.text
    assert fault(client.check_in(*[GOOD] * 1001)) == (422, [])
    assert fault(client.post("/cities/nowhere/checkins", json=[GOOD])) == (404, ["city"])
    assert fault(client.post("/cities/village/checkins", content=json.dumps([GOOD]))) == (
        415,
        ["content-type"],
    )
    assert (
        client.post("/cities/village/checkins", content=b" " * (2**20 + 1), headers=JSON).status_code == 413
    )
    assert client.post("/cities/village/checkins", content=b"[\xff", headers=JSON).status_code == 400
    assert client.facts()["checkins"] == before and not any(Received(Home(), "village").state())


def test_schemathesis_finds_no_500_and_no_response_outside_the_schema(client):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    checks = [schemathesis.checks.not_a_server_error, schemathesis.checks.response_schema_conformance]
    statuses = set()
    for operation in (result.ok() for result in schema.get_all_operations()):
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @settings(max_examples=25 if operation.method == "post" else 4, phases=[Phase.generate])
        @given(cases)
        def run(case):
            if "{city}" in case.path:
                case.path_parameters["city"] = "village"
            statuses.add(case.call_and_validate(client.url, checks=checks).status_code)

        run()
    assert {200, 404, 422} <= statuses


def test_the_ends_of_the_globe_and_of_the_calendar(client):
    for number, (latitude, longitude) in enumerate([(90, 180), (-90, -180), (0, 180), (1e-300, 0)]):
        far = checkin("ann", f"far-{number}", time="1971-01-01 00:00", latitude=latitude, longitude=longitude)
        assert client.check_in(far).json()["stored"] == 1
        for when in ("1971-01-01T00:00+23:59", "2199-12-31T23:59-23:59"):
            for body in ({"at": when}, {"after": when}, {"checkins": [far | {"time": when}]}):
                assert len(client.places(user_id="ann", **body)) == 10


def test_other_hosts_and_sites_are_refused(client):
    for headers in (
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/cities/village/checkins", json=[GOOD], headers=headers).status_code == 403
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200, (
        "a link to the page works"
    )
    assert (
        client.get("/cities", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).status_code
        == 200
    )
    assert client.ask(user_id="ann").status_code == 404


def test_with_a_key_all_data_needs_it(village):
    with serving(key=KEY) as client:
        for path in ("/cities", "/cities/village/users", "/cities/village/users/user-1", "/metrics"):
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": f"Bearer {KEY}x"}).status_code == 401
            assert client.get(path, headers={"Authorization": f"Bearer {KEY}", "Host": "poi.test"}).is_success
        assert (
            client.check_in(GOOD).status_code
            == client.delete("/cities/village/users/user-1").status_code
            == 401
        )
        assert client.get("/health").json() == {"status": "ok"}


def test_the_command_refuses_an_open_address_with_no_key_a_taken_port_and_bad_tiles(server):
    with pytest.raises(PoiError, match="POI_API_KEY"):
        poi("serve", "--host", "0.0.0.0")
    with pytest.raises(PoiError, match="another --port"):
        poi("serve", "--port", server.url.rpartition(":")[2])
    with pytest.raises(PoiError, match="--tiles"):
        poi("serve", "--tiles", "https://tiles.test; script-src */{z}/{x}/{y}")


def test_logs_and_metrics_name_no_user_and_no_position(client, caplog, monkeypatch):
    def failing(live, ask):
        raise KeyError(ask.user_id)

    logging.getLogger("poi_dagster").addHandler(caplog.handler)
    secret = "secret-person"
    client.check_in(checkin(secret, "den", **new_place(latitude=64.98765))).raise_for_status()
    for path in (f"/cities/village/users/{secret}", f"/{secret}", f"/cities/{secret}/places"):
        client.get(path)
    monkeypatch.setattr(asking, "_query", failing)
    assert client.ask(user_id=secret).status_code == 500
    metrics = client.get("/metrics").text
    logging.getLogger("poi_dagster").removeHandler(caplog.handler)
    logged = "".join(
        r.getMessage() + (r.exc_text or "") for r in caplog.records if not r.name.startswith("http")
    )
    assert "KeyError" in logged and 'route="/cities/{city}/recommendations",status="500"} 1' in metrics
    assert not any(text in logged + metrics for text in (secret, "64.98"))


def test_overload_gets_a_503_and_a_slow_method_holds_up_no_other(client, monkeypatch):
    scores, is_held = Habit.scores, True

    def slowly(self, query):
        while is_held:
            time.sleep(0.01)
        return scores(self, query)

    monkeypatch.setattr(Habit, "is_slow", True)
    monkeypatch.setattr(Habit, "scores", slowly)
    with ThreadPoolExecutor(city_service.MAX_SLOW_REQUESTS + 1) as pool:
        asked = [pool.submit(client.ask, user_id="user-1", method="habit") for _ in range(pool._max_workers)]
        try:
            refused = next(as_completed(asked, 60)).result()
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert client.places(user_id="user-1", method="frequent")
            monkeypatch.setattr(guard, "MAX_IN_FLIGHT", city_service.MAX_SLOW_REQUESTS)
            assert client.check_in(GOOD).status_code == 503 and client.get("/health").is_success
        finally:
            is_held = False
    assert sum(future.result().is_success for future in asked) == city_service.MAX_SLOW_REQUESTS
