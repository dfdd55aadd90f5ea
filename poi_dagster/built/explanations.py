"""What AWARE and CoMaPOI worked from, for one query."""

from typing import Any, cast

from poi_dagster.aware.prompt import AwarePrompter
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender
from poi_dagster.comapoi.brief import HORIZONS
from poi_dagster.comapoi.pipeline import Comapoi
from poi_dagster.comapoi.wording import TITLES
from poi_dagster.generative.recommender import GenerativeRecommender


def aware_context(method: Recommender, query: Query) -> dict[str, Any]:
    hotspot = cast(AwarePrompter, cast(GenerativeRecommender, method).prompter).hotspot_of(query)
    sources = [f"{s.start or s.published:%Y-%m-%d} {s.title} ({s.origin})" for s in hotspot.sources]
    return {"hotspot_text": {"text": hotspot.text, "writer": hotspot.writer}, "sources": sources}


def comapoi_context(recommender: Recommender, query: Query, first: str) -> dict[str, Any]:
    method, catalog = cast(Comapoi, recommender), query.catalog
    (brief,) = method.briefs([query])
    context: dict[str, Any] = {
        TITLES[h].lower(): vars(method.profiler.notes([query], h)[0]) for h in HORIZONS
    }
    for horizon, places in brief.sets.items():
        context[f"candidates_by_{TITLES[horizon].lower()}"] = [
            f"{catalog.label(p)} ({catalog.poi_ids[p]})" for p in places
        ]
    return context | {"prediction": vars(method.explanation(brief, int(catalog.places_of([first])[0])))}
