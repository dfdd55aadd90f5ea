"""What is checked before a run trains, so that it cannot fail on these hours later."""

from collections.abc import Iterable, Sequence

from poi_dagster.assets.generative import BACKBONES
from poi_dagster.errors import PoiError
from poi_dagster.generative.readiness import METHOD_OF, check_device, check_disk, check_embedder, check_model
from poi_dagster.settings.city import Settings
from poi_dagster.settings.training import SMALL
from poi_dagster.store.needs import Setting, plain_needs
from poi_dagster.store.plan import Plan


def check_machine(plan: Plan, stale: Sequence[str]) -> None:
    """Raises `PoiError` unless the device and the disk will do for the language models among the `stale` assets."""
    settings = plan.settings
    keys = [key for key in stale if key in METHOD_OF]
    if not keys:
        return
    from poi_dagster.orchestration.costs import disk_bytes, model_size

    check_device(settings.hardware)
    sizes = {key: model_size(getattr(settings, METHOD_OF[key]), settings) for key in keys}
    check_disk(plan.home.path, sum(disk_bytes(key, settings, size) for key, size in sizes.items() if size))


def unreachable_models(plan: Plan, stale: Sequence[str]) -> dict[str, str]:
    """For each of the `stale` assets that needs a model which cannot be had, the cause."""
    faults, causes = {}, dict[str, str | None]()
    for key in stale:
        for name, is_embedder in _models_of(plan, key):
            if name not in causes:
                causes[name] = _fault(name, is_embedder)
            if cause := causes[name]:
                faults[key] = cause
    return faults


def check_before_step(plan: Plan, key: str, selected: Iterable[str]) -> None:
    """Both checks, for a run that Dagster itself launched with the `selected` assets and that is about to build `key`.

    Only the models of that asset's own method can stop it.
    """
    if key not in METHOD_OF:
        return
    chosen = list(selected)
    stale = [name for name in plan.stale(name for name in chosen if name in METHOD_OF) if name in chosen]
    if key in stale:
        check_machine(plan, stale)
        own = plan.needs(name for name in stale if METHOD_OF.get(name) == METHOD_OF[key])
        for cause in unreachable_models(plan, [name for name in own if name in stale]).values():
            raise PoiError(cause)


def _models_of(plan: Plan, key: str) -> list[tuple[str, bool]]:
    """Each that the asset downloads, and whether it is an embedder."""
    settings: Settings = plan.settings
    if plan.is_trained_elsewhere(key):
        return []
    models = {
        "semantic_ids": [(settings.embedder, True)],
        "poi_index": [(settings.comapoi.embedder, True)],
        **{backbone: [(getattr(settings, method).model, False)] for method, backbone in BACKBONES.items()},
    }.get(key, [])
    if (
        settings.llm.model
        and not settings.llm.url
        and Setting("llm") in plain_needs(plan.graph[key].function, plan)
    ):
        models.append((settings.llm.model, False))
    return [model for model in models if model[0] != SMALL]


def _fault(name: str, is_embedder: bool) -> str | None:
    try:
        (check_embedder if is_embedder else check_model)(name)
    except PoiError as error:
        return str(error)
    return None
