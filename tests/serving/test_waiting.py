"""What the service's requests do not wait for."""

import threading
from concurrent.futures import ThreadPoolExecutor

from poi_dagster.data.present import Present
from poi_dagster.serving.live import LiveCity
from tests.support.service import checkin, new_place, recommended, serving

PLACES = "/cities/village/places"


def test_a_place_is_corrected_beside_the_answers_and_a_new_place_meanwhile_is_kept(village, monkeypatch):
    relisting, made, is_held, may_go_on = Present.relisting, [], threading.Event(), threading.Event()

    def held(*given):
        made.append(relisting(*given))
        is_held.set()
        assert may_go_on.wait(60)
        return made[-1]

    def names():
        return {row["name"] for row in client.ask(user_id="ann", among=["place-1", "kiosk"]).json()}

    monkeypatch.setattr(Present, "relisting", held)
    with serving() as client, ThreadPoolExecutor(1) as pool:
        putting = pool.submit(client.put, f"{PLACES}/place-1", json={"name": "First"})
        assert is_held.wait(60)
        client.check_in(checkin("ann", "kiosk", **new_place(name="Kiosk"))).raise_for_status()
        assert "Kiosk" in names() and "First" not in names()
        may_go_on.set()
        assert putting.result().json()["name"] == "First" and names() == {"First", "Kiosk"}

        # With nothing in between, what was prepared is used.
        made.clear()
        client.put(f"{PLACES}/place-1", json=new_place(name="Second")).raise_for_status()
        assert len(made) == 1 and names() == {"Second", "Kiosk"}
        assert client.rows(user_id="user-1") == recommended("village", "--user", "user-1")


def test_the_city_is_gathered_again_only_for_a_place_that_stops_being_private(village, monkeypatch):
    gathered_again, gathered = LiveCity.gathered_again, []
    monkeypatch.setattr(LiveCity, "gathered_again", lambda live: gathered.append(1) or gathered_again(live))
    with serving() as client:
        for private, count in ((False, 0), (True, 0), (False, 1)):
            assert client.put(f"{PLACES}/place-1", json={"private": private}).json()["private"] is private
            assert len(gathered) == count
