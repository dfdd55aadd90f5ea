"""What an app's list keeps out or holds back: withheld kinds, closed places, and what everyone would get."""

from collections import Counter
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.events.calendar import events_table
from poi_dagster.data.kinds import Kind, kind_of
from poi_dagster.data.newcomers import Newcomers
from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.data.present import Present
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.visits import DAY
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.serving.filters import shaping
from tests.support.cities import checkins_from

NAMES = {
    Kind.SENSITIVE: "Hospital|Doctor's Office|Drugstore / Pharmacy|Gay Bar|Strip Club|Temple|Spiritual Center|Mission"
    "|Other - Place of Worship|amenity=place_of_worship|doctors|healthcare=laboratory|Pharmacies|Spa-Medical Center"
    "|Health and Medicine > Physician > Allergist",
    Kind.ERRAND: "Plane|Airport Lounge|Train Station|Gas Station / Garage|Office|Building|College Classroom|Bank"
    "|Funeral Home|bus_stop|amenity=fuel|Animal Hospital",
    Kind.LEISURE: "|Bar|Temple Bar|Hospitality|Health Food Store|Health & Fitness|Churrascaria|Planetarium|Gastropub"
    "|Mission Burrito Place|Railway Museum|College Stadium|Box Office|Ferry|Business and Professional Services > Spa"
    "|Travel and Transportation > Lodging > Hotel|居酒屋",
}
KINDS = {"a": "Cafe", "b": "Bar", "c": "Gay Bar", "d": "Office", "e": "Doctor's Office", "f": "Plane"}
EVERYWHERE = [(f"u{n}", place, 24 * n + at) for n in range(4) for at, place in enumerate(KINDS)]


class ByPopularity(Recommender):
    gives_log_probabilities = True

    def propose(self, queries, k):
        counts = (query.crowd.counts(query.crowd_until) + 1.0 for query in queries)
        return [(np.arange(len(one), dtype=np.int32), np.log(one / one.sum())) for one in counts]


def city(visits, categories, listed=None):
    rows = checkins_from(*visits).assign(split="train")
    rows["category"] = rows["poi_id"].str[0].map(categories)
    return Present(catalog_table(rows, "temporal", listed), listed, rows, "temporal")


def asking(present, user, at=None, after=None, **filters):
    when = datetime.fromisoformat(at or after) if at or after else None
    query = present.query(user, present.visits(user), when, at is not None)
    return shaping(present, filters, lambda: present.public)(query)


def offered(*arguments, method=ByPopularity, k=10, **filters):
    return method().recommend([asking(*arguments, **filters)], k)[0].poi_ids


@pytest.mark.parametrize("kind", Kind)
def test_a_categorys_kind(kind):
    assert [name for name in NAMES[kind].split("|") if kind_of(name) != kind] == []


@pytest.mark.parametrize("method", [*BASELINES.values(), Newcomers])
def test_no_list_has_a_new_place_of_a_withheld_kind(method):
    present = city([*EVERYWHERE, ("me", "a", 200), ("me", "e", 201)], KINDS)
    assert set(offered(present, "me", method=method)) == set("abe")
    assert set(offered(present, "me", method=method, new_share=0.9)) == set("abe")
    assert offered(present, "me", method=method, new=True) == ["b"]
    assert set(offered(present, "nobody", method=method)) == set("ab")
    as_in_the_papers = replace(asking(present, "me"), filter=PlaceFilter())
    assert set(method().recommend([as_in_the_papers])[0].poi_ids) == set(KINDS)


def test_a_request_gets_the_kinds_that_it_names_and_no_others():
    present = city([*EVERYWHERE, ("me", "a", 200)], KINDS)
    for category, places in {"Bar": "b", "gay bar": "c", "Office": "d", "Doctor": "e", "Plane": "f"}.items():
        assert offered(present, "me", category=category) == [places]
    assert set(offered(present, "nobody", likes=["Gay Bar", "Office"])) == set("abcd")
    assert offered(present, "me", among=list("bcf")) == ["b"]


def test_a_city_of_errands_is_offered_them():
    stops = dict.fromkeys(KINDS, "Bus Stop") | {"f": "Hospital"}
    assert set(offered(city(EVERYWHERE, stops), "nobody")) == set("abcde")


def test_an_event_is_a_reason_to_go_to_an_office_and_not_to_a_doctors():
    present = city([*EVERYWHERE, ("me", "a", 200)], KINDS)
    start = pd.Timestamp("2024-02-01 19:00")
    event = {"title": "Talk", "start": start, "end": start + pd.Timedelta(hours=2)}
    present.set_events(events_table([event | {"venue": "d"}, event | {"venue": "e"}]))
    for at, places in {"2024-02-01 19:30": "abd", "2024-02-02 19:30": "ab"}.items():
        query = asking(present, "me", at)
        assert set(query.catalog.poi_ids[query.allows(query.catalog.places)]) == set(places)


