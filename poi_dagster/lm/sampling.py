"""Which train queries a generator is taught with."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.timeline import TARGET_FAVOUR, Examples
from poi_dagster.lm.prose import window_start
from poi_dagster.settings.schema import Settings

TIMED_SHARE = 1 / 3
"""Under `temporal`, this share of the train queries are given their target's time."""


@dataclass(frozen=True)
class Sampling:
    """All of the settings that decide the draw, so that a change to any other writes no text again."""

    purpose: str
    """`backbone`, or a generator's name."""
    count: int
    """Queries, at most."""
    window: int = 0
    """Check-ins in a prompt, if it teaches them all. With 0, each query is drawn by itself."""
    spacing: int = 1
    """With a window, one check-in in this many is a query."""


def sampling_of(settings: Settings, purpose: str) -> Sampling:
    training = getattr(settings, purpose).training
    prompts = settings.sid if purpose == "backbone" else getattr(settings, purpose)
    # CoMaPOI's prompts show one trajectory each, so they have nothing to share.
    if prompts.prompt != "prose" or purpose == "comapoi":
        return Sampling(purpose, training.samples)
    return Sampling(purpose, training.samples, prompts.history, training.spacing)


def train_queries(examples: Examples, sampling: Sampling, city_seed: int) -> Examples:
    """Each purpose draws its own sample, so that a later stage sees queries that an earlier one did not."""
    seed = int(digest([city_seed, sampling.purpose]), 16)
    if sampling.window and sampling.purpose == "backbone":
        # With no part of their past withheld, a user's prompts are one sequence.
        examples = replace(examples, seen_until=examples.timeline.visits.time[examples.rows] + 1)
    if sampling.window:
        drawn = _by_window(examples, sampling, seed)
    else:
        drawn = examples.sample(sampling.count, seed, TARGET_FAVOUR)
    return drawn.with_some_times(TIMED_SHARE, seed) if examples.timeline.protocol == "temporal" else drawn


def _by_window(examples: Examples, sampling: Sampling, seed: int) -> Examples:
    """Draws a window of one user's history at a time, in random order, since its prompts share their first lines."""
    spaced = _spaced(examples, sampling.spacing)
    windows = [(query.user_id, window_start(len(query.history), sampling.window)) for query in spaced]
    codes = pd.factorize(pd.Series(windows, dtype=object))[0]
    turn = np.random.default_rng(seed).permutation(codes.max(initial=0) + 1)[codes]
    return spaced.take(np.argsort(turn, kind="stable")[: sampling.count])


def _spaced(examples: Examples, spacing: int) -> Examples:
    """One check-in in `spacing`, counted back from the end of each trajectory, since the papers score those.

    `temporal` scores every check-in alike, so there they are counted back from each user's last.
    """
    column = "user_id" if examples.timeline.protocol == "temporal" else "trajectory_id"
    groups = examples.timeline.rows[column].iloc[examples.rows].reset_index(drop=True)
    return examples.take(groups.groupby(groups).cumcount(ascending=False).to_numpy() % spacing == 0)
