"""More like this."""

import pandas as pd
import pytest

from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.present import Present
from poi_dagster.data.similar import similar_places
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from tests.support.cities import checkins_from
from tests.support.service import checkin, new_place, serving


def visited(places, people, prefix, times=1):
    return [
        (f"{prefix}{person}", place, 24 * day + 2 * number)
        for person in range(people)
        for number, place in enumerate(places)
        for day in range(times)
    ]


def like(poi_id, *visits, **categories):
    """By id. Each of the places a to e has 25 visitors of its own, and is a kilometre from the last."""
    rows = checkins_from(*(visit for place in "abcde" for visit in visited(place, 25, place)), *visits)
    rows["category"] = rows["poi_id"].map(categories).fillna("")
    present = Present(catalog_table(rows.assign(split="train"), "temporal"), None, rows, "temporal", True)
    found = similar_places(present, present.catalog.place_of(poi_id), 10)
    return {present.catalog.poi_ids[one.place]: one for one in found}


def test_nearness_the_category_and_shared_visitors_each_count():
    assert list(like("a")) == list("bcde")
    assert list(like("a", a="Wine Bar", e="Wine Bar", d="Sports Bar")) == list("ebdc")
    assert list(like("a", *visited("ae", 5, "p"))) == list("ebcd")


def test_fewer_than_three_people_leave_no_trace():
    apart = like("a", *visited("a", 2, "p"), *visited("e", 2, "q"))
    assert like("a", *visited("ae", 2, "p", times=30)) == apart
    assert like("a", *visited("ae", 3, "p"))["e"].people == 3


@pytest.mark.parametrize("home", ["Home (private)", "", "Coffee Shop"])
def test_a_household_counts_as_one_person(home):
    family = [
        *visited("ae", 5, "f"),
        *((user, place, hour + 100) for user, place, hour in visited("z", 5, "f", 9)),
    ]
    assert like("a", *family, z=home)["e"].people == 0
    assert like("a", *family, *visited("ae", 2, "p"), z=home)["e"].people == 3
    if home == "Coffee Shop":
        assert not any(one.people for one in like("z", *family, z=home).values())
    else:
        assert "z" not in like("a", *family, z=home)


def test_a_withheld_kind_is_offered_only_beside_its_own_category():
    categories = {"b": "Hospital", "c": "Hospital", "d": "Airport"}
    assert list(like("a", **categories)) == ["e"]
    assert list(like("b", **categories)) == ["c", "a", "e"]


def test_the_route_and_the_method(village):
    with serving() as client:

        def ask(poi_id, **parameters):
            return client.get(f"/cities/village/places/{poi_id}/similar", params=parameters)

        def put(poi_id, **fields):
            client.put(f"/cities/village/places/{poi_id}", json=fields).raise_for_status()

        for poi_id in ("new/1", "new/2"):
            put(poi_id, **new_place(category="Tea Room"))
        (before,) = ask("new/1", k=1).json()
        assert (before["poi_id"], before["rank"], before["release"]) == ("new/2", 1, 1)
        assert before["reason"] == "It is the same kind of place: Tea Room. It is 0 m away."

        def visit_both(user_id):
            client.check_in(checkin(user_id, "new/1"), checkin(user_id, "new/2", 14)).raise_for_status()
            return ask("new/1", k=1).json()[0]

        assert visit_both("ann") == visit_both("bob") == before
        assert "At least 3 people have been to both." in visit_both("cy")["reason"]
        pd.testing.assert_frame_equal(
            NextPlaces("village").similar("new/1"), pd.DataFrame(ask("new/1").json()), check_like=True
        )

        client.check_in(checkin("ann", "flat-9", 18, **new_place(category="Tea Room"))).raise_for_status()
        private, unknown = ask("flat-9"), ask("flat-0")
        assert private.status_code == 404 and private.text.replace("flat-9", "flat-0") == unknown.text
        put("new/2", closed=True)
        assert not {"flat-9", "new/1", "new/2"} & {row["poi_id"] for row in ask("new/1", k=100).json()}
        assert ask("new/2", k=1).json()[0]["poi_id"] == "new/1"
        assert ask("new/1", k=0).status_code == ask("new/1", k=101).status_code == 422
    with pytest.raises(PoiError, match="no public place 'flat-9'"):
        NextPlaces("village").similar("flat-9")
    with pytest.raises(PoiError, match="k is 0"):
        NextPlaces("village").similar("new/1", 0)
