"""A device that is stuck, or that moves about all day, decides nothing for the others."""

import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.protocols import FOLDING, apply_protocol
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.settings.source import Source
from tests.support.cities import SHARED, examples_of, needs_real_data, simulated
from tests.support.inputs import INPUTS


def test_pings_fold_into_stays_under_temporal_alone():
    pings, once = (
        read_checkins(INPUTS / "checks" / f"{name}.csv", Source()).table
        for name in ("stay-pings", "stay-pings-once")
    )
    rows, funnel = apply_protocol(pings, "temporal")
    assert rows.equals(apply_protocol(once, "temporal")[0]) and len(rows) == 45
    assert {step["step"]: step["checkins_dropped"] for step in funnel.steps}[FOLDING] == 225
    assert len(apply_protocol(pings, "llm4poi")[0]) == 270


def test_a_querys_id_stays_when_other_rows_go():
    checkins, key = simulated().checkins, ["user_id", "time", "query_id"]
    whole, fewer = (
        set(map(tuple, apply_protocol(rows, "temporal")[0][key].to_numpy()))
        for rows in (checkins, checkins.query("user_id != 'user-3'"))
    )
    assert fewer < whole and len({query_id for *_, query_id in whole}) == len(whole)


def with_device(checkins, ranks, minutes):
    """10,000 check-ins up to the city's last, in turn at the places that have these ranks by visits."""
    places = checkins.drop_duplicates("poi_id").set_index("poi_id", drop=False)
    places = places.loc[np.resize(checkins["poi_id"].value_counts().index[ranks], 10_000)]
    back = pd.to_timedelta(minutes * np.arange(10_000)[::-1], unit="min")
    ends = {name: checkins[name].max() - back for name in ("time", "local_time")}
    both = pd.concat([checkins, places.reset_index(drop=True).assign(user_id="kiosk", **ends)])
    return both.sort_values("time", kind="stable", ignore_index=True)


def first_guesses(checkins, method):
    asked = examples_of(checkins)["test"]
    rows = asked.timeline.rows.iloc[asked.rows].set_index("query_id")
    return rows.assign(first=[r.poi_ids[0] for r in BASELINES[method]().recommend(asked, 1)])


@needs_real_data
@pytest.mark.slow
@pytest.mark.parametrize("method", ["popular", "markov"])
def test_a_device_in_a_real_city_moves_no_figure_and_few_answers(method):
    checkins = read_checkins(SHARED / "cities/charlotte.csv.gz", Source()).table
    before = first_guesses(checkins, method)
    figure = Bootstrap(before["user_id"]).mean(before["first"] == before["poi_id"])
    for ranks, minutes in ([0], 1), ([300], 5), ([0, 300, 301], 2):
        after = first_guesses(with_device(checkins, ranks, minutes), method)
        assert figure.ci_low < (after["first"] == after["poi_id"]).mean() < figure.ci_high
        both = before.join(after["first"].rename("later"), how="inner")
        assert len(both) > 0.75 * len(before) and (both["first"] == both["later"]).mean() >= 0.99


def test_a_heavy_user_has_a_bounded_share_of_the_queries_and_of_the_crowd():
    examples = examples_of(with_device(simulated().checkins, [0, 40], 5))
    for asked in examples.values():
        counts = asked.timeline.rows["user_id"].iloc[asked.rows].value_counts()
        assert len(counts) > 25 and counts["kiosk"] <= 4 * counts.median()
    crowd = examples["test"][0].crowd
    alone = examples_of()["test"][0].crowd
    assert crowd.count(crowd.end) - alone.count(alone.end) <= 6 * 36
    assert crowd.counts(crowd.end).sum() - alone.counts(alone.end).sum() == 6
