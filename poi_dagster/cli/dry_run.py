"""`poi run --dry-run`: what would be built and what it would cost. Nothing is stored, and no chat model is asked."""

import pandas as pd

from poi_dagster.assets.data import DATA
from poi_dagster.assets.inputs import Splits
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.lm.readiness import GIB
from poi_dagster.orchestration.costs import costs, device_speed
from poi_dagster.orchestration.preflight import check_machine, unreachable_models
from poi_dagster.project import current_project, open_home
from poi_dagster.settings.schema import Choices
from poi_dagster.store.building import trial_reading
from poi_dagster.store.context import Context
from poi_dagster.store.registration import changed_choices


@read_once()
def print_plan(city: str, changes: Choices, like: str | None, names: str | None) -> None:
    home, project = open_home(), current_project()
    plan = project.plan(home, city, changed_choices(home, city, changes, like))
    targets = project.assets_for(plan, project.chosen_methods(plan, names))
    wanted = {*plan.stale(targets), *filter(plan.is_unfinished, plan.needs(targets))}
    if not (stale := [key for key in plan.graph if key in wanted]):
        print(f"{city} is current; a run would build nothing.")
        return
    with trial_reading(plan, DATA) as read:
        if not read.can_train:
            raise PoiError(f"{city} has too few check-ins to train on; a run would only read its places.")
        data = Context(read, {}).call(Splits)
        splits = {split: data.examples(split) for split in ("train", "validation", "test")}
        found = costs(plan.settings, splits, stale)
    counts = ", ".join(f"{len(examples):,} {split}" for split, examples in splits.items())
    print(f"{city}: preset {plan.settings.preset}, protocol {plan.settings.protocol}; queries: {counts}")
    print(f"A run would build {', '.join(stale)}.")
    if len(found):
        print(f"\n{plain_text(_table(found))}\n")
        print(f"All of this is rough. Times are for {device_speed(plan.settings.hardware)[2]}.")
        print(
            "They leave out the chat model's time, and the other assets, which take seconds or a few minutes."
        )
    try:
        check_machine(plan, stale)
    except PoiError as error:
        print(f"A run would fail here: {error}")
    for fault in dict.fromkeys(unreachable_models(plan, stale).values()):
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
