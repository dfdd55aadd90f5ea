"""Which places an answer may hold: the caller's filters, the list of places, and other people's homes."""

import pandas as pd
import pytest

from poi_dagster.data.privacy import is_home
from poi_dagster.serving import NextPlaces
from tests.support.cities import EVERY_METHOD, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json

CAFES = [f"cafe-{number}" for number in range(12)]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def listed_home(tmp_path_factory):
    """A city with twelve listed cafés that nobody has visited, and three places that only user-2 knows."""
    folder, checkins = tmp_path_factory.mktemp("listed"), simulated().checkins
    own = checkins.query("user_id == 'user-2'").iloc[10:40].assign(category="Studio")
    own = own.assign(
        poi_id=["studio", "listed studio", "club"] * 10, time=own["time"] + pd.Timedelta(minutes=1)
    )
    guests = own.query("poi_id == 'club'").assign(user_id=["user-3", "user-4"] * 5)
    shut = checkins.query("category != 'Home'")["poi_id"].mode()[0]
    centre = checkins[["latitude", "longitude"]].median()
    cafes = pd.DataFrame({"poi_id": CAFES, "category": "Café du coin", "longitude": centre["longitude"]})
    cafes["latitude"] = [centre["latitude"] + 0.3 + 0.01 * number for number in range(12)]
    others = pd.DataFrame(
        {"poi_id": ["listed studio", "club", shut], "private": [0, 1, 0], "closed": [0, 0, 1]}
    )
    pd.concat([cafes, others]).to_csv(folder / "places.csv", index=False)
    files = ["--checkins", write_checkins(folder / "checkins.csv", pd.concat([checkins, own, guests]))]
    files += ["--places", folder / "places.csv", "--config", write_config(folder)]
    poi("run", "listed", *files, "--methods", "popular,frequent,ranker", home=folder / "home")
    return folder / "home", shut, cafes.set_index("poi_id")


@pytest.mark.parametrize("method", ["popular", "frequent", "ranker"])
def test_filters_reach_the_whole_catalog_and_never_pad(listed_home, method):
    home, _, cafes = listed_home
    places = NextPlaces("listed", method, home)

    def found(**filters):
        return set(places.for_user("user-1", **filters)["poi_id"])

    assert len(ten := found(new=True, category="cafe DU coin")) == 10 and ten < set(CAFES)
    near = tuple(cafes.loc["cafe-0", ["latitude", "longitude"]])
    assert found(near=near, within_km=2.5, exclude="cafe-1") == {"cafe-0", "cafe-2"}
    assert found(among=["cafe-3", "studio", "no such place"]) == {"cafe-3"}
    assert found(among=[]) == set()


def test_the_command_takes_the_filters(listed_home, tmp_path):
    (tmp_path / "ids.txt").write_text("cafe-1\ncafe-2\ncafe-3\n")
    asked = ["recommend", "listed", "--user", "user-1", "--among", tmp_path / "ids.txt", "--new"]
    rows = poi_json(*asked, "--exclude", "cafe-1", "--exclude", "cafe-3", home=listed_home[0])
    assert [row["poi_id"] for row in rows] == ["cafe-2"]
    assert "No place" in poi(*asked, "--category", "Gym", home=listed_home[0])


def test_a_filter_changes_no_probability(listed_home):
    places = NextPlaces("listed", "ranker", listed_home[0])
    whole = places.for_user("user-1").set_index("poi_id")["probability"]
    alone = places.for_user("user-1", among=[whole.index[2]])
    assert alone["probability"].item() == pytest.approx(whole.iloc[2], rel=0.05) and whole.sum() <= 1


def test_closed_and_private_places_go_only_to_those_who_may_see_them(listed_home):
    home, shut, _ = listed_home
    rows = NextPlaces("listed", "ranker", home).for_all(among=["studio", "listed studio", "club", shut])
    offered = rows.groupby("poi_id")["user_id"].agg(set)
    assert offered["studio"] == {"user-2"} and offered["club"] == {"user-2", "user-3", "user-4"}
    assert len(offered["listed studio"]) == 30 and shut not in offered


def test_a_listed_place_can_be_checked_in_at(listed_home, tmp_path):
    (tmp_path / "me.csv").write_text("place,time\ncafe-5,2024-05-01 09:00\n")
    rows = poi_json("recommend", "listed", "--history", tmp_path / "me.csv", home=listed_home[0])
    assert {"kind": "last_place"} in next(row for row in rows if row["poi_id"] == "cafe-5")["reason_facts"]


@pytest.mark.parametrize("city", ["town", "town-last30"])
@pytest.mark.parametrize("method", EVERY_METHOD)
def test_nobody_is_offered_another_persons_home(built_home, city, method):
    checkins, places = simulated().checkins, NextPlaces(city, method, built_home(city, method))
    for user in ("user-1", "user-2"):
        rows = places.for_user(user, k=100, explain=True)
        homes = set(checkins.query("category == 'Home'")["poi_id"])
        others = homes - set(checkins.loc[checkins["user_id"] == user, "poi_id"])
        assert others and not others & set(rows["poi_id"]) and homes & set(rows["poi_id"])
        assert not [place for place in others if f"({place})" in str(rows.iloc[0].get("context"))]


def test_which_categories_are_homes():
    homes = [
        "Home (private)",
        "home",
        "Residential Building (Apartment / Condo)",
        "Lodging > Apartment",
        "自宅",
    ]
    others = ["Funeral Home", "Steakhouse", "Furniture / Home Store", "Opera House", ""]
    assert is_home(pd.Series(homes + others)).tolist() == [True] * 5 + [False] * 5
