"""When the next check-in comes: the interval, and each place's own time."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from poi_dagster.data.query_batch import QueryBatch
from poi_dagster.data.time_interval import intervals
from poi_dagster.data.timing import _futures, times_of, times_of_each
from poi_dagster.data.visits import DAY, HOUR, hour_of
from poi_dagster.evaluation.timing import timing_table
from tests.support.cities import checkins_from, examples_of, last_query


def random_visits(mean_hours, slower=1, users=60, days=200):
    """People of several paces. For the last fifth of the days, all are `slower` times as slow."""
    dice, visits = np.random.default_rng(0), []
    for user, pace in enumerate(mean_hours * dice.lognormal(0, 0.5, users)):
        hours = np.cumsum(dice.exponential(pace, int(48 * days / pace) + 9))
        hours = hours[hours < 24 * days]
        is_kept = (hours < 19 * days) | (dice.random(len(hours)) < 1 / slower)
        visits += [(f"u{user}", "abcdef"[dice.integers(6)], hour) for hour in hours[is_kept]]
    return visits


def interval(query):
    return intervals(QueryBatch([query], [[]]))[0]


def coverage(asked):
    earliest, latest = np.array([interval(query) for query in asked]).T
    true = asked.timeline.visits.time[asked.rows]
    return np.mean((earliest <= true) & (true <= latest))


@cache
def figures():
    table = timing_table({"test": examples_of()["test"]})
    return table.set_index("metric")


@pytest.mark.parametrize(
    "city",
    [
        {"mean_hours": 3, "days": 25},
        {"mean_hours": 30},
        {"mean_hours": 200, "users": 300},
        {"mean_hours": 30, "slower": 3, "users": 90},
    ],
    ids=["hourly", "daily", "weekly", "gone quiet"],
)
def test_the_interval_holds_four_in_five_at_any_pace(city):
    assert 0.76 < coverage(examples_of(checkins_from(*random_visits(**city)))["test"]) < 0.84


def test_the_interval_holds_four_in_five_after_a_wait():
    asked = examples_of(checkins_from(*random_visits(30, users=120)))["test"].after_waits(seed=0)
    assert 0.76 < coverage(asked) < 0.84


def test_the_estimate_beats_the_median_gap_and_one_time_for_all_places():
    value = figures()["value"]
    assert 0.72 < value["coverage"] < 0.88
    assert value["error_hours_mean"] < value["median_gap_error_hours_mean"]
    assert figures().loc["clock_hours_gained_over_shared", "ci_low"] > 0


@pytest.mark.parametrize("weeks", [2, 4, 60])
@pytest.mark.parametrize("people", [1, 40])
def test_check_ins_like_clockwork_leave_an_interval_of_hours(weeks, people):
    visits = [(f"u{n}", "a", 168 * week + 9 + n / 60) for week in range(weeks + 1) for n in range(people)]
    query = last_query(*visits, time_given=False)
    times, true = times_of(query, query.catalog.places), query.as_of + 7 * DAY
    assert times.expected == pytest.approx([true], abs=HOUR)
    assert times.earliest < true - 3 * HOUR and true + 3 * HOUR < times.latest


def test_breakfast_and_the_bar_each_get_their_own_time():
    evenings = [("u", "b", 24 * day + 21.5) for day in range(0, 30, 2)]
    mornings = [("u", "a", 24 * day + 8) for day in range(1, 30)]
    at_work = [("u", "c", 24 * day + 14) for day in range(31)]
    query = last_query(*evenings, *mornings, *at_work, ("u", "a", 24 * 31), time_given=False)
    times = times_of(query, query.catalog.places_of(["a", "b"]))
    assert hour_of(np.array(times.expected)).tolist() == [8, 21]


@pytest.mark.parametrize("wait", [0, 60, DAY, 5000 * DAY])
def test_the_times_are_in_order_and_within_a_year(wait):
    for query in examples_of()["test"][::20]:
        query = replace(query, as_of=query.as_of + wait, local_now=query.local_now + wait)
        earliest, latest, shared, expected = times_of(query, query.catalog.places[:10])
        assert query.as_of < earliest <= min(shared, *expected)
        assert max(shared, *expected) <= latest <= query.as_of + 365 * DAY


def test_a_batch_gives_each_query_its_own_times():
    queries = [replace(query, time_given=n % 5 == 0) for n, query in enumerate(examples_of()["test"][::9])]
    queries[1] = replace(queries[1], history=queries[1].history[:0])
    places = [query.catalog.places[n : n + n % 4] for n, query in enumerate(queries)]
    assert times_of_each(QueryBatch(queries, places)) == [
        None if query.time_given or not len(query.history) else times_of(query, own)
        for query, own in zip(queries, places, strict=True)
    ]


@pytest.mark.parametrize("wait", [0, DAY, 40_000 * DAY])
def test_the_futures_are_in_order_and_a_users_own_come_first_in_a_tie(wait):
    visits = [(user, "ab"[n % 2], 24 * (n // 2) + 9 + n % 2) for user in "vwu" for n in range(700)]
    query = last_query(*visits, ("u", "a", 24 * 351), time_given=False)
    futures = _futures(replace(query, as_of=query.as_of + wait, local_now=query.local_now + wait))
    keys = list(zip(futures["time"], ~futures["is_own"], strict=True))
    assert len(keys) >= 10 and keys == sorted(keys) and futures["time"][0] > query.as_of + wait


def test_one_busy_device_hardly_moves_the_interval_of_another():
    visits, last = random_visits(30, users=200, days=40), [("u0", "a", 24 * 41), ("u0", "b", 24 * 42)]
    visits = [visit for visit in visits if visit[2] < 24 * 40]
    device = [("device", "ab"[minute % 2], 24 * 35 + minute / 60) for minute in range(5000)]
    without, with_it = (last_query(*visits, *more, *last, time_given=False) for more in ([], device))
    assert np.subtract(interval(with_it), with_it.as_of) == pytest.approx(
        np.subtract(interval(without), without.as_of), rel=0.25
    )


def test_later_check_ins_change_no_time():
    visits, last = random_visits(30, days=40), [("u0", "a", 24 * 20.5), ("u0", "b", 24 * 21)]
    visits = [visit for visit in visits if visit[0] != "u0"]
    query = last_query(*[visit for visit in visits if visit[2] < 24 * 20.5], *last, time_given=False)
    later = last_query(*visits, *last, ("u0", "c", 24 * 90), time_given=False)
    assert later.catalog.poi_ids.tolist() == query.catalog.poi_ids.tolist()
    places = query.catalog.places
    assert times_of(replace(query, crowd=later.crowd), places) == times_of(query, places)


def test_a_first_check_in_in_a_city_with_no_crowd_gets_times():
    query = last_query(("u", "a", 9), ("u", "b", 10), time_given=False)
    earliest, latest, _, expected = times_of(query, query.catalog.places)
    assert query.as_of < earliest <= min(expected) and max(expected) <= latest and latest - earliest > DAY
