"""The sentences that the papers' prompts are made of."""

from collections.abc import Sequence

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import Visits, moment
from poi_dagster.checkins.words import plain
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece, Vocabulary

DISTANCE_WORDS = ((0.2, "next door"), (1.5, "nearby"), (5.0, "across the district"), (np.inf, "far away"))


def description(catalog: Catalog, place: int) -> str:
    return f"{plain(catalog.label(place))} at {plain(catalog.addresses[place] or catalog.areas[place])}"


def visit_lines(visits: Visits, catalog: Catalog, ids: SemanticIds) -> list[list[Piece]]:
    points = catalog.points[visits.place]
    hops = [
        next(word for limit, word in DISTANCE_WORDS if km < limit)
        for km in distance_km(points[1:], points[:-1])
    ]
    return [
        [moment(local), f": {description(catalog, place)} ", ids.of(place), f", {hop}\n" if hop else "\n"]
        for place, local, hop in zip(visits.place, visits.local, ["", *hops], strict=False)
    ]


def question(query: Query) -> str:
    return f"On {moment(query.local_now)} the user goes to " if query.time_given else "Next the user goes to "


def fitted(
    vocabulary: Vocabulary, head: Sequence[Piece], lines: Sequence[Sequence[Piece]], tail: str, most: int
) -> Prompt:
    """A prompt of at most `most` tokens. The oldest lines go first, and only then the end of the head."""
    first, last = vocabulary.encode(head), vocabulary.encode([tail])
    room = most - len(last) - len(first)
    kept: list[np.ndarray] = []
    for line in reversed(lines):
        tokens = vocabulary.encode(line)
        if (room := room - len(tokens)) < 0:
            break
        kept.insert(0, tokens)
    return Prompt(np.concatenate([first[: most - len(last)], *kept, last])[:, None])
