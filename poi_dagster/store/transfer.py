"""A city that is trained on others, or on a model file: what it takes from them."""

from typing import Any

from pydantic import BaseModel

from poi_dagster.common.files import file_digest
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import Choices, Settings, resolve, with_models_of
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases
from poi_dagster.store.view import ReleaseView

_MODELS = ("ranker_model", "semantic_ids", "backbone", "aware_backbone", "sid_lora", "aware_lora")
_DATA = ("trajectories", "queries", "poi_catalog")


class TrainedOn(BaseModel):
    """It is false for a city that is trained on its own check-ins alone."""

    releases: dict[str, int] = {}
    """The served release of each other city."""
    file: str | None = None
    fine_tunes: bool = False

    def __bool__(self) -> bool:
        return bool(self.releases or self.file)

    def cities(self, home: Home) -> list[ReleaseView]:
        return [
            ReleaseView(home, c, Releases(home, c).require(number)) for c, number in self.releases.items()
        ]

    def one_city(self, home: Home) -> ReleaseView | None:
        """The city whose trained models are taken, if just one is named."""
        return self.cities(home)[0] if len(self.releases) == 1 else None

    def model(self, home: Home, key: str) -> Artifact:
        if (other := self.one_city(home)) and (found := other.find(key)):
            return found
        raise PoiError(f"{self.file or ','.join(self.releases)} has no {key} to score with; build it there.")

    def version(self, home: Home) -> Any:
        if self.file and not (home.path / self.file).is_file():
            raise PoiError(
                f"--trained-on names {home.path / self.file}, which is not a file; "
                "`poi export CITY ranker_model` writes one."
            )
        keys = _MODELS if len(self.releases) == 1 else _DATA
        taken = [(found := city.find(key)) and found.version for city in self.cities(home) for key in keys]
        return [self.fine_tunes, self.file and file_digest(home.path / self.file), taken]


def trained_on(home: Home, settings: Settings) -> TrainedOn:
    releases = {city: Releases(home, city).require().number for city in sorted(settings.training_cities)}
    return TrainedOn(releases=releases, file=settings.model_file, fine_tunes=settings.fine_tunes)


def settings_of(home: Home, city: str, choices: Choices) -> Settings:
    """What the choices come to. A city that takes another's models has that one's settings for them."""
    settings = resolve(choices)
    for other in settings.training_cities:
        release = Releases(home, other).require()
        if (release.settings.protocol == "last30") != (settings.protocol == "last30"):
            raise PoiError(
                f"Of {city} and {other}, only one is given the target's time; match their protocols."
            )
        if not release.methods:
            raise PoiError(f"{other} has too few check-ins to train on; name another city with --trained-on.")
        if settings.trained_on_city:
            return with_models_of(settings, release.settings)
    return settings
