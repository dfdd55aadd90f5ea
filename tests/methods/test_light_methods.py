import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.nn import functional

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.nearest import Nearest
from poi_dagster.data.reasons import reason, reason_facts
from poi_dagster.features.pool import candidates
from poi_dagster.features.recipes import Recipe
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.methods.fused.fusion import FusionExamples, Votes, fit_fusion
from poi_dagster.methods.ranker.fitting import fine_tune, fit_ranker
from poi_dagster.methods.ranker.model import Description, Ranker
from poi_dagster.methods.ranker.network import Batch, Pass, random_weights
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.training_lists import City
from tests.support.cities import examples_of, last_query, simulated
from tests.support.rankers import untrained_ranker

OTHERS = [("v", "d", hour) for hour in range(5)]
OWN = [("u", "a", 20), ("u", "b", 21), ("u", "a", 22), ("u", "c", 32), ("u", "a", 44)]


@pytest.mark.parametrize(
    ("method", "order"), [("popular", "dabc"), ("frequent", "acbd"), ("markov", "cbad"), ("habit", "cabd")]
)
def test_baselines_rank_as_defined(method, order):
    (ranking,) = BASELINES[method]().recommend([last_query(*OTHERS, *OWN, ("u", "b", 56))], 4)
    assert "".join(ranking.poi_ids) == order


@pytest.mark.parametrize("question", ["next", "new"])
def test_gravity_is_visits_over_distance_across_the_catalog(question):
    asked = examples_of()["test"].asking(question).sample(10, 0)
    asked = [replace(query, filter=replace(query.filter, variety=0)) for query in asked]
    for query, ranking in zip(asked, BASELINES["gravity"]().recommend(asked, 3), strict=True):
        catalog = query.catalog
        pull = query.crowd.counts(query.crowd_until) * query.allows(catalog.places)
        pull = pull / (0.1 + distance_km(catalog.points, catalog.points[query.history.place[-1]]))
        assert ranking.poi_ids == catalog.poi_ids[np.argsort(-pull, kind="stable")[:3]].tolist()


@pytest.mark.slow
def test_fine_tuning_starts_from_the_given_ranker_and_leaves_it_in_a_small_city():
    names, town, small = ["km_last", "is_new", "visits_sum"], examples_of(), Settings(samples=1000, members=1)
    start = untrained_ranker(names)
    assert fine_tune(start, City(town["train"].sample(400, 0), town["validation"]), small, 0) == (start, {})
    tuned, facts = fine_tune(start, City(town["train"], town["validation"]), small, 0)
    true = town["test"].timeline.catalog.poi_ids[town["test"].targets]
    before, after = (
        sum(true == [r.poi_ids[0] for r in m.recommend(town["test"], 1)]) for m in (start, tuned)
    )
    assert facts["steps"] and after > 2 * before
    still = fine_tune(
        start, City(town["train"], town["validation"]), small.model_copy(update={"learning_rate": 1e-9}), 0
    )[0]
    assert all(still.weights[name] == pytest.approx(value, abs=1e-5) for name, value in start.weights.items())


def test_a_stored_ranker_that_has_a_refit_answers_with_the_weights_that_were_scored(tmp_path):
    town = examples_of()
    ranker, _ = fit_ranker([City(town["train"].take(slice(150)), town["validation"])], Settings(), 0)
    refits = {
        name.replace("members", "refits"): -value
        for name, value in ranker.weights.items()
        if "members" in name
    }
    Ranker(ranker.weights | refits, ranker.description).save(tmp_path)
    about = json.loads((tmp_path / "ranker.json").read_text())
    (tmp_path / "ranker.json").write_text(json.dumps(about | {"refit_after": 0}))
    stored = Ranker.load(tmp_path)
    assert stored.weights.keys() == ranker.weights.keys()
    assert stored.recommend(town["test"][:9]) == ranker.recommend(town["test"][:9])


