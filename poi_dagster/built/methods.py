"""Each method, ready to answer queries. PyTorch is imported only for those that need it."""

from typing import Any

from poi_dagster.built.city import BuiltCity
from poi_dagster.checkins.recommender import Recommender
from poi_dagster.planning.graph import GENERATORS
from poi_dagster.ranking.baselines import BASELINES

TROUBLE = (
    "ids_",
    "llm_bad_json",
    "llm_cut_off",
    "llm_empty",
    "llm_looping",
    "llm_refused",
    "web_searches_failed",
    "web_pages_failed",
    "texts_left",
    "notes_left",
)


def load_method(city: BuiltCity, method: str, serving: bool = False) -> Recommender:
    """When `serving`, a query that has no stored hotspot text gets one written."""
    if method in BASELINES:
        return BASELINES[method]()
    if method == "ranker":
        from poi_dagster.ranking.ranker import Ranker

        return Ranker.load(city.trainer_city.folder("ranker_model"))
    from poi_dagster.built import fusion, generators

    if method == "fused":
        return fusion.load_fused(city, serving)
    if method == "aware":
        return generators.load_aware(city, serving)
    return generators.load_sid(city) if method == "sid" else generators.load_comapoi(city)


def provenance(city: BuiltCity, method: str) -> dict[str, Any]:
    """What stands beside a method's figures: who wrote its texts, on which model, and what went wrong."""
    about = {
        "writer": "",
        "backbone": "",
        "prompt": "",
        "repairs": "",
        "synthetic": city.settings.source.synthetic,
    }
    if method not in GENERATORS:
        return about
    own = getattr(city.trainer_city.settings, method)
    about |= {"backbone": own.model, "prompt": own.prompt}
    if method == "comapoi" and own.agents == "chat":
        about |= {"backbone": city.settings.llm.model, "prompt": "chat"}
    stages = {"sid": [], "aware": ["hotspot_texts"], "comapoi": ["user_profiles", "mobility_patterns"]}[
        method
    ]
    trouble: dict[str, int] = {}
    for key in (*stages, f"predictions/{method}"):
        for name, count in city.facts(key).items():
            if name.startswith(TROUBLE):
                trouble[name] = trouble.get(name, 0) + count
    writers = sorted({writer for key in stages for writer in city.facts(key).get("writers", {})})
    return about | {
        "writer": "+".join(writers),
        "repairs": ", ".join(f"{name} {count}" for name, count in trouble.items()),
    }
