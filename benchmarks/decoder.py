"""Our decoder against Transformers' constrained beam search: python -m benchmarks.decoder CITY"""

from functools import partial

import numpy as np
import typer

from benchmarks.common import built, timed
from benchmarks.peers import beam_search_with_transformers
from poi_dagster.assets.generative import read_ids
from poi_dagster.generative.sid import HistoryPrompter
from poi_dagster.methods.sid.assets import load_sid


def main(city: str, queries: int = 48, beams: int = 20, history: int = 10) -> None:
    """Prose prompts, since Transformers cannot read a compact one."""
    source = built(city)
    decoder, settings = source.context.call(load_sid).decoder, source.settings.sid
    prompter = HistoryPrompter(
        settings.model_copy(update={"prompt": "prose", "history": history}),
        decoder.vocabulary,
        source.context.call(read_ids),
    )
    prompts = [prompter(query) for query in source.data.examples("validation").sample(queries, 0)]
    prompts.sort(key=lambda prompt: len(prompt.tokens))
    decoder.search(prompts[:4], beams)
    beam_search_with_transformers(decoder, prompts[:2], beams)
    ours, seconds = timed(lambda: decoder.search(prompts, beams))
    print(f"{len(prompts)} prompts of {np.mean([len(p.tokens) for p in prompts]):.0f} tokens, {beams} beams")
    print(f"ours: {len(prompts) / seconds:.1f} queries a second")
    for size in (1, 4, 16):
        theirs, their_seconds = timed(partial(beam_search_with_transformers, decoder, prompts, beams, size))
        same = sum(np.array_equal(a[0], b[0]) for a, b in zip(ours, theirs, strict=True))
        print(
            f"transformers, batches of {size}: {len(prompts) / their_seconds:.1f} queries a second "
            f"(ours is {their_seconds / seconds:.1f} times that); the same ranking for {same}"
        )


if __name__ == "__main__":
    typer.run(main)
