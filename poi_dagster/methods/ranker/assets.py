"""Method `ranker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from poi_dagster.assets.inputs import Data, Splits
from poi_dagster.assets.method import Method
from poi_dagster.assets.sources import RANKER_START
from poi_dagster.errors import PoiError
from poi_dagster.methods.ranker import settings as ranker_settings
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.context import Context
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import CityName, Input, Out, Seed, Setting
from poi_dagster.store.releases import ReleaseView

if TYPE_CHECKING:
    from poi_dagster.methods.ranker.model import Ranker
    from poi_dagster.methods.ranker.training_lists import City

RankerSettings = Annotated[ranker_settings.Ranker, Setting("ranker")]


@asset("ranking", "pytorch", code_version=2)
def ranker_start(
    start: Annotated[Path | Artifact | list[ReleaseView] | None, RANKER_START],
    settings: RankerSettings,
    seed: Seed,
    out: Out,
) -> AssetOutput:
    """The ranker that `--trained-on` names: trained on several cities, read from a file, or one city's."""
    from poi_dagster.methods.ranker.fitting import fit_ranker
    from poi_dagster.methods.ranker.model import Ranker

    facts: dict[str, float] = {}
    if isinstance(start, list):
        ranker, facts = fit_ranker(
            [_queries(Context(city, {}).call(Splits)) for city in start], settings, seed
        )
    elif start:
        ranker = Ranker.from_file(start) if isinstance(start, Path) else Ranker.load(start.folder).as_scored()
    else:
        raise PoiError("The city that --trained-on names has no ranker to start from; build it there.")
    ranker.save(out)
    return AssetOutput(facts=dict(facts))


def _is_taken_as_it_is(settings: Settings) -> bool:
    return bool(settings.trained_on_city) and not settings.fine_tunes


@asset("ranking", "pytorch", code_version=5, is_model=_is_taken_as_it_is)
def ranker_model(
    data: Data,
    start: Annotated[
        Artifact | None, Input("ranker_start", lambda s: "ranker_start" if s.trained_on else None)
    ],
    fine_tunes: Annotated[bool, Setting("fine_tunes")],
    settings: RankerSettings,
    out: Out,
) -> AssetOutput:
    """A small ensemble that ranks candidates by features which carry no ids."""
    from poi_dagster.methods.ranker.fitting import fine_tune, fit_ranker
    from poi_dagster.methods.ranker.model import Ranker

    city = _queries(data)
    # The papers' protocols are for comparing figures, and drop or hide much of what a refit would learn from.
    if settings.refit and (data.protocol, data.history) == ("temporal", "all"):
        city = city._replace(later=list(data.held_out.values()))
    if start is None:
        ranker, facts = fit_ranker([city], settings, data.seed)
        ranker.save(out)
        return AssetOutput(facts=dict(facts))
    ranker, facts = Ranker.load(start.folder), {}
    if fine_tunes:
        ranker, facts = fine_tune(ranker, city, settings, data.seed)
    ranker.save(out)
    too_small = "ranker: this city is too small to train on, so the ranker of --trained-on scores it as it is"
    return AssetOutput(
        facts=facts | {"fine_tuned": bool(facts)}, notes=[too_small] if fine_tunes and not facts else []
    )


def load_ranker(ranker_model: Artifact, city: CityName) -> "Ranker":
    from poi_dagster.methods.ranker.model import Ranker

    ranker = Ranker.load(ranker_model.folder)
    return ranker if ranker_model.ref.city == city else ranker.as_scored()


def _details(ranker_model: Artifact, city: CityName) -> dict[str, Any]:
    count = ranker_model.ref.city == city and ranker_model.facts.get("refit_queries")
    return {"refit_queries": count} if count else {}


def _queries(data: Splits) -> "City":
    from poi_dagster.methods.ranker.training_lists import City

    return City(data.examples("train"), data.examples("validation"))


METHOD = Method(
    "ranker",
    load_ranker,
    code_version=2,
    assets=(ranker_start, ranker_model),
    settings=ranker_settings.Ranker(),
    details=_details,
)
