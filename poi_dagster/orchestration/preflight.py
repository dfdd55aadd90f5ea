"""What is checked before a run trains, so that it cannot fail on these hours later."""

from collections.abc import Callable, Sequence
from functools import cache

from poi_dagster.assets.generative import BACKBONES
from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import METHOD_OF, check_device, check_disk, check_embedder, check_model
from poi_dagster.settings.training import SMALL
from poi_dagster.store.needs import Setting
from poi_dagster.store.plan import Plan


def check_machine(plan: Plan, stale: Sequence[str]) -> None:
    """Raises `PoiError` unless the device and the disk will do for the language models among the `stale` assets."""
    settings = plan.settings
    keys = [key for key in stale if key in METHOD_OF]
    if not keys:
        return
    from poi_dagster.orchestration.costs import disk_bytes, model_size

    check_device(settings.hardware)
    sizes = {key: model_size(key, settings) for key in keys}
    check_disk(plan.home.path, sum(disk_bytes(key, settings, size) for key, size in sizes.items() if size))


def unreachable_models(plan: Plan, stale: Sequence[str]) -> dict[str, str]:
    """For each of the `stale` assets that needs a model which cannot be had, the cause."""
    fault = cache(_fault)
    return {key: cause for key in stale for model in _models_of(plan, key) if (cause := fault(*model))}


def check_before_step(plan: Plan, key: str, selected: Sequence[str]) -> None:
    """Both checks, for a run that Dagster itself launched with the `selected` assets and that is about to build `key`.

    Only the models of that asset's own method can stop it.
    """
    if key not in METHOD_OF:
        return
    stale = [name for name in plan.stale(METHOD_OF.keys() & selected) if name in selected]
    if key in stale:
        check_machine(plan, stale)
        own = plan.needs(name for name in stale if METHOD_OF.get(name) == METHOD_OF[key])
        for cause in unreachable_models(plan, [name for name in own if name in stale]).values():
            raise PoiError(cause)


def _models_of(plan: Plan, key: str) -> list[tuple[Callable[[str], str], str]]:
    """Each that the asset downloads, after the function that checks it."""
    settings, llm = plan.settings, plan.settings.llm
    if plan.is_trained_elsewhere(key):
        return []
    embedders = {"semantic_ids": settings.embedder, "poi_index": settings.comapoi.embedder}
    names = [getattr(settings, method).model for method, backbone in BACKBONES.items() if backbone == key]
    if llm.model and not llm.url and Setting("llm") in plan.needs_of(key):
        names.append(llm.model)
    models = [(check_embedder, embedders[key])] if key in embedders else []
    return models + [(check_model, name) for name in names if name != SMALL]


def _fault(check: Callable[[str], str], name: str) -> str | None:
    try:
        check(name)
    except PoiError as error:
        return str(error)
    return None
