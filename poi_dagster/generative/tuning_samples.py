"""The train and validation samples of a backbone, and of an adapter that names the next place."""

from collections.abc import Iterable
from itertools import chain

from poi_dagster.checkins.timeline import Examples
from poi_dagster.generative.packing import Packer
from poi_dagster.generative.prompts import Prompter
from poi_dagster.generative.samples import Sample
from poi_dagster.generative.sid import HistoryPrompter, alignment_samples, next_place_samples
from poi_dagster.settings.training import Generator

Splits = tuple[Iterable[Sample], Iterable[Sample]]
"""Train and validation samples, made as they are read."""


def adapter_samples(train: Examples, validation: Examples, prompter: Prompter[Generator]) -> Splits:
    """Prose samples come as packs. A validation prompt's lines are train check-ins, so only its question counts."""
    taught, checked = next_place_samples(train, prompter), next_place_samples(validation, prompter)
    if prompter.settings.prompt != "prose":
        return taught, checked
    pack = Packer(prompter.vocabulary, prompter.ids, prompter.settings.max_tokens)
    return pack(taught, teach_history=True), pack(checked, teach_history=False)


def backbone_samples(
    train: Examples, validation: Examples, prompter: HistoryPrompter, alignment: float
) -> Splits:
    """Check-in sequences, and `alignment` samples for each that pair an id with its description."""
    sequences, held_out = adapter_samples(train, validation, prompter)
    count = int(alignment * len(train))
    aligning = alignment_samples(train.timeline.catalog, prompter.vocabulary, prompter.ids, count)
    return chain(aligning, sequences), held_out
