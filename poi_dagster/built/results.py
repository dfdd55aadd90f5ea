"""A city's current results, gathered for the leaderboard and the report."""

from typing import Any

import pandas as pd

from poi_dagster.built.city import BuiltCity
from poi_dagster.checkins.query import Query
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.contents import Case, Contents
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.planning.graph import DATA

OUTCOMES, REPORT_FILE = "outcomes.parquet", "report.html"


def all_metrics(city: BuiltCity) -> pd.DataFrame:
    methods = city.plan.scored_methods
    if not methods:
        raise PoiError(f"{city.plan.city} has no current results; build them with: poi run {city.plan.city}")
    return pd.concat([city.table(f"metrics/{method}") for method in methods], ignore_index=True)


def outcomes_of(city: BuiltCity, method: str) -> pd.DataFrame:
    return city.table(f"metrics/{scored(city, method)}", OUTCOMES)


def scored(city: BuiltCity, method: str) -> str:
    if method not in (methods := city.plan.scored_methods):
        name = city.plan.city
        raise PoiError(
            f"{name} has no results for '{method}' (it has {', '.join(methods)}); see: poi run {name} --methods"
        )
    return method


def report_contents(city: BuiltCity) -> Contents:
    plan, metrics = city.plan, all_metrics(city)
    outcomes = {method: outcomes_of(city, method) for method in by_validation(metrics)}
    best = next(iter(outcomes))
    return Contents(
        city=plan.city,
        settings=city.settings,
        metrics=metrics,
        outcomes=outcomes,
        data=city.facts("trajectories"),
        notes=[
            note for key in ("checkins", "queries") if (found := plan.manifest(key)) for note in found.notes
        ],
        costs=pd.DataFrame([_cost(city, method) for method in outcomes]),
        list_order=city.facts("metrics/aware").get("list_order", {}),
        candidates=city.facts("candidate_sets")["analysis"] if "comapoi" in outcomes else {},
        fusion=city.facts("fused_model") if "fused" in outcomes else {},
        ablations={
            m: city.table(f"ablations/{m}") for m in ("aware", "comapoi") if plan.has(f"ablations/{m}")
        },
        cases=_cases(city, best, outcomes),
    )


def _cost(city: BuiltCity, method: str) -> dict[str, Any]:
    """All that the method needs beyond the data that every method shares."""
    plan = city.plan
    own = [key for key in plan.needs([f"predictions/{method}"]) if key not in plan.needs(DATA)]
    manifests = [found for key in own if (found := plan.manifest(key))]
    return {
        "method": method,
        "seconds to fit": round(sum(manifest.seconds for manifest in manifests[:-1])),
        "seconds to predict": round(manifests[-1].seconds),
        "LLM calls": sum(manifest.facts.get("llm_calls", 0) for manifest in manifests),
        "LLM tokens": sum(
            m.facts.get(f"llm_{kind}_tokens", 0) for m in manifests for kind in ("prompt", "completion")
        ),
    }


def _cases(city: BuiltCity, method: str, outcomes: dict[str, pd.DataFrame]) -> list[Case]:
    """The first test query of each kind, so that the choice flatters nobody."""
    examples, rows = city.examples("test"), outcomes[method].query("split == 'test'").reset_index(drop=True)
    rows = rows[rows["is_long"]] if rows["is_long"].any() else rows
    kinds = {
        "A hit on a place outside the last five visits": (rows["rank"] == 1) & ~rows["is_easy"],
        "A near miss": rows["rank"].between(2, 5),
        "A place new to the user": ~rows["is_revisit"],
    }
    predictions, cases = city.table(f"predictions/{method}"), []
    sets = city.table("candidate_sets").query("stage != 'initial'") if "comapoi" in outcomes else None
    for title, chosen in kinds.items():
        for row in rows.index[chosen][:1]:
            query, query_id = examples[int(row)], examples.ids[row]
            ranked = predictions.loc[predictions["query_id"] == query_id, "poi_id"]
            listed = (
                [] if sets is None else sets.loc[sets["query_id"] == query_id, "poi_id"].unique().tolist()
            )
            truth = examples.timeline.rows.iloc[query_id]
            places = city.catalog.places_of(ranked.head(5)), city.catalog.places_of(listed)
            texts = _texts(city, query, query_id, list(outcomes))
            cases.append(Case(title, method, query, *places, truth, float(rows["rank"][row]), texts))
    return cases


def _texts(city: BuiltCity, query: Query, query_id: int, methods: list[str]) -> dict[str, str]:
    texts = {}
    if "aware" in methods:
        from poi_dagster.built.texts import hotspot_shelf

        hotspot = hotspot_shelf(city)(query)
        texts[f"Hotspot text (writer: {hotspot.writer})"] = hotspot.text
    for title, key in (
        (("Profile", "user_profiles"), ("Pattern", "mobility_patterns")) if "comapoi" in methods else ()
    ):
        note = city.table(key).set_index("query_id").loc[query_id]
        texts[f"{title} (writer: {note['writer']})"] = str(note["text"])
    return texts
