"""The ranker's network, and its weights for events."""

import dagster as dg

from poi_dagster.assets.options import by_city
from poi_dagster.assets.storing import stored
from poi_dagster.methods.ranker.method import fine_tune_ranker, starting_ranker, train_ranker, weigh_events
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits
from poi_dagster.store.transfer import TrainedOn

_TRAINED_ON = {"trained_on": "sources/trained_on"}


@dg.asset(
    **by_city("ranker_start", settings="ranker", ins=_TRAINED_ON),
    group_name="ranker",
    kinds={"numpy"},
    code_version="4",
)
@stored
def ranker_start(build: Build, trained_on: TrainedOn, settings: Settings) -> AssetOutput:
    """The ranker that `trained_on` names: one city's, a file's, or one trained on several cities. Usually none."""
    if not trained_on:
        return AssetOutput(facts={"empty": "this city is trained on its own check-ins alone"})
    return starting_ranker(build.home, trained_on, settings, build.out)


@dg.asset(
    **by_city("ranker_model", settings="ranker", ins=_TRAINED_ON),
    group_name="ranker",
    kinds={"numpy"},
    code_version="7",
)
@stored
def ranker_model(
    build: Build, splits: Splits, ranker_start: Artifact, trained_on: TrainedOn, settings: Settings
) -> AssetOutput:
    """A small network that ranks candidates by features which carry no ids."""
    if not trained_on:
        return train_ranker(splits, settings.ranker, build.out)
    if trained_on.fine_tunes:
        return fine_tune_ranker(splits, ranker_start.folder, settings.ranker, build.out)
    return AssetOutput(same_as=ranker_start)


@dg.asset(**by_city("event_weights"), group_name="ranker", kinds={"scipy"}, code_version="1")
@stored
def event_weights(build: Build, splits: Splits, ranker_model: Artifact, events: Artifact) -> AssetOutput:
    """What an event, the weather or a holiday adds to the network's scores. With few events, it keeps to its priors."""
    return weigh_events(splits.with_events(events), ranker_model.folder)


ASSETS = [ranker_start, ranker_model, event_weights]
