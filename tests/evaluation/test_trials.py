"""Which side of a trial is named, and how often by chance. The users are synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from poi_dagster.evaluation.trials import verdict
from poi_dagster.serving.trial_rates import judged
from poi_dagster.store.trials import Side, Trial


def trial(seed, share=0.5):
    side = Side(release=1, method="ranker")
    return Trial(sides=(side, side), share=share, started=0, since=0, salt=str(seed))


def rates(dice, users, mean):
    """People differ a lot, both in their chance and in their number of tries."""
    tries = dice.geometric(0.15, users)
    return dice.binomial(tries, dice.beta(2 * mean, 2 * (1 - mean), users)) / tries


def test_users_are_shared_as_asked_and_afresh_in_each_trial():
    first, second = (np.array([trial(seed, 0.2).side_of(f"u{n}") for n in range(5000)]) for seed in (0, 1))
    assert first.mean() == pytest.approx(0.2, abs=0.02) == second[first == 1].mean()
    # A change of the hash would move the users of a running trial.
    assert "".join(map(str, first[:24])) == "000001000000101001001010"
    assert len({Trial(**trial(0).model_dump(exclude={"salt"})).salt for _ in range(2)}) == 2


def of_sides(**rates):
    """Each rate is given for the two sides' users, who have no other."""
    sides = [
        pd.DataFrame({name: own, "is_b": bool(side)})
        for name in rates
        for side, own in enumerate(rates[name])
    ]
    table = pd.concat(sides, ignore_index=True)
    return verdict(table[list(rates)], table["is_b"].to_numpy())


@pytest.mark.parametrize(
    ("share", "clicks", "fewest"),
    [(0.5, "unrelated", 4), (0.5, "alike", 4), (0.5, "none", 4), (0.2, "unrelated", 1)],
)
def test_a_method_against_itself_wins_about_one_trial_in_twenty(share, clicks, fewest):
    """Uneven sides get the larger of two variances, and so fewer winners."""
    dice, users, named = np.random.default_rng(0), [f"u{n}" for n in range(400)], []
    for seed in range(200):
        hits, others = rates(dice, 400, 0.4), rates(dice, 400, 0.1)
        found = {"hits": hits, "clicks": {"unrelated": others, "alike": hits / 10, "none": np.nan}[clicks]}
        named.append(judged(trial(seed, share), pd.DataFrame(found, users)).winner is not None)
    assert fewest <= sum(named) <= 16


def test_the_interval_is_students_and_the_rates_that_count_share_the_level():
    dice, nobody = np.random.default_rng(0), (np.empty(0), np.empty(0))
    a, b = rates(dice, 300, 0.3), rates(dice, 100, 0.5)
    for others, confidence in ((nobody, 0.95), ((a, a), 0.95**0.5)):
        found = of_sides(hits=(a, b), clicks=others)
        intervals = [
            ttest_ind(b, a, equal_var=is_pooled).confidence_interval(confidence) for is_pooled in (0, 1)
        ]
        assert found.rates["hits"].difference[1:3] == pytest.approx(min(intervals))
        assert (found.winner, found.confidence) == (1, pytest.approx(confidence))
    twice = verdict(pd.DataFrame({"hits": a, "clicks": a / 10}), np.arange(300) < 100)
    assert twice.confidence == pytest.approx(0.95)
    disputed = of_sides(hits=(a, b), clicks=(b, a))
    assert disputed.winner is None and disputed.leaders == {0, 1}


def test_few_users_or_few_successes_are_too_little_to_tell():
    few = of_sides(hits=(np.ones(500), np.zeros(29)))
    rare = of_sides(clicks=((np.arange(1000) % 30 == 0) * 1.0, np.zeros(40)))
    assert few.winner is None and "one has 29" in few.rates["hits"].lacks
    assert rare.winner is None and "only 34 of 1,040" in rare.rates["clicks"].lacks
    assert of_sides(hits=(np.ones(500), np.zeros(30))).winner == 0
