"""Whether `aware` reads its text: python -m benchmarks.reading demo

For each test query, a sentence is added to the text that names one of the prompt's places, or another. Both prompts
list the same places. No training saw these sentences, nor the other words for the kinds of place.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.tables import interval_text

SENTENCES = (
    "Word has it that {} will draw a crowd.",
    "Tickets for {} sold out within minutes.",
    "Everybody seems to be talking about {} lately.",
)
OTHER_WORDS = {
    "Arena": "the stadium",
    "Bar": "the pub",
    "Coffee Shop": "the cafe",
    "Gym": "the fitness club",
    "Office": "the workplace",
    "Park": "the garden",
    "Restaurant": "the diner",
    "Shop": "the store",
}


def main(city: str, queries: int = 300) -> None:
    source = built(city)
    method, catalog = source.recommender("aware"), source.data.catalog
    ways = {
        "its name": catalog.names,
        "its kind": np.array([f"the {kind.lower()}" * (kind in OTHER_WORDS) for kind in catalog.categories]),
        "another word for its kind": np.array([OTHER_WORDS.get(kind, "") for kind in catalog.categories]),
    }
    listings = [method.prompter.listing(query) for query in source.data.examples("test").sample(queries, 0)]
    for way, words in ways.items():
        random, rows = np.random.default_rng(0), []
        for listing in listings:
            places = listing.candidates.places
            if not len(nameable := places[words[places] != ""]):
                continue
            place, sentence = random.choice(nameable), random.choice(SENTENCES)
            other = random.choice(sorted(set(words) - {"", words[place]}))
            texts = (f"{listing.text} {sentence.format(said)}" for said in (words[place], other))
            prompts = [method.prompter.written(replace(listing, text=text)) for text in texts]
            named, unnamed = (
                np.exp(row[0]) for row in method.decoder.score(prompts, [np.array([place])] * 2)
            )
            rows.append((listing.query.user_id, named, unnamed))
        if not rows:
            continue
        table = pd.DataFrame(rows, columns=["user_id", "named", "unnamed"])
        factor, low, high = np.exp(
            Bootstrap(table["user_id"]).mean(np.log(table["named"] / table["unnamed"]))
        )
        print(
            f"By {way}, {len(table)} queries: probability {table['named'].mean():.3f} against "
            f"{table['unnamed'].mean():.3f}; {factor:.2f} times as likely ({interval_text(low, high)})"
        )


if __name__ == "__main__":
    typer.run(main)
