"""Fits the weights of the event term to the train split, with the network held as it is."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize

from poi_dagster.common.progress import tracked
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.questions import Question
from poi_dagster.data.shares import bounded
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.events import event_slices
from poi_dagster.methods.ranker.events.of_event import Floats
from poi_dagster.methods.ranker.events.term import PRIORS, UNFITTED, EventWeights, Ways
from poi_dagster.methods.ranker.model import AT_A_TIME, Ranker

DRAWN = (1000, 1000, 1500, 1000)
"""At most: of the targets at an event, of a user's next few after one, of the others on such days, and of the rest."""
NEXT_FEW = 5
SPREAD, DAY_SPREAD = 0.5, 0.2
"""The standard deviation of a weight's prior, and of one that is for a kind of day."""


class Case(NamedTuple):
    ways: Ways
    target: int
    """Which candidate it was."""
    weight: float
    """How many train queries it stands for."""
    user_id: str


def fit_event_weights(
    ranker: Ranker, train: Examples, calendar: Calendar, seed: int
) -> tuple[EventWeights, dict[str, int]]:
    """The likeliest weights under their priors, so with few events they stay near those. And facts about the fit."""
    at_event, on_day = event_slices(train, calendar)
    users = train.timeline.rows["user_id"].to_numpy()[train.rows]
    # Targets at an event are rare, and so are the queries that could be mistaken for them. Both are drawn more often.
    latest = pd.Series(at_event).where(at_event).astype(float).groupby(users).ffill(limit=NEXT_FEW)
    group = np.select([at_event, latest.notna(), on_day], [0, 1, 2], 3)
    # One person who goes to everything must not decide what an event is worth.
    group[np.flatnonzero(at_event)[~bounded(pd.Series(users[at_event]), seed)]] = -1
    groups = [(train.take(group == number), most) for number, most in enumerate(DRAWN)]
    weights = dict(UNFITTED)
    for question in (Question.AT_TIME, Question.NEXT)[not train.timeline.tells_time :]:
        if cases := [
            case for one, most in groups for case in _cases(ranker, one.asking(question), most, seed)
        ]:
            weights[question] = _fitted(cases)
    return weights, {"train_targets_at_events": int(at_event.sum())}


def _cases(ranker: Ranker, group: Examples, most: int, seed: int) -> Iterator[Case]:
    """A query whose target is no candidate says nothing of their order, and is left out."""
    drawn = group.sample(most, seed).in_order_asked()
    parts = [drawn.take(slice(start, start + AT_A_TIME)) for start in range(0, len(drawn), AT_A_TIME)]
    for part in tracked(parts, len(parts), "ranker events"):
        queries = list(part)
        terms = ranker.event_terms(queries)
        lists = ranker.network_scores(queries, terms)
        for query, term, scored, target in zip(queries, terms, lists, part.targets, strict=True):
            if term and len(found := np.flatnonzero(scored[0] == target)):
                ways = term.ways(*scored)
                if ways.of_places or len(term.venues):
                    yield Case(ways, int(found[0]), len(group) / len(drawn), query.user_id)


def _fitted(cases: list[Case]) -> dict[str, float]:
    names, features = _table(cases)
    sizes, stands_for = np.array([len(c.ways.offsets) for c in cases]), np.array([c.weight for c in cases])
    offsets, starts = np.concatenate([c.ways.offsets for c in cases]), sizes.cumsum() - sizes
    is_true = np.concatenate([c.ways.candidates == c.target for c in cases])
    priors = np.array([PRIORS.get(name, 0) for name in names])
    # A drawn query stands for many, and says no more than one about a kind of day.
    spreads = np.array([DAY_SPREAD / stands_for.max() ** 0.5 if ": " in name else SPREAD for name in names])

    def loss(steps: Floats) -> tuple[float, Floats]:
        """`steps` are the weights' distances from their priors, in spreads."""
        scores = offsets + features @ (priors + spreads * steps)
        odds = np.exp(np.maximum(scores - np.maximum.reduceat(scores, starts).repeat(sizes), -600))
        total, true = np.add.reduceat(odds, starts), np.add.reduceat(odds * is_true, starts)
        slopes = odds * ((stands_for / total).repeat(sizes) - is_true * (stands_for / true).repeat(sizes))
        return stands_for @ np.log(total / true) + steps @ steps / 2, spreads * (slopes @ features) + steps

    steps = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x
    return dict(zip(names, (priors + spreads * steps).round(4).tolist(), strict=True))


def _table(cases: list[Case]) -> tuple[list[str], sparse.csr_array]:
    """[way, feature]. A feature with no prior is left out unless it marks the targets of several people."""
    cells, people, start = defaultdict(list), defaultdict(set), 0
    for ways, target, _, user_id in cases:
        end = start + len(ways.offsets)
        for first, features in (
            (start, ways.of_places),
            (end - len(ways.of_events["network"]), ways.of_events),
        ):
            for name, values in features.items():
                cells[name].append((first + (rows := np.flatnonzero(values)), values[rows]))
        for name in (name for name, values in ways.of_places.items() if values[target]):
            people[name].add(user_id)
        start = end
    names = sorted(PRIORS.keys() | {name for name, users in people.items() if len(users) >= MIN_PEOPLE})
    rows, values = map(np.concatenate, zip(*(cell for name in names for cell in cells[name]), strict=True))
    columns = np.arange(len(names)).repeat([sum(len(cell[0]) for cell in cells[name]) for name in names])
    return names, sparse.csr_array((values, (rows, columns)), (start, len(names)))
