from dataclasses import replace

import numpy as np
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.features.declaring import FeatureGroup, record_type
from poi_dagster.features.pool import CandidatePool, candidates, columns_of
from poi_dagster.features.recipes import Recipe
from poi_dagster.features.table import FEATURES
from tests.support.cities import examples_of, last_query, simulated
from tests.support.reference_discovery import DiscoveryReference


@pytest.fixture(scope="module")
def town():
    return examples_of()


def test_every_feature_has_the_value_of_its_plain_reference(town):
    stale = examples_of(simulated(1).checkins, "llm4poi", "train")["train"].take(slice(-200, None, 100))
    late, first = town["test"].sample(4, seed=0), town["train"].take(slice(0, 40, 20))
    tables = []
    for asked in (late, late.asking("at-time"), town["test"].after_waits(0).sample(3, 0), first, stale):
        for query in asked:
            reference, places = DiscoveryReference(asked.timeline, query), query.catalog.places
            tables.append(CandidatePool(query, Recipe(5, 5, "visitors")).features(places))
            expected = [reference.of(place) for place in places]
            assert set(expected[0]) == set(FEATURES)
            for name, column in zip(FEATURES, tables[-1].T, strict=True):
                assert column == pytest.approx([float(row[name]) for row in expected], abs=2e-3), name
    constant = np.ptp(np.concatenate(tables), axis=0) == 0
    assert np.array(list(FEATURES))[constant].tolist() == []


def test_the_recipes_agree_on_every_feature_that_both_compute(town):
    query = town["test"][0]
    few, every = (
        CandidatePool(query, Recipe(5, 5, name)).features(query.catalog.places)
        for name in ("trips", "visitors")
    )
    computed = few.any(axis=0)
    assert computed.sum() > 120 and few[:, computed] == pytest.approx(every[:, computed], abs=1e-5)


@pytest.mark.parametrize("rough_score", ["trips", "visitors"])
def test_new_candidates_are_allowed_and_do_not_depend_on_the_query_before(town, rough_score):
    asked, recipe = list(town["test"].asking("new").sample(20, 0)), Recipe(5, 40, rough_score)
    forwards = [CandidatePool(query, recipe).new for query in asked]
    CandidatePool(town["train"][100], recipe)
    for query, places in zip(asked[::-1], forwards[::-1], strict=True):
        assert len(places) and query.allows(places).all()
        assert CandidatePool(query, replace(recipe, new=7)).new.tolist() == places[:7].tolist()


def test_bounds_checks_are_on(town):
    query = town["test"][0]
    with pytest.raises(IndexError):
        CandidatePool(query, Recipe(5, 5)).features(np.array([len(query.catalog)], np.int32))


def test_a_history_longer_than_features_read_stays_within_bounds():
    query = last_query(*[("u", chr(ord("a") + hour), hour) for hour in range(1100)])
    found = candidates(query, Recipe(5000, 50_000, "visitors"))
    assert len(found.places) > 1000 and np.isfinite(found.features).all()


def test_given_places_come_first_and_once(town):
    query = town["test"][0]
    plain = candidates(query, Recipe(5, 5))
    more = candidates(query, Recipe(5, 5), plain.places[[7, 2]])
    order = [7, 2, 0, 1, 3, 4, 5, 6, 8, 9]
    assert more.places.tolist() == plain.places[order].tolist()
    assert (more.features == plain.features[order]).all()


def test_two_pools_can_be_in_use_at_once(town):
    one, other = town["test"][0], town["test"][50]
    alone = candidates(one, Recipe(5, 5))
    pool = CandidatePool(one, Recipe(5, 5))
    CandidatePool(other, Recipe(5, 5))
    assert (pool.features(alone.places) == alone.features).all()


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
