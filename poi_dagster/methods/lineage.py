"""What a method's results were made from, apart from the data: its settings and its code."""

from poi_dagster.methods.scoring import SHARED
from poi_dagster.settings.schema import Choices
from poi_dagster.settings.sections import as_settings, effect_of, sections
from poi_dagster.store.artifacts import Manifest
from poi_dagster.store.view import View


def settings_behind(view: View, method: str) -> dict[str, Choices]:
    """The sections of the settings that shaped it, by name, less the seed."""
    every, stages = sections(view.settings), _stages(view, method).values()
    read = {key for stage in stages for key in stage.input_versions or ()}
    # An earlier release did not record what each asset read, so any section may have mattered.
    is_unknown = any(stage.input_versions is None for stage in stages)
    found = {
        name: effect_of(as_settings(section), section)
        for name, section in every.items()
        if is_unknown or f"settings/{name}" in read
    }
    if method not in every and (unloaded := view.settings.model_dump(mode="json").get(method)):
        found[method] = {method: unloaded}
    if view.settings.trained_on and len(stages) > 1:
        found["transfer"] = view.settings.model_dump(include={"trained_on", "fine_tune"})
    return {
        name: {key: one for key, one in section.items() if key != "seed"} for name, section in found.items()
    }


def code_behind(view: View, method: str) -> dict[str, str]:
    """Each asset's code version. That of an own method's predictions ends in a hash of its files."""
    return {key: stage.code_version for key, stage in _stages(view, method).items()}


def _stages(view: View, method: str) -> dict[str, Manifest]:
    found, waiting = dict[str, Manifest](), [f"predictions/{method}"]
    for key in waiting:
        if key not in found and key not in SHARED and (artifact := view.find(key)):
            found[key] = artifact.manifest
            waiting += artifact.manifest.input_versions or ()
    return found
