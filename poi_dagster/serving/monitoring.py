"""How the release in service does, day by day, and what should worry its operator."""

import time
from typing import Any

import pandas as pd

from poi_dagster.data.visits import DAY
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import METRICS, figures, main_metric
from poi_dagster.evaluation.tables import markdown, with_interval
from poi_dagster.serving.gate import noise
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import live_outcomes
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.datasets import Monitoring

WATCHED, DAYS_SHOWN = ("hr@1", "hr@10", "ndcg@10"), 14
_FIGURE = {"value": "float64", "ci_low": "float64", "ci_high": "float64", "n": "int64"}
_COLUMNS = {"day": "datetime64[ns]", "release": "int64", "method": "object", "metric": "object", **_FIGURE}


def monitored(
    city: ServedCity,
    checkins: pd.DataFrame,
    events: pd.DataFrame,
    limits: Monitoring,
    earlier: pd.DataFrame | None,
) -> AssetOutput:
    """The asset `live_metrics`. Of its `earlier` table, the rows of other releases are kept."""
    number = city.release.refresh_of or city.release.number
    outcomes = live_outcomes(city, checkins, events, city.questions[0]) if city.methods else {}
    rows = [
        {"day": day, "release": number, **figure}
        for method, own in outcomes.items()
        for day, part in own.groupby("day")
        for figure in _figures(method, part)
    ]
    kept = [] if earlier is None else earlier[earlier["release"] != number].to_dict("records")
    table = pd.DataFrame([*kept, *rows], columns=list(_COLUMNS)).astype(_COLUMNS)
    recent = _recent(city, outcomes, limits.recent_days)
    # An untrained city has only its check-ins.
    keys = [f"metrics/{method}" for method in city.methods] or ["checkins"]
    built = max(city.require(key).manifest.built_at for key in keys)
    # To the hour, since it is one person's.
    latest = checkins["time"].max().ceil("h").timestamp() if len(checkins) else built
    facts = {"release": number, "built_at": built, "latest_checkin_at": latest, "recent": recent}
    checks = {
        "accuracy_holds": _fall(city, recent, limits.recent_days),
        "source_is_growing": _older("The latest check-in is", latest, limits.quiet_days),
        "release_is_recent": _older(f"Release {number} is", built, limits.release_days),
    }
    previews = {"latest_days": _preview(table, main_metric(city.questions[0]))} if len(table) else {}
    notes = [fault for faults in checks.values() for fault in faults]
    notes += [f"No check-in that can be scored is later than release {number}'s last."] * (not rows)
    return AssetOutput(table, facts, previews, notes, checks)


def _figures(method: str, outcomes: pd.DataFrame) -> list[dict[str, Any]]:
    bootstrap, ranks = Bootstrap(outcomes["user_id"]), outcomes["rank"].to_numpy()
    return [
        {"method": method, "metric": name, **bootstrap.mean(METRICS[name](ranks))._asdict(), "n": len(ranks)}
        for name in WATCHED
    ]


def _recent(city: ServedCity, outcomes: dict[str, pd.DataFrame], days: int) -> list[dict[str, Any]]:
    """Each method's figures on its last days, the default method first, beside those on its test split."""
    recent = []
    for method, own in outcomes.items():
        for figure in _figures(method, own[own["day"] > own["day"].max() - pd.Timedelta(days=days)]):
            test = _on_test(city, figure)
            figure |= {"test": float(test["value"].iloc[0]) if len(test) else None}
            # JSON has no NaN.
            recent.append({name: None if pd.isna(value) else value for name, value in figure.items()})
    return recent


def _on_test(city: ServedCity, figure: dict[str, Any]) -> pd.DataFrame:
    return figures(city.metrics, question=city.questions[0], method=figure["method"], metric=figure["metric"])


def _fall(city: ServedCity, recent: list[dict[str, Any]], days: int) -> list[str]:
    live = next((figure for figure in recent if figure["metric"] == main_metric(city.questions[0])), None)
    if not live or live["test"] is None:
        return []
    if live["test"] - live["value"] <= noise(_on_test(city, live).iloc[0], pd.Series(live)):
        return []
    return [
        f"{live['method']} has an {live['metric'].upper()} of {live['value']:.4f} on {live['n']:,} queries of its "
        f"last {days} days, and had {live['test']:.4f} on its test split."
    ]


def _older(what: str, moment: float, most_days: float) -> list[str]:
    days = (time.time() - moment) / DAY
    return [f"{what} {days:,.1f} days old, and the limit is {most_days:g}."] * (days > most_days)


def _preview(table: pd.DataFrame, metric: str) -> str:
    rows = table[table["metric"] == metric]
    rows = rows.assign(cell=with_interval(rows), day=rows["day"].dt.strftime("%Y-%m-%d"))
    shown = rows.pivot(index=["day", "release"], columns="method", values="cell").fillna("")
    return f"{metric.upper()}, with 95% intervals\n\n{markdown(shown.tail(DAYS_SHOWN).reset_index())}"
