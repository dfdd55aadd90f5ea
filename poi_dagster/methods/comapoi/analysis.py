"""How good the agents' work is, before the prediction: CoMaPOI's section 4.3, and our check of profiles."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import RANKS, top
from poi_dagster.data.words import plain
from poi_dagster.methods.comapoi.agents import Agents
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState
from poi_dagster.methods.comapoi.tools import long_history


def profile_quality(queries: Sequence[Query], texts: Sequence[str]) -> dict[str, float]:
    """The share of profiles that are true of their user, and the share that have the commonest text.

    A true one names at least one of the city's categories or areas, and only those where the user has been.
    Users with no long history are left out.
    """
    catalog = queries[0].catalog
    labels = np.array([[plain(name, 40) for name in names] for names in (catalog.categories, catalog.areas)])
    # The longest first, so that "Wine Bar" is not read as "Bar".
    names = sorted(set(labels.ravel()) - {""}, key=len, reverse=True)
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")
    judged = []
    for query, text in zip(queries, texts, strict=True):
        if len(long_history(query)):
            named = set(pattern.findall(text))
            judged.append((text, bool(named) and named <= set(labels[:, query.history.place].ravel())))
    if not judged:
        return {}
    ((_, copies),) = Counter(text for text, _ in judged).most_common(1)
    return {
        "true_share": sum(is_true for _, is_true in judged) / len(judged),
        "commonest_share": copies / len(judged),
    }


def candidate_analysis(
    agents: Agents, states: Sequence[AgentState], targets: np.ndarray
) -> dict[str, float | bool | None]:
    """The paper's Table 3 for our run. As there, a prediction is right if the truth is in its top ten."""

    def held(lists: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([target in places for target, places in zip(targets, lists, strict=True)])

    def right(given: Sequence[AgentState]) -> np.ndarray:
        # As many ranks as scoring asks for, so that it finds these answers ready.
        answers = zip(given, agents.predict(given, RANKS), strict=True)
        tops = [top(state.query, scored, 10)[0] for state, scored in answers]
        return np.stack([held(tops[::2]), held(tops[1::2])])

    # Side by side, since a prose decoder then reads each trajectory once for both prompts.
    both = right([one for state in states for one in (state, replace(state, sets={}))])
    merged, with_sets, without_sets = held([state.merged for state in states]), both[0], float(both[1].mean())
    inside, outside = (float(with_sets[rows].mean()) if rows.any() else 0.0 for rows in (merged, ~merged))
    return {
        "hit_rate_initial": float(held([state.initial for state in states]).mean()),
        **{
            f"hit_rate_{h}": float(held([state.sets.get(h, np.empty(0)) for state in states]).mean())
            for h in HORIZONS
        },
        "hit_rate_merged": float(merged.mean()),
        "posterior_global": without_sets,
        "posterior_in_set": inside,
        "posterior_outside_set": outside,
        "eq17_bound": (without_sets - outside) / (inside - outside) if inside > outside else None,
        # Eq. 16, of which Eq. 17 is the rearrangement.
        "eq17_holds": bool(with_sets.mean() > without_sets),
    }
