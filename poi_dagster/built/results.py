"""A city's current results, gathered for the leaderboard and the report."""

from typing import Any

import pandas as pd

from poi_dagster.built.city import BuiltCity
from poi_dagster.built.methods import load_method, provenance
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.questions import Question, questions_of
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.contents import Case, Contents
from poi_dagster.evaluation.metrics import by_validation, metric_table, outcome_table
from poi_dagster.evaluation.predictions import predict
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


def answers_to(
    city: BuiltCity, method: str, question: Question
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """A method's predictions, outcomes and metrics on one question, which it is asked now if it was not before."""
    facts = city.facts(f"predictions/{scored(city, method)}")
    if question in facts["questions"]:
        tables = (
            city.table(f"predictions/{method}"),
            outcomes_of(city, method),
            city.table(f"metrics/{method}"),
        )
        return tuple(table[table["question"] == question] for table in tables)  # type: ignore[return-value]
    recommender = load_method(city, method, serving=True)
    predictions, _ = predict(method, recommender, city.held_out, [question], facts["calibrations"])
    outcomes = outcome_table(predictions, city.held_out, [question])
    return predictions, outcomes, metric_table(method, outcomes).assign(**provenance(city, method))


def report_contents(city: BuiltCity, with_cases: bool = False) -> Contents:
    plan, metrics = city.plan, all_metrics(city)
    questions = questions_of(city.settings.protocol)
    outcomes = {
        method: answers_to(city, method, questions[0])[1] for method in by_validation(metrics, questions[0])
    }
    best = next(iter(outcomes))
    return Contents(
        city=plan.city,
        settings=city.settings,
        questions=questions,
        metrics=metrics,
        timing=city.table("timing"),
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
        cases=_cases(city, best, outcomes) if with_cases else [],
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
    predictions, cases = answers_to(city, method, rows["question"].iloc[0])[0], []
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
