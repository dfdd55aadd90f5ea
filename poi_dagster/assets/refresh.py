"""Texts for the newest check-ins, written with the served models and no retraining."""

from pathlib import Path

from poi_dagster.assets.building import Made
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import BuiltCity
from poi_dagster.planning.plan import Plan


@city_asset("serving", "pandas", "openai")
def latest_texts(city: BuiltCity, out: Path) -> Made:
    """The hotspot texts, profiles and patterns that each user's next query lacks. It also serves new check-ins."""
    import pandas as pd

    if not city.plan.is_served:
        return Made()
    served = BuiltCity(Plan.served(city.plan.home, city.plan.city), city.services)
    served.tally = city.tally
    present, facts = served.present(city), {}
    queries = [
        present.for_method(present.query(user_id, present.visits(user_id))) for user_id in present.user_ids
    ]
    if "aware" in served.plan.scored_methods:
        from poi_dagster.aware.hotspots import hotspot_table, order_for
        from poi_dagster.built.texts import LATEST_HOTSPOTS, all_hotspots, hotspot_recipe, hotspot_writer

        stored = all_hotspots(served)
        have = set(zip(stored["user_id"], stored["period"], strict=True))
        orders = [order_for(query, query.history, served.settings.aware.hotspots) for query in queries]
        missing = [order for order in orders if (order.subject.user_id, order.period) not in have]
        added, facts["hotspot_texts"] = hotspot_table(
            missing, hotspot_writer(served, city.table("events")), hotspot_recipe(served), []
        )
        kept = [part for part in (stored.iloc[len(served.table("hotspot_texts")) :], added) if len(part)]
        (pd.concat(kept) if kept else stored.head(0)).to_parquet(out / LATEST_HOTSPOTS, index=False)
    if "comapoi" in served.plan.scored_methods:
        from poi_dagster.built.generators import NOTE_ASSETS, load_comapoi

        profiler = load_comapoi(served).profiler
        for horizon, key in NOTE_ASSETS.items():
            table, before = (
                profiler.table(queries, horizon),
                served.refreshed("latest_texts", f"{key}.parquet"),
            )
            table.to_parquet(out / f"{key}.parquet", index=False)
            facts[key] = (
                len(table) if before is None else int((~table["inputs"].isin(before["inputs"])).sum())
            )
    return Made(facts={f"new_{name}": count for name, count in facts.items()})
