"""Prose as release 0.1 wrote it. Its stored adapters understand no other, and nothing new is trained on it."""

from collections.abc import Sequence

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import Visits, moment
from poi_dagster.generative.prose import description, distance_word
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece, Vocabulary
from poi_dagster.settings.training import Generator

INSTRUCTION = "These are one user's check-ins. Name the id of the place that comes next.\n"


def sid_prompt(query: Query, settings: Generator, vocabulary: Vocabulary, ids: SemanticIds) -> Prompt:
    lines = visit_lines(query.history[-settings.history :], query.catalog, ids)
    return fitted(vocabulary, [INSTRUCTION], lines, question(query), settings.max_tokens)


def visit_lines(visits: Visits, catalog: Catalog, ids: SemanticIds) -> list[list[Piece]]:
    points = catalog.points[visits.place]
    hops = [f", {distance_word(km)}" for km in distance_km(points[1:], points[:-1])]
    return [
        [moment(local), f": {description(catalog, place)} ", ids.of(place), f"{hop}\n"]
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
