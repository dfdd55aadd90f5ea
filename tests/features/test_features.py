from dataclasses import replace

import numpy as np
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.features.declaring import FeatureGroup, record_type
from poi_dagster.features.pool import candidate_lists, candidates, columns_of
from poi_dagster.features.recipes import Recipe
from poi_dagster.features.table import FEATURES
from tests.support.cities import examples_of, last_query, simulated
from tests.support.reference_rhythms import RhythmsReference


def features_of(query, places, rough_score="trips"):
    return candidates(query, Recipe(0, 0, rough_score), places).features


def new_places(query, recipe):
    found = candidate_lists([query], recipe)
    return found.places[found.ranks >= recipe.own]


@pytest.fixture(scope="module")
def town():
    return examples_of()


def test_every_feature_has_the_value_of_its_plain_reference(town):
    stale = examples_of(simulated(1).checkins, "llm4poi", "train")["train"].take(slice(-200, None, 100))
    late, first = town["test"].sample(4, seed=0), town["train"].take(slice(0, 40, 20))
    tables = []
    for asked in (late, late.asking("at-time"), town["test"].after_waits(0).sample(3, 0), first, stale):
        for query in asked:
            reference, places = RhythmsReference(asked.timeline, query), query.catalog.places
            tables.append(features_of(query, places, "visitors"))
            expected = [reference.of(place) for place in places]
            assert set(expected[0]) == set(FEATURES)
            for name, column in zip(FEATURES, tables[-1].T, strict=True):
                assert column == pytest.approx([float(row[name]) for row in expected], abs=2e-3), name
    constant = np.ptp(np.concatenate(tables), axis=0) == 0
    assert np.array(list(FEATURES))[constant].tolist() == []


def test_the_recipes_agree_on_every_feature_that_both_compute(town):
    query = town["test"][0]
    few, every = (features_of(query, query.catalog.places, name) for name in ("trips", "visitors"))
    computed = few.any(axis=0)
    assert computed.sum() > 120 and few[:, computed] == pytest.approx(every[:, computed], abs=1e-5)


@pytest.mark.parametrize("rough_score", ["trips", "visitors"])
def test_new_candidates_are_allowed_and_do_not_depend_on_the_query_before(town, rough_score):
    asked, recipe = list(town["test"].asking("new").sample(20, 0)), Recipe(5, 40, rough_score)
    forwards = [new_places(query, recipe) for query in asked]
    candidates(town["train"][100], recipe)
    for query, places in zip(asked[::-1], forwards[::-1], strict=True):
        assert len(places) and query.allows(places).all()
        assert new_places(query, replace(recipe, new=7)).tolist() == places[:7].tolist()


def test_bounds_checks_are_on(town):
    query = town["test"][0]
    with pytest.raises(IndexError):
        features_of(query, np.array([len(query.catalog)], np.int32))


def test_a_history_longer_than_features_read_stays_within_bounds():
    query = last_query(*[("u", chr(ord("a") + hour), hour) for hour in range(1100)])
    found = candidates(query, Recipe(5000, 50_000, "visitors"))
    assert len(found.places) > 1000 and np.isfinite(found.features).all()


def test_given_places_come_last_and_once(town):
    query = town["test"][0]
    plain, longer = candidates(query, Recipe(5, 5)), candidates(query, Recipe(5, 7))
    more = candidates(query, Recipe(5, 5), longer.places[[11, 2, 10, 7]])
    order = [*range(10), 11, 10]
    assert more.places.tolist() == longer.places[order].tolist() and len(plain.places) == 10
    assert (more.features == longer.features[order]).all()


def test_a_batch_gives_each_query_what_it_gets_alone(town):
    asked, recipe = (
        [*town["test"].sample(9, 0), *town["test"].asking("at-time").sample(3, 1)],
        Recipe(6, 9, "visitors"),
    )
    asked[3] = replace(asked[3], history=asked[3].history[:0])
    together, alone = candidate_lists(asked, recipe), [candidates(query, recipe) for query in asked]
    assert together.sizes.tolist() == [len(found.places) for found in alone] and together.sizes[3] == 0
    assert (together.places == np.concatenate([found.places for found in alone])).all()
    assert (together.features == np.concatenate([found.features for found in alone])).all()


def test_a_thinned_list_keeps_its_target_and_is_empty_without_one(town):
    query, recipe = town["test"][0], Recipe(3, 3)
    whole = candidates(query, recipe)
    outside = int(np.setdiff1d(query.catalog.places, whole.places)[0])
    kept = np.array([[True, False, False, False, False, True]] * 2)
    found = candidate_lists(
        [query] * 2, recipe, columns_of(["km_last"]), None, kept, [outside, whole.places[2]]
    )
    assert found.sizes.tolist() == [0, 3] and found.ranks.tolist() == [0, 2, 5]
    assert (found.features == whole.features[[0, 2, 5]][:, columns_of(["km_last"])]).all()


def test_new_candidates_are_in_the_order_of_their_rough_score(town):
    for query in town["test"].sample(10, 0):
        found = candidates(query, Recipe(0, 500))
        column = dict(zip(FEATURES, found.features.T.astype(float), strict=True))
        votes = {name: np.expm1(values) / 4 for name, values in column.items()}
        halves = ("trips", "trips_reverse", "trips_nearby", "trips_own_places", "peers")
        support = 0.1 + votes["trips_alike"] + votes["trips_earlier"] + 5 * votes["peers_now"]
        support += 0.15 * votes["trending"] + 0.5 * sum(votes[name] for name in halves)
        scores = np.log(support) - 0.8 * np.log(0.07 + np.exp(column["km_last"]))
        assert len(scores) > 10 and (np.diff(scores) < 1e-4).all()


def test_with_no_history_every_feature_is_zero(town):
    query = town["test"][0]
    found = candidates(replace(query, history=query.history[:0]), Recipe(5, 5), query.catalog.places[:2])
    assert found.places.tolist() == [0, 1] and not found.features.any()


def test_a_feature_that_this_release_lacks_is_named():
    with pytest.raises(PoiError, match="'from_the_future'"):
        columns_of(["is_new", "from_the_future"])


def test_a_feature_with_no_sentence_does_not_compile():
    group = FeatureGroup()

    @group.computes
    def write(out):
        out.explained = 1
        """It has a sentence."""
        out.unexplained = 2

    assert group.sentences == {"explained": "It has a sentence."}
    with pytest.raises(KeyError, match="unexplained"):
        write(np.zeros(1, record_type(group.sentences))[0])


def test_a_name_cannot_be_declared_twice():
    def write(out):
        out.twice = 1
        """Once."""
        out.twice = 2
        """And again."""

    with pytest.raises(ValueError, match="'twice'"):
        FeatureGroup().computes(write)
