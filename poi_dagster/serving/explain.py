"""One query's real prompts, texts, sets and answer, in words."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from poi_dagster.data.query import Query
from poi_dagster.data.reasons import reason
from poi_dagster.data.recommender import RANKS, Recommender
from poi_dagster.data.timing import at_likely_times
from poi_dagster.data.visits import moment
from poi_dagster.data.words import counted, plain
from poi_dagster.lm.showing import Section, place_name

SHOWN = 5


@runtime_checkable
class ShowsWorkings(Protocol):
    def workings(self, query: Query) -> Iterable[Section]:
        """The prompts and texts behind the answer."""


def explanation(method: Recommender, query: Query, true_poi_id: str) -> str:
    """The method is handed the query alone. `true_poi_id` is only printed."""
    sections = [_question(query)]
    asked = query
    if not query.time_given and method.needs_time(query):
        guesses = at_likely_times(query)
        asked = guesses[0]
        sections.append(
            ("Time", f"The answer is the mean over {len(guesses)} likely times. The first is shown.")
        )
    if isinstance(method, ShowsWorkings):
        sections += method.workings(asked)
    sections.append(_answer(method, query, true_poi_id))
    return "\n\n".join(f"== {title}\n{text.strip()}" for title, text in sections)


def _question(query: Query) -> Section:
    history, catalog = query.history, query.catalog
    when = f"at {moment(query.local_now)}" if query.time_given else "next"
    latest = zip(history.local[-SHOWN:], history.place[-SHOWN:], strict=True)
    lines = [
        f"Where does user {plain(query.user_id)} go {when}? The method sees {counted(len(history), 'check-in')}."
    ]
    return "Question", "\n".join(
        lines + [f"  {moment(local)}  {place_name(catalog, place)}" for local, place in latest]
    )


def _answer(method: Recommender, query: Query, true_poi_id: str) -> Section:
    (ranking,), catalog = method.recommend([query], RANKS), query.catalog
    best = zip(catalog.places_of(ranking.poi_ids[:SHOWN]).tolist(), ranking.shares, strict=False)
    lines = [
        f"{rank}. {place_name(catalog, place)}, {share:.0%} of its belief. {reason(query, place)}"
        for rank, (place, share) in enumerate(best, 1)
    ]
    (truth,) = catalog.places_of([true_poi_id])
    standing = (
        f"rank {ranking.poi_ids.index(true_poi_id) + 1}"
        if true_poi_id in ranking.poi_ids
        else f"not in the top {RANKS}"
    )
    went_to = place_name(catalog, truth) if truth >= 0 else plain(true_poi_id)
    return "Answer", "\n".join([*lines, f"The user went to {went_to}: {standing}."])
