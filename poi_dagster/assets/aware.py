"""AWARE: hotspot texts, prompts and the adapter."""

from pathlib import Path

import pyarrow.parquet as pq

from poi_dagster.assets.building import Made, work_folder
from poi_dagster.assets.tuning import TRAIN, sample_prompt, stored_samples, tuned
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import HELD_OUT, BuiltCity


@city_asset("aware", "pandas", "openai", checks=("word_budget", "no_leak"))
def hotspot_texts(city: BuiltCity, out: Path) -> Made:
    """One row per user and period: a paragraph on their habits and what is on near them, with its sources."""
    from poi_dagster.aware.hotspots import hotspot_table, orders_for, texts_that_see_too_much
    from poi_dagster.built.texts import LATEST_HOTSPOTS, hotspot_recipe, hotspot_writer

    aware = city.settings.aware
    splits = [city.train_examples(aware.training, "aware"), *map(city.examples, HELD_OUT)]
    earlier = [city.earlier("hotspot_texts"), city.earlier("latest_texts", LATEST_HOTSPOTS)]
    writer = hotspot_writer(city, city.table("events"))
    table, written = hotspot_table(orders_for(splits, aware.hotspots), writer, hotspot_recipe(city), earlier)
    too_long = table[table["text"].str.split().str.len() > aware.hotspots.words]
    return Made(
        table,
        {"newly_written": written, "writers": table["writer"].value_counts().to_dict()},
        checks={
            "word_budget": (too_long["user_id"] + " " + too_long["period"]).tolist(),
            "no_leak": texts_that_see_too_much(table, splits, aware.hotspots),
        },
    )


@city_asset("aware", "parquet")
def aware_samples(city: BuiltCity, out: Path) -> Made:
    """One sample per train or validation query: priors, hotspot text, history and target time, as tokens."""
    from poi_dagster.built.generators import aware_prompter, backbone_folder
    from poi_dagster.generative.sid import next_place_samples

    training, prompter = city.settings.aware.training, aware_prompter(city)
    splits = city.train_examples(training, "aware"), city.validation_examples(training)
    stored_samples(out, *(next_place_samples(examples, prompter) for examples in splits))
    facts = {"rows": pq.read_metadata(out / TRAIN).num_rows, "prompt": city.settings.aware.prompt}
    return Made(None, facts, sample_prompt(out, backbone_folder(city, "aware")))


@city_asset("aware", "pytorch", "huggingface")
def aware_lora(city: BuiltCity, out: Path) -> Made:
    """AWARE's PEFT adapter."""
    from poi_dagster.built.generators import backbone_folder

    return tuned(
        city,
        "aware_lora",
        base=backbone_folder(city, "aware"),
        samples=city.folder("aware_samples"),
        training=city.settings.aware.training,
        work=work_folder(city, "aware_lora"),
        out=out,
    )
