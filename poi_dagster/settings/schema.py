"""A city: a name, a source, a protocol and settings."""

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import yaml
from pydantic import (
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from poi_dagster.errors import PoiError
from poi_dagster.settings.base import Section
from poi_dagster.settings.services import MINILM, Geocoding, Llm, Web
from poi_dagster.settings.source import BuiltIn, Source
from poi_dagster.settings.training import Backbone, Hardware

BUILT_IN_CITIES: tuple[str, ...] = get_args(BuiltIn)
MODEL_SUFFIX = ".safetensors"
SETTINGS_VERSION = 3
"""Stored settings carry it. To rename or remove one, raise it and add a step to `store/migrations/settings.py`."""
STORED = {"stored": True}
"""The context for validating a release's settings."""
Preset = Literal["quick", "cpu", "pretrained", "paper-small", "paper"]
_PRESET_FILES = {
    "quick": ["quick"],
    "pretrained": ["pretrained"],
    "paper-small": ["paper-small", "paper"],
    "paper": ["paper"],
}
"""Where two files have a setting, the first one's counts."""
Choices = dict[str, Any]
"""What a user has set, nested like `Settings`. The preset supplies the rest."""


class Scoring(Section):
    """A split with more queries than this is scored on a fixed sample, the same for every method and seed."""

    validation_queries: PositiveInt | None = 5000
    """A larger split is scored on a fixed sample. null scores all, as the papers' protocols do by default."""
    test_queries: PositiveInt | None = 20_000
    """The same, for the test split."""


_WHOLE = {"scoring": dict.fromkeys(Scoring.model_fields)}
_OF_PROTOCOLS: dict[str, Choices] = {
    "last30": _WHOLE,
    "llm4poi": _WHOLE
    | {"history": "train", "ranker": {"samples": 80_000, "new_candidates": 56, "members": 2}},
}
"""The papers score every query. On llm4poi's validation queries, the ranker gains from more of all three."""


class Ablations(Section):
    set_sizes: tuple[PositiveInt, ...] = (5, 10, 50)
    """The values of `comapoi.set_size` that `poi ablate` tries."""
    backbones: tuple[str, ...] = ()
    """Models to run CoMaPOI on, each with and without its adapters."""


class Membership(Section):
    """What a city keeps of the data set that declares it. Only `datasets.yaml` sets this."""

    name: str
    file: str
    methods: tuple[str, ...] | None = None


class Settings(Section):
    """Those that methods share. Each method's own are an attribute of its name, such as `settings.ranker`."""

    model_config = ConfigDict(extra="allow")
    no_effect = frozenset({"dataset"})
    of_methods: ClassVar[dict[str, Section]] = {}
    """The defaults of each method's own settings. `all_methods` fills it in."""

    source: Source = Source()
    protocol: Literal["temporal", "llm4poi", "last30"] = "temporal"
    """How check-ins are cleaned and split. The default for a benchmark city is llm4poi."""
    history: Literal["all", "train"] = "all"
    """Whether a query sees all earlier check-ins, or the train split and its own trajectory. llm4poi's is train."""
    preset: Preset = "cpu"
    """The defaults of the other settings: a smoke test, small models, SmolLM2-135M, or the papers' models on GPUs.

    `paper-small` is `paper` on two layers of SmolLM2-135M.
    """
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Of training. It changes no query."""
    trained_on: str | None = None
    """Another city, whose models score this one; several with commas between, which train one ranker; or a
    ranker's .safetensors file."""
    fine_tune: bool | None = None
    """Whether that ranker trains further here, if there is enough to train on. Default: unless it is one city's."""
    embedder: str = MINILM
    """Embeds categories and names for the semantic ids."""
    scoring: Scoring = Scoring()
    geocoding: Geocoding = Geocoding()
    llm: Llm = Llm()
    web: Web = Web()
    hardware: Hardware = Hardware()
    backbone: Backbone = Backbone()
    """The language model's pretraining on the city, which the generative methods start from."""
    ablations: Ablations = Ablations()
    dataset: Membership | None = Field(default=None, exclude_if=lambda value: value is None)

    if TYPE_CHECKING:

        def __getattr__(self, method: str) -> Any: ...

    @model_validator(mode="before")
    @classmethod
    def _with_methods(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Those of a method that is not loaded stay as they are, so that the city's other methods go on working."""
        values = cls.of_methods | given
        for name, default in cls.of_methods.items():
            try:
                values |= _named(type(default)).validate_python({name: values[name]})
            except ValidationError:
                if info.context != STORED:
                    raise
        return values

    @field_validator("trained_on")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if not name or name.endswith(MODEL_SUFFIX):
            return name
        return ",".join(dict.fromkeys(checked_name(city.strip()) for city in name.split(",")))

    @property
    def model_file(self) -> str | None:
        """The file that `trained_on` names, if it names one."""
        return self.trained_on if self.trained_on and self.trained_on.endswith(MODEL_SUFFIX) else None

    @property
    def training_cities(self) -> list[str]:
        """The cities that `trained_on` names."""
        return self.trained_on.split(",") if self.trained_on and not self.model_file else []

    @property
    def trained_on_city(self) -> str | None:
        """The one city whose trained models this one takes, if `trained_on` names just one."""
        return self.trained_on if len(self.training_cities) == 1 else None

    @property
    def fine_tunes(self) -> bool:
        wanted = not self.trained_on_city if self.fine_tune is None else self.fine_tune
        return bool(self.trained_on and wanted)

    def writer(self, choice: str) -> str:
        return choice if choice != "auto" else "llm" if self.llm.model else "rules"


@cache
def _named(section: type[Section]) -> TypeAdapter:
    return TypeAdapter(dict[str, section])  # type: ignore[valid-type]


def check_names(changes: Choices) -> None:
    if unknown := [name for name in changes if name not in Settings.model_fields | Settings.of_methods]:
        raise PoiError(f"Setting {unknown[0]}: no such setting; see docs/reference.md.")


def is_city_name(name: str) -> bool:
    """Names become folders. Lower case only, since some file systems would merge `Paris` and `paris`."""
    return bool(re.fullmatch(r"[^\W_][\w-]{0,62}", name)) and name == name.lower()


def checked_name(name: str) -> str:
    if not is_city_name(name):
        raise PoiError(f"{name!r} is not a city name; use up to 63 lower-case letters, digits, '-' and '_'.")
    return name


def merged(base: Choices, changes: Choices) -> Choices:
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return result


def resolve(choices: Choices) -> Settings:
    """Defaults, then the protocol's, then the preset, then the user's choices."""
    preset = choices.get("preset")
    for name in _PRESET_FILES.get(str(preset), ()):
        choices = merged(yaml.safe_load((files(__package__) / f"{name}.yaml").read_text("utf-8")), choices)
    source = choices.get("source")
    is_benchmark = isinstance(source, dict) and source.get("built_in") not in (None, "demo")
    protocol = choices.get("protocol", "llm4poi" if is_benchmark else "temporal")
    defaults = merged(Settings().model_dump(), _OF_PROTOCOLS.get(str(protocol), {}))
    try:
        settings = Settings(**merged(defaults | {"protocol": protocol}, choices))
    except ValidationError as error:
        first = error.errors()[0]
        cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        name, cause = ".".join(map(str, first["loc"])), cause.removeprefix("Value error, ")
        raise PoiError(f"Setting {name}: {cause}; see docs/reference.md.") from None
    _refuse_conflicts(settings)
    return settings


def with_models_of(settings: Settings, other: Settings) -> Settings:
    """The settings of a city that is trained on another: its own, but the other's for all that shapes a model."""
    own = {"hotspots": settings.aware.hotspots, "training": settings.aware.training}
    models = {name: getattr(other, name) for name in ("embedder", "ranker", "backbone", "sid")}
    return settings.model_copy(update=models | {"aware": other.aware.model_copy(update=own)})


def _refuse_conflicts(settings: Settings) -> None:
    comapoi = settings.comapoi
    if settings.protocol == "last30" and settings.history == "train":
        raise PoiError("Under last30 a query sees all of its user's earlier check-ins; use --history all.")
    writers = (settings.aware.hotspots.writer, comapoi.profiler, comapoi.teacher)
    if ("llm" in writers or comapoi.agents == "chat") and not settings.llm.model:
        raise PoiError("These settings need a chat model; set llm.model (and llm.url) in a --config file.")
    if settings.web.enabled and settings.writer(settings.aware.hotspots.writer) != "llm":
        raise PoiError("Only the llm writer can read the web; set llm.model, or switch web.enabled off.")
    if comapoi.profiler == "adapter" and comapoi.agents != "adapters":
        raise PoiError("comapoi.profiler 'adapter' needs comapoi.agents 'adapters'; change one of them.")
