"""Changes a city's choices, from a command or from Dagster's UI. One that a file declares is changed only there."""

from collections.abc import Iterable

from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import Choices
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import Dataset, declared_choices, read_datasets
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import carry_over
from poi_dagster.store.registration import changed_choices, checked_choices
from poi_dagster.store.tables import trial_reading


@read_once()
def configure(home: Home, city: str, changes: Choices, like: str | None, datasets: Iterable[Dataset]) -> None:
    refuse_if_declared(home, city, datasets)
    choices = changed_choices(home, city, changes, like)
    for note in trial_reading(Current.of(home, city, choices))[1]:
        log.info("%s", note)
    if like:
        carry_over(home, like, city)
    home.save_choices(city, choices)


def choices_for_run(home: Home, city: str, changes: Choices, like: str | None, is_trial: bool) -> Choices:
    """Nothing is saved. A trial may change a declared city too, since the city does not remember it."""
    datasets = list(read_datasets().values())
    is_changed = like or any(value != {} for value in changes.values())
    if like or (is_changed and not is_trial):
        refuse_if_declared(home, city, datasets)
    if declared := declared_choices(home, city, datasets):
        return checked_choices(home, city, declared, changes)
    return changed_choices(home, city, changes, like)


def refuse_if_declared(home: Home, city: str, datasets: Iterable[Dataset]) -> None:
    if declared := declared_choices(home, city, datasets):
        raise PoiError(
            f"{city} is declared in {declared['dataset']['file']}; change its source and settings there."
        )