def with_hours(**hours):
    table = pd.DataFrame({"opening_hours": hours}).rename_axis("poi_id")
    blank = dict.fromkeys(["name", "category", "address"]) | {"latitude": np.nan, "longitude": np.nan}
    return table.assign(**blank, closed=False, private=False)


def test_a_place_is_not_offered_for_a_time_at_which_it_is_closed():
    hours = with_hours(a="Mo-Fr 08:00-18:00; PH off", b="Fr 20:00-04:00", c="Jul 10:00-12:00", d="unknown")
    own = [("me", "a", 200), ("me", "c", 201)]
    present = city([*EVERYWHERE, *own], dict.fromkeys(KINDS, "Cafe"), hours)
    friday, saturday, holiday = "2024-02-02", "2024-02-03", "2024-05-01"
    for at, places in {
        f"{friday} 07:59": "",
        f"{friday} 08:00": "a",
        f"{friday} 18:00": "",
        f"{saturday} 03:30": "b",
        f"{holiday} 12:00": "",
    }.items():
        assert (
            set(offered(present, "me", at)) == set(offered(present, "nobody", after=at)) == {*places, *"def"}
        )
    # With no time given, the user may be back on Monday, and not as late as July.
    assert set(offered(present, "me", after=f"{saturday} 12:00")) == set("adef")


def test_with_no_hours_given_the_crowds_hours_count():
    days = [(f"u{n}", place, 24 * n + hour) for n in range(90) for place, hour in (("a", 8), ("a2", 9))]
    nights = [(f"u{n}", "b", 24 * n + 3) for n in range(5)]
    # One person's many nights open the place to them alone.
    own = [("baker", "a", 24 * n + 3) for n in range(30)] + [("me", "a", 9)]
    visits, night, morning = [*days, *nights, *own], "2024-06-03 03:30", "2024-06-03 08:30"
    present = city(visits, KINDS)
    assert offered(present, "me", morning)[0] == "a" == offered(present, "baker", night)[0]
    assert offered(present, "me", night) == offered(present, "nobody", after=night) == ["b", "a", "a2"]
    assert offered(present, "me", after=night)[0] == "a"
    assert offered(present, "me", night, new=True) == ["b", "a2"]
    assert offered(present, "me", "2024-01-20 03:30")[0] == "a", "too few people had come by then"
    assert offered(city(visits, KINDS, with_hours(a2="24/7")), "me", night)[0] == "a2"


@pytest.fixture(scope="module")
def popular_few():
    """Place a0 has had 60 people, a1 has had 59, and so on."""
    visits = [(f"u{n}", f"a{place}", n + place / 60) for place in range(50) for n in range(60 - place)]
    return city([*visits, *((f"me{n}", "b", 24 * day) for n in range(40) for day in range(9, 19))], KINDS)


def test_peoples_lists_of_new_places_differ_and_each_depends_on_its_query_alone(popular_few):
    queries = [asking(popular_few, f"me{n}", after="2024-06-01 12:00", new=True) for n in range(40)]
    varied, plain = (
        ByPopularity().recommend([replace(q, filter=replace(q.filter, variety=variety)) for q in queries], 5)
        for variety in (1, 0)
    )
    assert {tuple(one.poi_ids) for one in plain} == {("a0", "a1", "a2", "a3", "a4")}
    counts = Counter(poi_id for one in varied for poi_id in one.poi_ids)
    assert len(counts) >= 25 and max(counts.values()) < 20
    (longer,) = ByPopularity().recommend([queries[7]], 50)
    assert longer.poi_ids[:5] == varied[7].poi_ids and longer.scores == sorted(longer.scores, reverse=True)
    assert [longer.shares[longer.poi_ids.index(poi_id)] for poi_id in plain[7].poi_ids] == plain[7].shares


def test_only_an_apps_list_of_new_places_is_varied(popular_few):
    query = asking(popular_few, "me0", after="2024-02-01 12:00", exclude="b")
    assert query.waited > DAY
    for one in (query, replace(query, filter=PlaceFilter(new=True))):
        assert ByPopularity().recommend([one], 5)[0].poi_ids == ["a0", "a1", "a2", "a3", "a4"]


def test_just_after_a_checkin_only_the_best_known_places_are_held_back(popular_few):
    varied, plain = (
        ByPopularity().recommend([asking(popular_few, "me0", new=True, variety=variety)], 50)[0]
        for variety in (1, 0)
    )
    changes = pd.Series(varied.scores, varied.poi_ids) - pd.Series(plain.scores, plain.poi_ids)
    assert (
        set(changes.index[changes != 0]) == {"a0", "a1", "a2", "a3", "a4"}
        and changes["a0"] < changes["a4"] < 0
    )
