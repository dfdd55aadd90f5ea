import ir_measures
import numpy as np
import pandas as pd
import pytest

from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import calibration_error, difference_table, metric_table, outcome_table
from poi_dagster.evaluation.predictions import predict, prediction_table
from poi_dagster.evaluation.tables import lists_line, variety_table, with_interval
from poi_dagster.methods.baselines.counting import BASELINES
from tests.support.cities import checkins_from, examples_of


def scored(method, examples):
    predictions = prediction_table(method, "next", examples, BASELINES[method]().recommend(examples))
    return predictions, outcome_table(predictions, {"test": examples}, ["next"])


def whole(table):
    return table[table["slice"] == "all"].set_index("metric")


@pytest.mark.parametrize("method", ["popular", "habit"])
def test_metrics_agree_with_ir_measures(method):
    predictions, outcomes = scored(method, examples_of()["test"])
    rows = list(predictions.itertuples())
    truth = {str(row.query_id): {row.true_poi_id: 1} for row in rows}
    run = [ir_measures.ScoredDoc(str(row.query_id), row.poi_id, -float(row.rank)) for row in rows]
    names = {"hr": "Success", "ndcg": "nDCG", "mrr": "RR"}
    ours = whole(metric_table(method, outcomes))["value"].filter(like="@")
    assert len(ours) == 8
    for metric, value in ours.items():
        family, k = metric.split("@")
        measure = ir_measures.parse_measure(f"{names[family]}@{k}")
        assert value == pytest.approx(ir_measures.calc_aggregate([measure], truth, run)[measure])


def test_slices_distances_and_a_target_that_nobody_could_know():
    habit = [("u", "b", 0), *(("u", "a", 3 * step) for step in range(1, 27))]
    examples = examples_of(checkins_from(*habit, ("u", "a", 100), ("u", "b", 200), ("u", "z", 300)))["test"]
    outcomes = scored("frequent", examples)[1]
    assert outcomes["rank"].tolist() == [1, 2, np.inf]
    assert outcomes["is_easy"].tolist() == [True, False, False]
    assert outcomes["is_revisit"].tolist() == [True, True, False]
    assert outcomes["distance_km"].tolist() == pytest.approx([0, 1.112, 27.8], abs=0.01)
    table = metric_table("", outcomes).set_index(["slice", "metric"])
    assert table.loc[("hard", "hr@5"), ["value", "n"]].tolist() == [0.5, 2]
    assert table.loc[("all", "distance_km_p50"), "value"] == pytest.approx(1.112, abs=0.01)


def test_coverage_and_novelty_count_the_lists_first_ten():
    examples = examples_of()["test"]
    predictions, outcomes = scored("habit", examples)
    train, shown = examples.timeline.rows.query("split == 'train'"), predictions.query("rank <= 10")
    people = shown["poi_id"].map(train.groupby("poi_id")["user_id"].nunique()).fillna(0)
    metrics = metric_table("habit", outcomes)
    assert whole(metrics).loc[["coverage", "top_share", "novelty"], "value"].tolist() == pytest.approx(
        [
            shown["poi_id"].nunique(),
            shown["poi_id"].value_counts().max() / len(examples),
            -np.log2((1 + people) / (1 + train["user_id"].nunique())).mean(),
        ]
    )
    assert variety_table(metrics, "next")["coverage"].tolist() == [str(shown["poi_id"].nunique())]
    of_an_earlier_release = metric_table("habit", outcomes.drop(columns=["coverage", "top_share", "novelty"]))
    assert variety_table(of_an_earlier_release, "next").empty


def test_a_model_that_was_scored_with_more_places_allowed_is_named():
    ours = metric_table("habit", scored("habit", examples_of()["test"])[1]).assign(ceiling=0.8)
    line = lists_line(pd.concat([ours, ours.assign(method="gru", ceiling=0.9)]), "next")
    assert "scores 0.8000" in line and line.endswith("score them again: gru.")
    assert "again" not in lists_line(ours, "next")


def test_intervals_resample_users_and_not_queries():
    values = np.repeat(np.arange(100) % 2, 25)
    by_user, by_query = (Bootstrap(ids).mean(values) for ids in (np.repeat(range(100), 25), range(2500)))
    assert by_user.ci_high - by_user.ci_low == pytest.approx(2 * 1.96 * 0.05, rel=0.15)
    assert by_query.ci_high - by_query.ci_low == pytest.approx(2 * 1.96 * 0.01, rel=0.15)


@pytest.mark.parametrize("count", [200, 5000])
def test_a_quantiles_interval_is_that_of_plain_resampling(count):
    dice, shares = np.random.default_rng(1), [0.5, 0.9]
    users = np.arange(count) % 50
    values = dice.lognormal(users / 50)
    by_user = values.reshape(-1, 50).T
    resamples = np.random.default_rng(0).integers(50, size=(1000, 50))
    plain = [np.quantile(by_user[drawn], shares, method="inverted_cdf") for drawn in resamples]
    for estimate, *ends in zip(
        Bootstrap(users).quantiles(values, shares), *np.quantile(plain, [0.025, 0.975], axis=0), strict=True
    ):
        assert [estimate.ci_low, estimate.ci_high] == pytest.approx(ends, abs=0.04 * (ends[1] - ends[0]))


@pytest.mark.parametrize("users", [["me"] * 100, np.arange(100) % 9, range(29)])
def test_too_few_users_or_queries_get_words_in_place_of_an_interval(users):
    estimate = Bootstrap(users).mean(np.ones(len(users)))
    assert with_interval(pd.DataFrame([estimate])).item() == "1.0000 (too few for an interval)"


def test_calibration_error_is_the_gap_within_bins():
    outcomes = pd.DataFrame({"probability": [0.95] * 40 + [0.15] * 60, "rank": [1, 2] * 50})
    error = calibration_error(Bootstrap(range(100)), outcomes)
    assert (
        error.value == pytest.approx(0.4 * 0.45 + 0.6 * 0.35) and error.ci_low < error.value < error.ci_high
    )


def test_calibration_mends_a_method_that_is_too_sure():
    held_out = {split: examples_of()[split] for split in ("validation", "test")}

    def error(calibrations):
        table, _ = predict("", BASELINES["markov"](), held_out, ["next"], calibrations)
        assert table.groupby("query_id")["probability"].sum().max() <= 1 + 1e-9
        assert (table.groupby("query_id")["probability"].diff().dropna() <= 0).all()
        first = table.query("rank == 1 and split == 'test'")
        return abs(first["probability"].mean() - (first["poi_id"] == first["true_poi_id"]).mean())

    too_sure = [1.0, 0.0, 2.0, 0.0, 0.0]
    assert error(None) < 0.05 < error({"next": too_sure})


def test_differences_are_paired_by_query():
    habit, popular = (scored(method, examples_of()["test"])[1] for method in ("habit", "popular"))
    assert not whole(difference_table("", habit, habit[::-1]))[["value", "ci_low", "ci_high"]].any(axis=None)
    gain = whole(difference_table("", habit, popular)).loc["hr@5"]
    assert gain["value"] == pytest.approx((habit["rank"] <= 5).mean() - (popular["rank"] <= 5).mean())
    assert gain["ci_low"] > 0
