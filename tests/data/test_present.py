"""A city that is added to, one check-in at a time, is the city that would be built from all of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.checkin import checkin_table, checkins_in, instant_and_clock, with_received
from poi_dagster.data.crowd import ROW
from poi_dagster.data.nearest import Nearest
from poi_dagster.data.present import Present
from poi_dagster.features.pool import candidates
from poi_dagster.features.recipes import Recipe
from poi_dagster.store.received.corrections import Correction, Corrections
from tests.support.cities import checkins_from, simulated


def added_and_rebuilt(first, later, batch=1):
    table = catalog_table(first.assign(split="train"), "temporal")
    added = Present(table, None, first, "temporal", is_bounded=True)
    added.catalog.neighbours(added.catalog.places[::2])
    for start in range(0, len(later), batch):
        added.crowd.popular(later[start].time + 3600 * (start % 3 - 1))
        added.add(later[start : start + batch])
    return added, Present(table, None, with_received(first, checkin_table(later), None), "temporal", True)


def contents(present):
    """Every index, by the users' and places' own ids, since their numbers depend on the order of arrival."""
    crowd, catalog = present.crowd, present.catalog
    users = {crowd.user_code(user_id): user_id for user_id in present.user_ids}
    places = dict(enumerate(catalog.poi_ids)) | {-1: None}
    names = {"user": users, "place": places, "origin": places}
    keys = {
        "everyone": {0: "all"},
        "by_place": dict(enumerate(catalog.poi_ids)),
        "visitors": dict(enumerate(catalog.poi_ids)),
        "by_user": users,
        "by_origin": dict(enumerate(catalog.poi_ids)),
        "by_origin_category": dict(enumerate(catalog.category_names)),
    }
    found = {
        (index, name, field): [names[field][value] if field in names else value for value in values.tolist()]
        for index, groups in crowd.arrays._asdict().items()
        for key, name in keys[index].items()
        for field in (
            ("time", "user", "is_household") if index == "visitors" else set(ROW.names) - {"number"}
        )
        for values in [groups.rows[groups.starts[key] : groups.ends[key]][field]]
    }
    for until in (crowd.end, crowd.end - 30 * 3600):
        popular, counts = crowd.popular(until)
        found[until, "popular"] = dict(zip(catalog.poi_ids[popular], counts, strict=True))
        found[until, "visits"] = dict(
            zip(catalog.poi_ids, (len(crowd._by_place.before(p, until)) for p in catalog.places), strict=True)
        )
    found["counts"] = present.checkin_count, present.stay_count, crowd.end
    found["public"] = set(catalog.poi_ids[present.guard.public_today])
    found["neighbours"] = dict(zip(catalog.poi_ids, catalog.neighbours(catalog.places).tolist(), strict=True))
    return found | {user: catalog.poi_ids[present.visits(user).place].tolist() for user in present.user_ids}


VISITS = st.tuples(
    st.sampled_from("uvwx"), st.sampled_from("abcde"), st.sampled_from([0, 1, 2, 24, 25, 26, 60, 90])
)


@settings(max_examples=40)
@given(st.lists(VISITS, min_size=1, max_size=6), st.lists(VISITS, min_size=1, max_size=30), st.integers(1, 4))
def test_any_order_with_ties_repeats_new_users_and_new_places(first, later, batch):
    known = {checkin.poi_id: checkin for checkin in checkins_in(checkins_from(*later))}
    monday = int(pd.Timestamp("2024-01-08").timestamp())
    checkins = [
        known[place]._replace(user_id=user, time=monday + 3600 * hours, local_time=monday + 3600 * hours)
        for user, place, hours in later
    ]
    added, rebuilt = added_and_rebuilt(checkins_from(*first), checkins, batch)
    assert contents(added) == contents(rebuilt)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([600, 2500, 9000]))
def test_any_order_with_stays_heavy_days_and_households(seed, gap):
    dice = np.random.default_rng(seed)
    hours = np.cumsum(dice.integers(2, gap, 90)) / 3600
    users, places = (
        dice.choice(list("uvwx"), 90, p=[0.7, 0.1, 0.1, 0.1]),
        dice.choice(list("aaaaaabcdefghi"), 90),
    )
    rows = checkins_from(*zip(users.tolist(), places.tolist(), hours.tolist(), strict=True))
    later = checkins_in(rows[3:].sample(frac=1, random_state=dice))
    added, rebuilt = added_and_rebuilt(rows[:3], later, batch=int(dice.integers(1, 30)))
    assert contents(added) == contents(rebuilt)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([600, 2500, 40000]))
def test_deletions_and_corrected_places_give_the_city_that_would_be_built(seed, gap):
    dice = np.random.default_rng(seed)
    hours = np.cumsum(dice.integers(2, gap, 90)) / 3600
    users = dice.choice(list("uvwx"), 90, p=[0.7, 0.1, 0.1, 0.1])
    rows = checkins_from(
        *zip(users.tolist(), dice.choice(list("aaaaaabcdefghi"), 90).tolist(), hours.tolist(), strict=True)
    )
    table, made = catalog_table(rows.assign(split="train"), "temporal"), []
    changed = Present(table, None, rows, "temporal", is_bounded=True)
    changed.catalog.neighbours(changed.catalog.places)
    for poi_id, fields in {
        "a": {"category": "kind of b", "latitude": 64.3, "longitude": -21.9},
        rows["poi_id"][0]: {"private": True, "latitude": 64.0, "longitude": -21.9},
        rows["poi_id"][1]: {"category": "Bakery", "latitude": 64.1, "longitude": -21.9},
        "z": {"name": "New", "latitude": 64.2, "longitude": -21.8},
    }.items():
        made.append(Correction("place", poi_id, fields))
        changed.relist(changed.relisting(Corrections((made[-1],)).put_in, [poi_id]))
    for some in np.array_split(dice.choice(90, 12), 4):
        deletions = [
            (one.user_id, one.time, one.time + int(dice.choice([0, 0, 20 * gap])))
            for one in checkins_in(rows.iloc[some])
        ]
        changed.crowd.popular(changed.crowd.end)
        changed.delete(deletions)
        made += [Correction.deletion(*deletion) for deletion in deletions]
    kept, listed = Corrections(tuple(made)).applied(rows, None)
    rebuilt = Present(table, listed, kept, "temporal", is_bounded=True)
    assert contents(changed) == contents(rebuilt) and changed.last_clock == rebuilt.last_clock
    pd.testing.assert_frame_equal(changed.catalog.table, rebuilt.catalog.table)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([600, 2500, 40000]))
def test_merges_give_the_city_that_would_be_built(seed, gap):
    dice = np.random.default_rng(seed)
    hours = np.cumsum(dice.integers(2, gap, 90)) / 3600
    users, places = dice.choice(list("uvwxy"), 90).tolist(), dice.choice(list("aaaaaabcdefghi"), 90).tolist()
    twice = [("u", "b", hours[-1] + 30), ("v", "b", hours[-1] + 30)]
    rows = checkins_from(*zip(users, places, hours.tolist(), strict=True), *twice)
    table, merges = (
        catalog_table(rows.assign(split="train"), "temporal"),
        [("u", "v"), ("w", "z"), ("v", "x")],
    )
    changed = Present(table, None, rows, "temporal", is_bounded=True)
    for guest, account in merges:
        changed.merge(guest, account)
    kept, _ = Corrections(tuple(Correction("merge", *merge) for merge in merges)).applied(rows, None)
    assert len(kept) == len(rows) - 1 and changed.user_ids == ["x", "y", "z"]
    assert contents(changed) == contents(Present(table, None, kept, "temporal", is_bounded=True))


def test_moving_a_place_finds_again_only_the_neighbours_that_it_may_change(monkeypatch):
    dice, one = (
        np.random.default_rng(0),
        catalog_table(checkins_from(("u", "a", 0)).assign(split="train"), "temporal"),
    )
    # On a grid, with several places at a point, many are equally far.
    table = one.loc[[0] * 1500].assign(
        poi_id=np.arange(1500).astype(str),
        latitude=dice.integers(-100, 100, 1500) / 1000,
        longitude=dice.integers(-2, 3, 1500) / 1000,
    )
    catalog, searched, search = Catalog(table), [], Nearest.__call__
    catalog.neighbours(catalog.places)
    monkeypatch.setattr(Nearest, "__call__", lambda *given: searched.append(len(given[1])) or search(*given))
    for place in dice.choice(1500, 5):
        table = catalog.table.copy()
        table.loc[place, "latitude"] = dice.integers(-100, 100) / 1000
        searched.clear()
        catalog = catalog.changed_to(table)
        found = catalog.neighbours(catalog.places)
        assert len(searched) == 1 and searched[0] < 300
        assert (found == Catalog(table).neighbours(catalog.places)).all()


def test_the_rankers_candidates_and_features_are_the_same():
    rows, dice = simulated().checkins, np.random.default_rng(0)
    is_later = (
        (dice.random(len(rows)) < 0.15) | (rows.index > 0.9 * len(rows)) | (rows["user_id"] == "user-3")
    )
    is_later |= rows["poi_id"].isin(rows["poi_id"].value_counts().index[3:6])
    later = checkins_in(rows[is_later].sample(frac=1, random_state=0))
    added, rebuilt = added_and_rebuilt(rows[~is_later].reset_index(drop=True), later, batch=7)
    assert added.catalog.fitted_count + 3 <= len(added.catalog) and contents(added) == contents(rebuilt)
    for user_id in rebuilt.user_ids:
        ours, theirs = (
            candidates(p.query(user_id, p.visits(user_id)), Recipe(20, 20)) for p in (added, rebuilt)
        )
        assert added.catalog.poi_ids[ours.places].tolist() == rebuilt.catalog.poi_ids[theirs.places].tolist()
        assert (ours.features == theirs.features).all()


def test_a_history_with_an_unknown_place_leaves_the_city_as_it_was():
    rows = checkins_from(("u", "a", 0), ("v", "a", 1), ("u", "b", 2))
    present = Present(catalog_table(rows.assign(split="train"), "temporal"), None, rows, "temporal")
    before, more = contents(present), checkins_in(checkins_from(("u", "z", 3)))
    view, visits = present.with_history("u", more)
    assert view.catalog.poi_ids[visits.place].tolist() == ["a", "b", "z"]
    assert contents(present) == before


@pytest.mark.parametrize(
    ("given_time", "utc", "local"),
    [
        ("2024-07-01 12:00", "2024-07-01 16:00", "2024-07-01 12:00"),
        ("2024-07-01 12:00+02:00", "2024-07-01 10:00", "2024-07-01 06:00"),
        ("2024-11-03 01:30", "2024-11-03 05:30", "2024-11-03 01:30"),
        ("2024-03-10 02:30", "2024-03-10 07:30", "2024-03-10 02:30"),
    ],
)
def test_a_time_in_new_york(given_time, utc, local):
    expected = pd.Timestamp(utc).timestamp(), pd.Timestamp(local).timestamp()
    assert instant_and_clock(pd.Timestamp(given_time), 40.75, -73.98) == expected
