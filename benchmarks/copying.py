"""Whether a language model can spell an id that it has just read: python -m benchmarks.copying CITY

Each prompt is four lines in which a user goes back and forth between two places, drawn at random, so nothing that a
model remembers of the city can help. It has copied if it spells one of the two. CITY must have `sid`, on prose.
"""

import tempfile
from pathlib import Path

import numpy as np
import typer

from benchmarks.common import built
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.lm import prose
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.decoding import Decoder
from poi_dagster.lm.models import create_base
from poi_dagster.methods.backbones import ids_of

BEAMS = 3


def copied_share(decoder: Decoder, catalog: Catalog, count: int) -> float:
    pairs = np.random.default_rng(0).choice(catalog.fitted_count, (count, 2))
    *asked, question = (f" hours {prose.time_words(n // 2 * DAY + (9, 19)[n % 2] * HOUR)}" for n in range(5))
    prompts = []
    for pair in pairs.tolist():
        lines = [
            prose.Line([asking], place, [decoder.ids.of(place), f" {catalog.label(place)} nearby\n"])
            for asking, place in zip(asked, 2 * pair, strict=True)
        ]
        prompts.append(prose.fitted(decoder.vocabulary, prose.INSTRUCTION, lines, [], [question], 512))
    found = zip(decoder.search(prompts, BEAMS), pairs, strict=True)
    return float(np.mean([places[scores.argmax()] in pair for (places, scores), pair in found]))


def main(city: str, prompts: int = 50) -> None:
    source = built(city)
    settings, ids, catalog = source.settings, ids_of(source), source.data.catalog
    starts = {
        "The whole model, untrained": {"layers": None, "rewire": False},
        "The kept layers, untrained": {"rewire": False},
        "The kept layers as training starts": {},
    }
    for title, changes in starts.items():
        with tempfile.TemporaryDirectory() as folder:
            model = settings.sid.model_copy(update=changes)
            create_base(model, settings.backbone.small, [], settings.seed, Path(folder))
            decoder = AdapterDecoders(Path(folder), ids, settings.hardware)(None)
            print(f"{title}: {copied_share(decoder, catalog, prompts):.2f}", flush=True)
    trained = AdapterDecoders(source.folder("backbone"), ids, settings.hardware)(None)
    print(f"The trained backbone: {copied_share(trained, catalog, prompts):.2f}")


if __name__ == "__main__":
    typer.run(main)
