"""Compares new results with the served ones, and says why they should not take their place."""

import math

import pandas as pd

from poi_dagster.common.progress import log
from poi_dagster.data.timeline import Timeline
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.methods.registry import BUILT_IN_NAMES
from poi_dagster.methods.scoring import OUTCOMES
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import catalog_for, outcomes_on

USUAL_CHANGE = (2 / 3, 3 / 2)
"""The least and the most that the headline figure may be, as a share of the served one."""
LEAST_SHARE_OF_ROWS, LEAST_SHARE_OF_QUALITY, COMPARED_QUERIES = 0.5, 0.95, 2000


def reasons_to_hold(served: ServedCity, new: ServedCity, may_drop: bool) -> list[str]:
    """Each completes the words "They ...". With `may_drop`, the results may lack any method but the default."""
    if not served.methods:
        return []
    reasons = []
    before, after = (_rows(city) for city in (served, new))
    if after < LEAST_SHARE_OF_ROWS * before:
        reasons.append(f"have only {after:,} check-ins, and {before:,} are served")
    try:
        default = served.headline()["method"]
        lacking = [m for m in served.methods if m not in new.methods and (m == default or not may_drop)]
        if lacking:
            reasons.append(f"lack {', '.join(m + ' (the default method)' * (m == default) for m in lacking)}")
        if default in new.methods:
            reasons += filter(None, (_leap(served, new), _loss(served, new)))
    except (
        Exception
    ) as error:  # A served model that is damaged, or whose code has changed, must be replaceable.
        log.warning("The results could not be compared with release %d: %s", served.release.number, error)
    return reasons


def _rows(city: ServedCity) -> int:
    manifest = (ref := city.release.newest("checkins")) and city.home.store.manifest(ref)
    return manifest.facts["rows"] if manifest else 0


def _leap(served: ServedCity, new: ServedCity) -> str | None:
    # Adding a stronger method of the package's is an ordinary change, however much it gains.
    like_for_like = [m for m in new.methods if m in served.methods or m not in BUILT_IN_NAMES]
    before, after = served.headline(), new.headline(like_for_like)
    is_usual = USUAL_CHANGE[0] * before["value"] < after["value"] < USUAL_CHANGE[1] * before["value"]
    if is_usual or abs(after["value"] - before["value"]) <= noise(before, after):
        return None
    return (
        f"have a test HR@1 of {after['value']:.4f} ({after['method']}), and the served one is "
        f"{before['value']:.4f} ({before['method']}); a change so large often comes from a fault in the data"
    )


def noise(one: pd.Series, other: pd.Series) -> float:
    """How far two hit rates on different queries may differ by chance."""
    return math.hypot(_margin(one), _margin(other))


def _margin(figure: pd.Series) -> float:
    """Half its 95% interval, but no less than that of independent queries: from few users, it can be too narrow."""
    least = 1.96 * math.sqrt(max(figure["value"] * (1 - figure["value"]), 1 / figure["n"]) / figure["n"])
    return (
        max(least, float(figure["ci_high"] - figure["ci_low"]) / 2) if pd.notna(figure["ci_low"]) else least
    )


def _loss(served: ServedCity, new: ServedCity) -> str | None:
    """Pairs the two default methods on the new validation queries."""
    old_method, new_method, question = served.headline()["method"], new.headline()["method"], new.questions[0]
    is_same_data = all(
        served.require(key).version == new.require(key).version for key in ("trajectories", "queries")
    )
    scored = served.require(f"metrics/{old_method}")
    # Other code may have allowed other places.
    if (
        is_same_data
        and scored.manifest.code_version == new.require(f"metrics/{new_method}").manifest.code_version
    ):
        old = scored.table(OUTCOMES)
    else:
        rows, queries = (new.require(key).table() for key in ("trajectories", "queries"))
        # The served models would know the answers that they were trained on.
        trained = served.require("trajectories").table().query("split == 'train'")
        key = ["user_id", "time"]
        queries = queries[~queries.set_index(key).index.isin(trained.set_index(key).index)]
        timeline = Timeline(
            rows, catalog_for(served, rows), new.settings.protocol, new.settings.history, new.data.events
        )
        if not len(examples := timeline.examples(queries, "validation").sample(COMPARED_QUERIES, 0)):
            return None
        old = outcomes_on(served, old_method, examples, question)
    outcomes = new.require(f"metrics/{new_method}").table(OUTCOMES)
    outcomes = outcomes[(outcomes["split"] == "validation") & (outcomes["question"] == question)]
    paired = outcomes.merge(old[["question", "query_id", "rank"]], on=["question", "query_id"])
    if paired.empty:
        return None
    after, before = (METRICS["ndcg@10"](paired[rank].to_numpy()) for rank in ("rank_x", "rank_y"))
    is_clear = Bootstrap(paired["user_id"]).mean(after - before).ci_high < 0
    if not is_clear or after.mean() > LEAST_SHARE_OF_QUALITY * before.mean():
        return None
    return (
        f"are worse on the same {len(paired):,} validation queries: NDCG@10 {after.mean():.4f} ({new_method}), "
        f"against the served {before.mean():.4f} ({old_method})"
    )
