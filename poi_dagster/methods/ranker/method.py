"""Method `ranker`. Its code is compiled, and slow to import, so it is imported inside."""

from pathlib import Path
from typing import TYPE_CHECKING

from poi_dagster.data.words import counted
from poi_dagster.methods.method import Method
from poi_dagster.methods.ranker.settings import Ranker as RankerSettings
from poi_dagster.settings.schema import Settings
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.home import Home
from poi_dagster.store.splits import Splits, splits_of
from poi_dagster.store.transfer import TrainedOn
from poi_dagster.store.view import View

if TYPE_CHECKING:
    from poi_dagster.methods.ranker.model import Ranker
    from poi_dagster.methods.ranker.training_lists import City

INPUTS = ("ranker_model", "event_weights", "events")
"""The assets that scoring the ranker needs."""
_TOO_SMALL = "ranker: this city is too small to train on, so the ranker of --trained-on scores it as it is"


def starting_ranker(home: Home, trained_on: TrainedOn, settings: Settings, out: Path) -> AssetOutput:
    """One city's ranker, a file's, or one that is trained on several cities."""
    from poi_dagster.methods.ranker.fitting import fit_ranker
    from poi_dagster.methods.ranker.model import Ranker

    if trained_on.one_city(home):
        return AssetOutput(same_as=trained_on.model(home, "ranker_model"))
    if trained_on.file:
        Ranker.from_file(home.path / trained_on.file).save(out)
        return AssetOutput()
    cities = [_queries(splits_of(city)) for city in trained_on.cities(home)]
    ranker, facts = fit_ranker(cities, settings.ranker, settings.seed)
    ranker.save(out)
    return AssetOutput(facts=dict(facts))


def train_ranker(data: Splits, settings: RankerSettings, out: Path) -> AssetOutput:
    from poi_dagster.methods.ranker.fitting import fit_ranker

    ranker, facts = fit_ranker([_queries(data)], settings, data.seed)
    ranker.save(out)
    return AssetOutput(facts=dict(facts))


def fine_tune_ranker(data: Splits, start: Path, settings: RankerSettings, out: Path) -> AssetOutput:
    from poi_dagster.methods.ranker.fitting import fine_tune
    from poi_dagster.methods.ranker.model import Ranker

    ranker, facts = fine_tune(Ranker.load(start), _queries(data), settings, data.seed)
    ranker.save(out)
    return AssetOutput(facts=facts | {"fine_tuned": bool(facts)}, notes=[] if facts else [_TOO_SMALL])


def weigh_events(data: Splits, model: Path) -> AssetOutput:
    """A city with no events gets the priors, for those that it is sent later."""
    from poi_dagster.methods.ranker.events.term import UNFITTED

    if not data.events:
        return AssetOutput(facts={"weights": UNFITTED})
    from poi_dagster.methods.ranker.events.fitting import fit_event_weights
    from poi_dagster.methods.ranker.model import Ranker

    weights, facts = fit_event_weights(Ranker.load(model), data.examples("train"), data.events, data.seed)
    note = f"ranker: {counted(facts['train_targets_at_events'], 'train target')} at an event"
    return AssetOutput(facts={"weights": weights, **facts}, notes=[note])


def load_ranker(view: View) -> "Ranker":
    from poi_dagster.methods.ranker.model import Ranker

    ranker = Ranker.load(view.folder("ranker_model"))
    # A release from before there were such weights answers as it did.
    return ranker.with_events(view.facts("event_weights")["weights"]) if view.has("event_weights") else ranker


def _queries(data: Splits) -> "City":
    from poi_dagster.methods.ranker.training_lists import City

    return City(data.examples("train"), data.examples("validation"))


RANKER = Method("ranker", load_ranker, code_version=3, inputs=INPUTS, settings=RankerSettings())
