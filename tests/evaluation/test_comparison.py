from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from poi_dagster.evaluation import significance
from poi_dagster.evaluation.comparison import comparison
from poi_dagster.evaluation.comparison_text import as_latex, as_markdown, as_text, wide_table

ABOUT = {"split": "test", "slice": "all", "metric": "hr@1", "release": "1"}
ABOUT |= dict.fromkeys(["prompt", "writer", "settings", "note"], "")
USERS = np.arange(80).repeat(np.random.default_rng(0).integers(1, 20, 80))


def hits(dice, seeds, of_seeds=0.0, chance=0.3):
    """[query, seed] for a model that suits some users better than others, and whose trainings may differ."""
    chances = chance + dice.normal(0, 0.06, 80)[USERS, None] + dice.normal(0, of_seeds, seeds)
    return (dice.random(chances.shape) < chances).astype(float)


def difference(one, other, users=USERS):
    variances = list(significance.paired_variances(one, other, users))
    return significance.tested(one.mean() - other.mean(), variances)


def results(models, cities="a"):
    """From each model's hits, the metrics and outcomes that `comparison` takes."""
    metrics, outcomes = [], []
    for city, (method, scores) in product(cities, models.items()):
        for seed, column in enumerate(scores.T):
            about = {"city": city, "seed": seed, "method": method, "question": "next"}
            queries = {"query_id": range(len(USERS)), "user_id": USERS, "rank": np.where(column, 1, np.inf)}
            outcomes.append(pd.DataFrame(about | queries))
            figure = {"value": column.mean(), "ci_low": column.mean() - 0.04, "ci_high": column.mean() + 0.04}
            metrics.append(about | ABOUT | figure | {"n": len(USERS), "protocol": "temporal", "backbone": ""})
    return pd.DataFrame(metrics), pd.concat(outcomes)


@pytest.mark.parametrize(
    ("seeds", "of_seeds"), [((1, 1), 0), ((3, 3), 0), ((3, 3), 0.03), ((5, 5), 0.05), ((5, 1), 0)]
)
def test_about_one_in_twenty_pairs_of_equally_good_models_is_called_different(seeds, of_seeds):
    dice = np.random.default_rng(1)
    p_values = [difference(*(hits(dice, count, of_seeds) for count in seeds)).p_value for _ in range(2000)]
    assert 0.03 < np.mean(np.less(p_values, 0.05)) < 0.075


def test_the_table_stars_both_of_two_equally_good_models_19_times_in_20():
    dice = np.random.default_rng(2)
    pairs = ({name: hits(dice, 3, 0.02) for name in "xy"} for _ in range(200))
    assert 4 <= sum(not comparison(*results(models))["best"].all() for models in pairs) <= 17


def test_with_one_query_a_user_and_one_seed_it_is_the_paired_t_test():
    one, other = np.random.default_rng(0).random((2, 50, 1))
    expected = stats.ttest_rel(one[:, 0], other[:, 0])
    assert difference(one, other, np.arange(50))[1:] == pytest.approx(
        [*expected.confidence_interval(), expected.pvalue]
    )
    assert difference(one, one, np.arange(50)).p_value == 1
    assert np.isnan(difference(one, other, np.arange(50) % 9).p_value)


def test_differences_are_corrected_for_every_pair_and_shown_in_each_format():
    dice = np.random.default_rng(0)
    models = {name: hits(dice, 2, chance=chance) for name, chance in {"x": 0.3, "y": 0.34, "z": 0.5}.items()}
    table = comparison(*results(models), against="x").set_index("method", drop=False)
    raw = [difference(models[a], models[b]).p_value for a, b in ("yx", "zx", "zy")]
    assert table.loc[["y", "z"], "p_value"].tolist() == pytest.approx(raw[:2])
    assert table.loc[["y", "z"], "p_adjusted"].tolist() == pytest.approx(
        stats.false_discovery_control(raw)[:2]
    )
    assert table.loc["z", "difference"] == pytest.approx(models["z"].mean() - models["x"].mean())
    assert table["best"].tolist() == [False, False, True]
    for text in (write(table, True) for write in (as_text, as_markdown, as_latex)):
        assert "z minus x" in text and f"{table.loc['z', 'difference']:+.4f}" in text and " 0.001" in text


def test_a_mean_leaves_out_a_copy_and_a_model_whose_settings_differ():
    dice = np.random.default_rng(0)
    metrics, outcomes = results({name: hits(dice, 1) for name in "xy"}, "abc")
    metrics.loc[(metrics["method"] == "y") & (metrics["city"] == "b"), "settings"] = "other"
    table = comparison(metrics, outcomes, copies={"c": "a"})
    (mean,) = table[table["city"] == "Mean"].itertuples()
    assert (mean.method, mean.queries) == ("x", 2 * len(USERS))
    assert mean.ci_high - mean.mean == pytest.approx(0.04 / 2**0.5)
    assert "y has no mean" in as_text(table) and "leave out c, which has the check-ins of a" in as_latex(
        table
    )


def test_a_comparison_has_means_of_like_with_like_and_marks_all_that_tie_with_the_best():
    chances = {"my_net": 0.5, "close": 0.49, "far": 0.2}
    outcomes, metrics = [], []
    for city, protocol, seed in product("abc", ["temporal"], (0, 1)):
        draws = np.random.default_rng([ord(city), seed]).random((2, 400))
        for method, chance in chances.items():
            rank = np.where(draws[int(method == "close")] < chance, 1.0, np.inf)
            about = {"city": city, "seed": seed, "method": method, "question": "next"}
            outcomes.append(
                pd.DataFrame({"rank": rank, "query_id": range(400), "user_id": range(400), **about})
            )
            value, backbone = (rank == 1).mean(), city * (method == "far")
            row = {
                "value": value,
                "ci_low": value - 0.05,
                "ci_high": value + 0.05,
                "n": 400,
                "backbone": backbone,
            }
            metrics.append(about | row | {"protocol": "last30" if city == "c" else protocol})
    metrics = pd.DataFrame(metrics).assign(**ABOUT)
    table = comparison(metrics, pd.concat(outcomes))
    assert (table["best"] == (table["method"] != "far")).all()
    means = table[table["city"] == "Mean"].set_index("method")
    assert list(means.index) == ["my_net", "close"] and set(means["protocol"]) == {"temporal"}
    by_seed = metrics.query("method == 'my_net' and city != 'c'").groupby("seed")["value"].mean()
    assert means.loc["my_net", ["mean", "deviation", "queries"]].tolist() == pytest.approx(
        [by_seed.mean(), by_seed.std(), 800]
    )
    assert wide_table(table).iloc[:3, 2:].to_numpy().tolist() == [
        ["protocol", "temporal", "temporal", "last30", "temporal"],
        ["release", "1", "1", "1", ""],
        ["queries", "400", "400", "400", "800"],
    ]
    tex = as_latex(table)
    assert (
        tex.count(r"\textbf") == 8 and r"my\_net & \textbf{0." in tex and "far (backbone b) & - & 0." in tex
    )
