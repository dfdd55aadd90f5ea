"""The sentences that the papers' prompts are made of.

A check-in's line opens with the words of a question about it, and says nothing of its place before the id.
So each line of a history is also a question and its answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import DAY, HOUR, WEEKDAYS, clock, moment
from poi_dagster.checkins.words import plain
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece, Vocabulary

WORDING = 2
"""Stored with each model, which understands only the sentences that it was trained on. `prose_v1` has the first."""
Detail = Literal["brief", "full"]
UNTIMED = " next"
DISTANCE_WORDS = ((0.2, "next door"), (1.5, "nearby"), (5.0, "across the district"), (np.inf, "far away"))
WAIT_WORDS = (
    *((300, "now"), (HOUR, "minutes"), (8 * HOUR, "hours")),
    *((36 * HOUR, "day"), (7 * DAY, "days"), (np.inf, "weeks")),
)
# Most tokenizers give a digit a token of its own, so a word is shorter.
HOUR_WORDS = (
    "twelve",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
)
INSTRUCTION = "One user's check-ins, each with the wait, the time and the place.\n"


@dataclass(frozen=True, slots=True)
class Line:
    """A check-in."""

    asking: list[Piece]
    """All that a question about it would say."""
    place: int
    answer: list[Piece]


def description(catalog: Catalog, place: int) -> str:
    return f"{plain(catalog.label(place))} at {plain(catalog.addresses[place] or catalog.areas[place])}"


def hour_words(local: int) -> str:
    hour = clock(local).hour
    return f"{HOUR_WORDS[hour % 12]} {'am' if hour < 12 else 'pm'}"


def distance_word(km: float) -> str:
    return _word(DISTANCE_WORDS, km)


def window_start(count: int, most: int) -> int:
    """The first of `count` check-ins that a prompt shows.

    It moves on by half a window at a time, so that a user's neighbouring queries share their first lines.
    """
    step = max(most // 2, 1)
    return -(-max(count - most, 0) // step) * step


def visit_lines(query: Query, start: int, ids: SemanticIds, detail: Detail) -> list[Line]:
    """The history from its check-in number `start`."""
    history, catalog, lines = query.history, query.catalog, []
    points = catalog.points[history.place[max(start - 1, 0) :]]
    hops = distance_km(points[1:], points[:-1])[::-1]
    for row in range(start, len(history)):
        # A brief line has no line break, which would be a tenth of its tokens.
        place, after = int(history.place[row]), ""
        if detail == "full":
            hop = f", {distance_word(hops[len(history) - 1 - row])}" if row else ""
            after = f" {description(catalog, place)}{hop}\n"
        wait = history.time[row] - history.time[row - 1] if row else None
        lines.append(Line([_asking(wait, history.local[row], detail)], place, [ids.of(place), after]))
    return lines


def question(query: Query, detail: Detail) -> str:
    if not query.time_given:
        return UNTIMED
    return _asking(
        query.as_of - query.history.time[-1] if len(query.history) else None, query.local_now, detail
    )


def fitted(
    vocabulary: Vocabulary,
    head: str,
    lines: Sequence[Line],
    context: Sequence[Piece],
    tail: Sequence[Piece],
    most: int,
) -> Prompt:
    """A prompt of at most `most` tokens. The oldest lines go first, and only then the end of the context.

    The context follows the lines, so that no line can read in it what came later.
    """
    first, middle, last = vocabulary.opening([head]), vocabulary.encode(context), vocabulary.encode(tail)
    middle = middle[: max(most - len(first) - len(last), 0)]
    parts = [(vocabulary.encode(line.asking), vocabulary.encode(line.answer)) for line in lines]
    lengths = np.array([(len(asking), len(answer)) for asking, answer in parts], np.int32).reshape(-1, 2)
    sizes = lengths.sum(axis=1)
    dropped = int((np.cumsum(sizes[::-1]) > most - len(first) - len(middle) - len(last)).sum())
    starts = len(first) + np.cumsum(sizes[dropped:]) - sizes[dropped:]
    visits = np.stack(
        [starts, starts + lengths[dropped:, 0], [line.place for line in lines[dropped:]]], axis=1
    )
    tokens = np.concatenate([first, *(part for pair in parts[dropped:] for part in pair), middle, last])
    return Prompt(tokens[:, None], visits=visits.astype(np.int32))


def spelled(lines: Sequence[Line]) -> list[Piece]:
    return [piece for line in lines for piece in (*line.asking, *line.answer)]


def latest(lines: Sequence[Line]) -> list[Piece]:
    """Check-ins that end a context, so that the question follows a check-in as every line does."""
    return ["Latest:", *spelled(lines)] if lines else []


def _asking(wait: int | None, local: int, detail: Detail) -> str:
    waited = "first" if wait is None else _word(WAIT_WORDS, wait)
    if detail == "full":
        return f" {waited}, {moment(local)}:"
    return f" {waited} {WEEKDAYS[clock(local).weekday()]} {hour_words(local)}"


def _word(words: Sequence[tuple[float, str]], value: float) -> str:
    return next(word for limit, word in words if value < limit)