@pytest.mark.parametrize("count", [1, 5, 700])
def test_the_nearest_places_are_those_that_scipy_finds(count):
    random = np.random.default_rng(count)
    positions = random.normal([0, 180], 0.05, (count + 50, 2)).round(2)
    positions[:count:100] = random.uniform(-80, 80, positions[:count:100].shape)
    points = to_points(*positions.T)
    found, (km, _) = (
        Nearest(points[:count])(points, 64),
        KDTree(points[:count]).query(points, range(1, min(count, 64) + 1)),
    )
    assert np.linalg.norm(points[found] - points[:, None], axis=2) == pytest.approx(km)
    assert all(len(set(row)) == len(row) for row in found.tolist())


def scores_in_pytorch(weights, inputs, log_weights):
    """Of one list, as releases that trained with PyTorch defined them."""

    def linear(name, values):
        return functional.linear(values, weights[f"{name}.weight"], weights[f"{name}.bias"])

    hidden = functional.silu(linear("encode.2", functional.silu(linear("encode.0", inputs))))
    first = linear("first", hidden)[:, 0] + log_weights
    beside = linear("own", hidden) + linear("rivals", first.softmax(0) @ hidden)
    return (first + linear("second", functional.silu(beside))[:, 0]).log_softmax(0)


def test_the_loss_and_its_gradient_are_those_that_pytorch_finds():
    dice, sizes, true_rows = np.random.default_rng(0), np.array([5, 1, 9]), np.array([3, 0, 8])
    weights = {name: 3 * value for name, value in random_weights(7, 8, dice).items()}
    batch = Batch(dice.normal(size=(15, 7)).astype(np.float32), dice.random(15, np.float32), sizes)
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}
    lists = zip(*(torch.tensor(part).split(sizes.tolist()) for part in batch[:2]), true_rows, strict=True)
    losses = torch.stack([-scores_in_pytorch(tensors, *one)[true] for *one, true in lists])
    losses.mean().backward()
    assert Pass(weights, batch).losses(true_rows) == pytest.approx(losses.detach().numpy(), abs=1e-5)
    gradient = Pass(weights, batch).gradient(true_rows)
    for name, tensor in tensors.items():
        assert gradient[name] == pytest.approx(tensor.grad.numpy(), abs=1e-5), name


def test_an_ensemble_scores_as_the_mean_of_its_networks():
    ranker, query = untrained_ranker(members=2), examples_of()["test"][0]
    found = candidates(query, Recipe(20, 20))
    theirs = [
        scores_in_pytorch(
            {name: torch.tensor(value) for name, value in member.items()}, torch.tensor(found.features), 0
        )
        for member in ranker.members
    ]
    ((places, scores),) = ranker.propose([query], 10)
    assert places.tolist() == found.places.tolist()
    assert scores == pytest.approx(torch.stack(theirs).mean(0).log_softmax(0).numpy(), abs=1e-5)


@pytest.mark.slow
def test_without_categories_the_ranker_beats_the_baselines_in_a_city_it_never_saw():
    home, away = (examples_of(simulated(seed).checkins.assign(category="")) for seed in (0, 1))
    small = Settings(samples=1500, members=1, own_candidates=20, new_candidates=10)
    ranker, _ = fit_ranker([City(home["train"], home["validation"])], small, seed=0)
    asked = away["train"].take(slice(-400, None))

    def hits(method):
        firsts = [ranking.poi_ids[0] for ranking in method.recommend(asked, 1)]
        return (asked.timeline.catalog.poi_ids[asked.targets] == firsts).sum()

    assert hits(ranker) > max(hits(baseline()) for baseline in BASELINES.values())


