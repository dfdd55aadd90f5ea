"""`poi score`: puts a file of predictions on a city's leaderboard."""

import re
from pathlib import Path

from poi_dagster.cli.results import built_city, print_difference, print_json, print_leaderboard
from poi_dagster.common.progress import log
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.entries import read_predictions, score_entry
from poi_dagster.evaluation.metrics import by_validation, metric_table
from poi_dagster.methods.scoring import OUTCOMES
from poi_dagster.serving.release import PREDICTIONS, ServedCity
from poi_dagster.store.artifacts import TABLE


def score_file(city_name: str, file: Path, asked: Question | None, as_json: bool) -> None:
    city, name = built_city(city_name), _name_of(file)
    if name in city.taken_names:
        raise PoiError(
            f"The entry is named after its file, and '{name}' is already a method; rename the file."
        )
    (rows, question), store = read_predictions(file, asked), city.home.store
    entry = score_entry(rows, city.data.held_out, question)
    about = {"writer": "", "backbone": "", "prompt": "", "repairs": " ".join(entry.faults)}
    metrics = metric_table(name, entry.outcomes).assign(**about, synthetic=city.settings.source.synthetic)
    ref = city.entry_ref(name, question)
    tables = {PREDICTIONS: entry.predictions.assign(method=name), OUTCOMES: entry.outcomes, TABLE: metrics}
    with city.home.in_use(city.city, "score"):
        store.remove(ref)
        store.publish_tables(ref, tables)
    for fault in entry.faults:
        log.warning("%s", fault)
    if as_json:
        return print_json(metrics)
    city = ServedCity(city.home, city.city, city.release)
    print_leaderboard(city, question, with_slices=True)
    best = next(m for m in by_validation(city.metrics_on(question), question) if m in city.methods)
    print()
    return print_difference(city, [name, best], question)


def remove_entry(city_name: str, file: Path, asked: Question | None) -> None:
    city, name = ServedCity.built(city_name), _name_of(file)
    keys = [city.entry_ref(name, question).key for question in ([asked] if asked else QUESTIONS)]
    refs = [ref for key in keys for ref in city.home.store.versions(city.city, key)]
    if not refs:
        known = ", ".join(dict.fromkeys(entry for entry, _ in city.entries)) or "none"
        raise PoiError(f"{city_name} has no such entry as '{name}' (it has {known}).")
    for ref in refs:
        city.home.store.remove(ref)
    print(f"Took {name} off {city_name}'s leaderboard.")


def _name_of(file: Path) -> str:
    """The file's name less its endings, in characters that are safe as a folder's name."""
    stem = re.sub(r"(\.(csv|tsv|txt|parquet|jsonl?|xlsx|gz|bz2|xz|zip|zst))+$", "", file.name, flags=re.I)
    return re.sub(r"[^\w.+-]+", "_", stem).strip(".").lower()[:63] or "entry"
