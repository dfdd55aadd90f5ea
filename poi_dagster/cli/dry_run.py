"""`poi run --dry-run`: what would be built and what it would cost. Nothing is stored, and no chat model is asked."""

import pandas as pd

from poi_dagster.cli.running import command_graph
from poi_dagster.common.progress import left_to_rules
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.lm.readiness import GIB
from poi_dagster.methods.costs.estimates import costs, device_speed
from poi_dagster.methods.costs.preflight import check_machine, language_model_work, unreachable_models
from poi_dagster.methods.registry import chosen_methods
from poi_dagster.settings.schema import Choices
from poi_dagster.store.configuring import choices_for_run
from poi_dagster.store.current import Current
from poi_dagster.store.opening import open_home
from poi_dagster.store.splits import TABLES, splits_of
from poi_dagster.store.tables import trial_reading


@read_once()
def print_plan(city: str, changes: Choices, like: str | None, names: str | None) -> None:
    home, graph = open_home(), command_graph()
    now = Current.of(
        home, city, choices_for_run(home, city, changes, like, True), code_versions=graph.code_versions
    )
    targets = graph.for_methods(chosen_methods(graph.methods, now, names) if now.can_train else [])
    unfinished = [key for key in targets if left_to_rules(now.facts(key))]
    if not (stale := [key for key in targets if key in {*graph.stale(now, targets), *unfinished}]):
        print(f"{city} is current; a run would build nothing.")
        return
    data = splits_of(now) if all(map(now.has, TABLES)) else trial_reading(now)[0]
    if data is None:
        raise PoiError(f"{city} has too few check-ins to train on; a run would only read its places.")
    splits = {split: data.examples(split) for split in ("train", "validation", "test")}
    found = costs(now.settings, splits, language_model_work(now.settings, stale))
    counts = ", ".join(f"{len(examples):,} {split}" for split, examples in splits.items())
    print(f"{city}: preset {now.settings.preset}, protocol {now.settings.protocol}; queries: {counts}")
    print(f"A run would build {', '.join(stale)}.")
    if len(found):
        print(f"\n{plain_text(_table(found))}\n")
        print(f"All of this is rough. Times are for {device_speed(now.settings.hardware)[2]}.")
        print(
            "They leave out the chat model's time, and the other assets, which take seconds or a few minutes."
        )
    try:
        check_machine(home.path, now.settings, stale)
    except PoiError as error:
        print(f"A run would fail here: {error}")
    for fault in dict.fromkeys(unreachable_models(now.settings, stale).values()):
        print(f"A run would fail here: {fault}")


def _table(numbers: pd.DataFrame) -> pd.DataFrame:
    numbers.loc["total"] = numbers.sum(skipna=False)
    shown = numbers.map("{:,.0f}".format).assign(
        disk=numbers["disk"].map(lambda size: f"{size / GIB:.1f} GiB"), time=numbers["time"].map(_duration)
    )
    return shown.mask(numbers.isna(), "unknown").rename_axis("asset").reset_index()


def _duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