def test_reasons_state_true_counts():
    mondays = [("u", place, 168 * week + hour) for week in (0, 1, 3) for place, hour in (("a", 7), ("b", 9))]
    query = last_query(
        ("v", "a", 0), ("v", "d", 1), *mondays, ("u", "c", 600), ("u", "a", 679), ("u", "b", 681)
    )
    b, c, d = query.catalog.places_of(list("bcd"))
    assert reason(query, b) == (
        "You were here on 3 of the last 4 Monday mornings. After kind of a, you came here 3 of 3 times. "
        "It is 1.1 km away."
    )
    assert reason_facts(query, c) == [
        {"kind": "visited", "visits": 1, "days_ago": 3},
        {"kind": "distance", "km": 2.224},
    ]
    assert reason(query, d) == "This place is new to you. It is 3.3 km away."


@pytest.mark.parametrize(
    ("people", "told"), [(1, ""), (2, ""), (3, "3 other people came here after kind of a. ")]
)
def test_a_reason_counts_other_people_and_at_least_three(people, told):
    trips = [
        (f"v{trip % people}", place, 48 * trip + hour)
        for trip in range(51)
        for hour, place in enumerate("ad")
    ]
    query = last_query(*trips, ("u", "a", 5000), ("u", "b", 5001))
    assert (
        reason(query, query.catalog.places_of(["d"])[0])
        == f"This place is new to you. {told}It is 3.3 km away."
    )


def test_a_user_is_no_other_visitor_of_a_place_that_their_history_has_lost():
    query = last_query(
        *((user, "d", hour) for hour, user in enumerate("uvwx")), ("u", "a", 50), ("u", "b", 51)
    )
    facts = reason_facts(replace(query, history=query.history[1:]), query.catalog.place_of("d"))
    assert facts[:2] == [{"kind": "new"}, {"kind": "visited_by_others", "people": 3}]


def test_fusion_takes_a_part_that_knows_more_and_leaves_one_that_does_not():
    dice = np.random.default_rng(0)
    columns = {name: dice.normal(size=(600, 8)) for name in ("ranker", "informed", "noise")}
    targets = (columns["ranker"] + 2 * columns["informed"] + dice.gumbel(size=(600, 8))).argmax(axis=1)
    votes = Votes(np.tile(np.arange(8), (600, 1)), columns, dict.fromkeys(columns, np.ones((600, 8), bool)))
    weights, _, gains = fit_fusion(FusionExamples(votes, targets, (np.arange(600) % 100).astype(object)))
    assert weights == pytest.approx({"ranker": 1, "informed": 2}, abs=0.25)
    clear = {gain["part"] for gain in gains if gain["metric"] == "log_likelihood" and gain["ci_low"] > 0}
    assert clear == {"informed"}


def test_a_users_own_answers_do_not_shape_their_cross_fitted_scores():
    dice = np.random.default_rng(0)
    columns = {name: dice.normal(size=(200, 8)) for name in ("ranker", "part")}
    votes = Votes(np.tile(np.arange(8), (200, 1)), columns, dict.fromkeys(columns, np.ones((200, 8), bool)))
    users, targets = np.arange(200) % 20, columns["part"].argmax(axis=1)
    one, other = (
        fit_fusion(FusionExamples(votes, answers, users.astype(object)))[1]
        for answers in (targets, np.where(users == 0, 0, targets))
    )
    assert (one[0][1] == other[0][1]).all()
    assert (one[1][1] != other[1][1]).any()


def test_a_stored_ranker_finds_its_features_by_name(tmp_path):
    names, query = ["km_last", "is_new", "visits_sum"], examples_of()["test"][0]
    untrained_ranker(names).save(tmp_path)
    weights = untrained_ranker(names).weights
    weights["members.0.encode.0.weight"] = weights["members.0.encode.0.weight"][:, ::-1]
    reordered = Ranker(weights, Description(names[::-1], 1, 20, 20, trained_without_time=True))
    scores = Ranker.load(tmp_path).propose([query], 1)[0][1]
    assert np.ptp(scores) > 0.01 and scores == pytest.approx(reordered.propose([query], 1)[0][1], abs=1e-5)
