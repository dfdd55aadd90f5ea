"""Method `ranker`."""

from typing import TYPE_CHECKING, Annotated

from poi_dagster.assets.inputs import Data
from poi_dagster.assets.method import Method
from poi_dagster.settings import methods
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Out, Setting

if TYPE_CHECKING:
    from poi_dagster.ranking.ranker import Ranker


@asset("ranking", "pytorch", code_version=2, is_model=True)
def ranker_model(data: Data, settings: Annotated[methods.Ranker, Setting("ranker")], out: Out) -> AssetOutput:
    """A small ensemble that ranks candidates by features which carry no ids."""
    from poi_dagster.ranking.fitting import fit_ranker

    ranker, facts = fit_ranker(data.examples("train"), data.examples("validation"), settings, data.seed)
    ranker.save(out)
    return AssetOutput(facts=dict(facts))


def load_ranker(ranker_model: Artifact) -> "Ranker":
    from poi_dagster.ranking.ranker import Ranker

    return Ranker.load(ranker_model.folder)


METHOD = Method("ranker", load_ranker, assets=(ranker_model,))
