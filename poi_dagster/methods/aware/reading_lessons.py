"""Train samples that teach a model to heed the place that a text names. Real texts seldom name the next one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poi_dagster.checkins.timeline import Examples
from poi_dagster.checkins.words import plain
from poi_dagster.common.progress import tracked
from poi_dagster.generative.samples import Sample
from poi_dagster.methods.aware.prompt import AwarePrompter

SENTENCES = (
    "They plan to go to {}.",
    "Next stop: {}.",
    "{} is where they are heading.",
    "Today there is an offer at {}.",
    "A friend is waiting at the {} now.",
    "On now: Show at {}.",
)


def with_reading_lessons(train: Examples, prompter: AwarePrompter, seed: int) -> Iterator[Sample]:
    """A sample for each query. For some, a sentence is added that names a listed place, and that is the answer."""
    random = np.random.default_rng(seed)
    for query, target in tracked(zip(train, train.targets, strict=True), len(train), "prompts"):
        listing = prompter.listing(query)
        places = listing.candidates.places if listing.candidates else ()
        if len(places) and random.random() < prompter.settings.reading_lessons:
            # Half of them name the true place, so that the priors still decide among the places of one kind.
            named = target if target in places and random.random() < 0.5 else random.choice(places)
            catalog = query.catalog
            if labels := [label for label in (catalog.names[named], catalog.categories[named]) if label]:
                label = plain(random.choice(labels), 60)
                sentence = random.choice(SENTENCES).format(label.lower() if random.random() < 0.5 else label)
                text = " ".join(random.permutation([listing.text, sentence])).strip()
                listing, target = replace(listing, text=text), named
        if target >= 0:
            yield Sample(prompter.written(listing), places=np.array([target], np.int32))
