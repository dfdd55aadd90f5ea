"""The sentences that the papers' prompts are made of.

A check-in's line opens with the words of a question about it, and says nothing of its place before the id.
So each line of a history is also a question and its answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Query
from poi_dagster.data.visits import DAY, HOUR, WEEKDAYS, clock
from poi_dagster.data.words import plain
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Piece, Vocabulary

UNTIMED = " next"
DISTANCE_WORDS = ((0.2, "next door"), (1.5, "nearby"), (5.0, "across the district"), (np.inf, "far away"))
HOP_WORDS = ((0.2, "beside"), (1.5, "nearby"), (5.0, "across"), (np.inf, "far"))
"""The same steps in one token each, for a check-in's line."""
DAY_PARTS = (
    *((5, "night"), (8, "early"), (11, "morning"), (14, "noon")),
    *((17, "afternoon"), (20, "evening"), (24, "late")),
)
WAIT_WORDS = (
    *((300, "now"), (HOUR, "minutes"), (8 * HOUR, "hours")),
    *((36 * HOUR, "day"), (7 * DAY, "days"), (np.inf, "weeks")),
)
# Most tokenizers give a digit a token of its own, so a word is shorter.
HOUR_WORDS = "twelve one two three four five six seven eight nine ten eleven".split()  # noqa: SIM905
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


def time_words(local: int) -> str:
    """The part of the day comes last, right before the id, since it says most about the place."""
    time = clock(local)
    return f"{WEEKDAYS[time.weekday()]} {HOUR_WORDS[time.hour % 12]} {_word(DAY_PARTS, time.hour)}"


def wait_word(seconds: int | None) -> str:
    """None is the wait before a user's first check-in."""
    return "first" if seconds is None else _word(WAIT_WORDS, seconds)


def distance_word(km: float) -> str:
    return _word(DISTANCE_WORDS, km)


def window_start(count: int, most: int) -> int:
    """The first of `count` check-ins that a prompt shows.

    It moves on by half a window at a time, so that a user's neighbouring queries share their first lines.
    """
    step = max(most // 2, 1)
    return -(-max(count - most, 0) // step) * step


def visit_lines(query: Query, start: int, ids: SemanticIds) -> list[Line]:
    """The history from its check-in number `start`."""
    history, catalog, lines = query.history, query.catalog, []
    points = catalog.points[history.place[max(start - 1, 0) :]]
    hops = distance_km(points[1:], points[:-1])[::-1]
    for row in range(start, len(history)):
        place = int(history.place[row])
        hop = f" {_word(HOP_WORDS, hops[len(history) - 1 - row])}" if row else ""
        # The id already says in which area a place is.
        named = description(catalog, place) if catalog.addresses[place] else plain(catalog.label(place))
        after = f" {named}{hop}\n"
        wait = history.time[row] - history.time[row - 1] if row else None
        lines.append(Line([_asking(wait, history.local[row])], place, [ids.of(place), after]))
    return lines


def question(query: Query) -> str:
    wait = query.waited if len(query.history) else None
    return _asking(wait, query.local_now) if query.time_given else UNTIMED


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


def latest(lines: Sequence[Line]) -> list[Piece]:
    """Check-ins that end a context, so that the question follows a check-in as every line does."""
    return ["Latest:", *(piece for line in lines for piece in (*line.asking, *line.answer))] if lines else []


def _asking(wait: int | None, local: int) -> str:
    return f" {wait_word(wait)} {time_words(local)}"


def _word(words: Sequence[tuple[float, str]], value: float) -> str:
    return next(word for limit, word in words if value < limit)
