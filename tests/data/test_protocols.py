import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.timeline import query_table
from poi_dagster.errors import PoiError
from tests.support.cities import checkins_from, examples_of

PROTOCOLS = [
    ("temporal", "all"),
    ("temporal", "train"),
    ("llm4poi", "train"),
    ("llm4poi", "all"),
    ("last30", "all"),
]


@st.composite
def cities(draw):
    """Dense enough to pass the papers' filters, with ties, duplicates, long breaks and rare places."""
    dice = np.random.default_rng(draw(st.integers(0, 2**32)))
    hours = np.cumsum(dice.choice([0, 0.5, 1, 3, 30], 300, p=[0.15, 0.15, 0.35, 0.3, 0.05]))
    users, places = (
        dice.choice(list("uvw"), 300),
        dice.choice(list("abcde"), 300, p=[0.4, 0.3, 0.2, 0.08, 0.02]),
    )
    return checkins_from(*zip(users.tolist(), places.tolist(), hours.tolist(), strict=True))


@given(cities(), st.sampled_from(PROTOCOLS))
def test_a_query_sees_exactly_what_its_protocol_allows(checkins, choice):
    protocol, history = choice
    examples = examples_of(checkins, protocol, history)
    rows, catalog = examples["test"].timeline.rows, examples["test"].timeline.catalog
    for split in ("validation", "test"):
        for query, row in zip(examples[split], examples[split].rows, strict=True):
            target, earlier = rows.iloc[row], rows.iloc[:row]
            allowed = earlier[earlier["user_id"] == target["user_id"]]
            if protocol == "temporal":
                allowed = allowed[allowed["time"] < target["time"]]
            if history == "train":
                allowed = allowed.query("split == 'train' or trajectory_id == @target.trajectory_id")
            assert catalog.poi_ids[query.history.place].tolist() == allowed["poi_id"].tolist()
            now = target["time"] if protocol == "llm4poi" else allowed["time"].max()
            assert query.crowd_until <= query.as_of <= target["time"].timestamp()
            assert allowed.empty or query.as_of == now.timestamp()


def test_temporal_scores_every_held_out_check_in_that_has_an_earlier_one():
    daily = [
        (user, "wgh"[stop], 24 * day + 8 + 5 * stop)
        for user in "uv"
        for day in range(50)
        for stop in range(3)
    ]
    examples = examples_of(checkins_from(*daily, ("newcomer", "g", 24 * 50)))
    assert (len(examples["validation"]), len(examples["test"])) == (30, 30)
    rows = examples["test"].timeline.rows
    sampled = query_table(rows, "temporal", "all", 0, {"test": 7})
    assert sampled["split"].value_counts()[["validation", "test"]].tolist() == [30, 7]


@given(cities(), st.sampled_from(PROTOCOLS))
def test_a_train_query_sees_only_the_train_rows_before_it(checkins, choice):
    train = examples_of(checkins, *choice)["train"]
    for row, until in zip(train.rows, train.seen_until, strict=True):
        seen = train.timeline.seen_rows(row, until)
        assert (seen < row).all()
        assert (train.timeline.rows["split"].to_numpy()[seen] == "train").all()


@given(cities(), st.sampled_from(["temporal", "llm4poi", "last30"]))
def test_the_funnel_accounts_for_every_row(checkins, protocol):
    rows, funnel = apply_protocol(checkins, protocol)
    assert len(rows) + sum(step["checkins_dropped"] for step in funnel.steps) == len(checkins)
    assert rows["time"].is_monotonic_increasing


@given(cities())
def test_temporal_drops_only_duplicates_and_repeats_and_cuts_by_time(checkins):
    rows, _ = apply_protocol(checkins, "temporal")
    last, stays = {}, 0
    for user, place, time in checkins.drop_duplicates()[["user_id", "poi_id", "time"]].to_numpy():
        stays += user not in last or last[user][0] != place or time - last[user][1] >= pd.Timedelta(hours=2.5)
        last[user] = place, time
    assert len(rows) == stays
    assert rows["split"].tolist() == sorted(rows["split"], key=["train", "validation", "test"].index)
    assert (rows["split"] == "train").sum() == int(0.8 * len(rows))


@given(cities())
def test_last30_holds_back_each_users_last_thirty(checkins):
    for _, own in apply_protocol(checkins, "last30")[0].groupby("user_id"):
        assert own["split"].tolist()[-32:] == ["train", "validation", *["current"] * 29, "test"]


def test_a_place_takes_its_commonest_values_from_train_alone():
    rows = checkins_from(*((f"u{hour}", "a", hour) for hour in range(7)))
    rows = rows.assign(category=list("XYYZZZZ"), split=["train"] * 3 + ["test"] * 4)
    (place,) = catalog_table(rows, "temporal").itertuples()
    assert (place.category, place.country) == ("Y", "IS")


def test_too_little_data_names_the_step_or_split():
    few = checkins_from(("u", "a", 0), ("u", "b", 1))
    with pytest.raises(PoiError, match="after the step 'keep places with 10"):
        apply_protocol(few, "llm4poi")
    with pytest.raises(PoiError, match="The validation split is empty"):
        apply_protocol(pd.concat([few, few]), "temporal")
