"""An own method's ordinary bugs are called by their names."""

import numpy as np
import pytest

from poi_dagster.data.recommender import Recommender
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.methods.guarded import Data, guarded_loader
from poi_dagster.settings.schema import Settings
from poi_dagster.store.splits import Splits
from tests.support.cities import checkins_from, examples_of


def own(answer):
    class Own(Recommender):
        def propose(self, queries, k):
            return list(map(answer, queries))

    return guarded_loader("mine", Own)(None)


@pytest.fixture(scope="module")
def late_place():
    """The last queries of a city, which have seen a place that train lacks."""
    visits = [("u", "abc"[step % 3], 5 * step) for step in range(36)]
    return examples_of(
        checkins_from(*visits, *(("u", name, 200 + 5 * at) for at, name in enumerate("zabc")))
    )["test"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (([0, 1, 0], [3, 2, 1]), "mine proposed a place twice"),
        (([0, 4], [2, 1]), "proposed place 4, and this query's catalog has 4"),
        (([-1], [1]), "proposed place -1"),
        ((["a"], [1]), "give row numbers"),
        (([0, 1], [1]), "one score for each place"),
        (([0], [np.nan]), "NaN or infinite"),
        ([0, 1, 2], "not a pair of arrays"),
    ],
)
def test_a_faulty_answer(late_place, answer, cause):
    with pytest.raises(PoiError, match=cause):
        own(lambda query: answer).recommend(late_place)


def test_a_masked_place_is_not_offered(late_place):
    (ranking,) = own(lambda query: ([0, 1], [-np.inf, 2.0])).recommend([late_place[0]])
    assert ranking.unfilled().poi_ids == ["b"] and ranking.shares[0] == 1


def test_dropout_is_not_called_a_leak(late_place):
    dice = np.random.default_rng(0)
    with pytest.raises(PoiError, match="same query differently each time"):
        leaking_queries(own(lambda query: ([0, 1, 2], dice.random(3))), late_place)


def test_an_output_sized_by_the_training_catalog_works_and_a_lookup_past_it_is_named(late_place):
    table = late_place.timeline.catalog.table
    size = len(Data(Splits(lambda key: table, Settings())).catalog)
    assert size == 3 < len(table)
    assert not leaking_queries(own(lambda query: (np.arange(size), np.arange(size))), late_place)
    with pytest.raises(PoiError, match="a place that train lacks"):
        own(lambda query: (np.arange(size), np.eye(size)[query.history.place].sum(0))).recommend(late_place)
