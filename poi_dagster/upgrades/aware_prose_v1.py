"""AWARE's prose as release 0.1 wrote it, for the adapters that it stored."""

import numpy as np

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import weekday_of
from poi_dagster.checkins.words import counted, plain
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece, Vocabulary
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.upgrades.prose_v1 import fitted, question, visit_lines

INSTRUCTION = (
    "From this user's habits, surroundings and check-ins, name the id of the place that comes next.\n"
)
PRIOR_PLACES = 10


def prompt(
    query: Query, hotspot: Hotspot, settings: Aware, vocabulary: Vocabulary, ids: SemanticIds
) -> Prompt:
    history, catalog = query.history, query.catalog
    head: list[Piece] = [INSTRUCTION]
    for prior, title, noun, ranked in (
        ("frequency", "Most visited", "visit", priors.frequent_places),
        ("transition", "Went next from the latest place", "time", priors.transitions),
    ):
        if prior in settings.priors:
            head.append(f"{title}:\n")
            for place, count in ranked(history)[:PRIOR_PLACES]:
                head += [f"{plain(catalog.label(place))} ", ids.of(place), f", {counted(count, noun)}\n"]
    head += [f"Context: {hotspot.text}\n"] if hotspot.text else []
    share = settings.same_weekday_share if "periodic" in settings.priors else 0
    same_day = np.flatnonzero(weekday_of(history.local) == weekday_of(query.local_now))[::-1]
    periodic = same_day[: int(share * settings.history)]
    recent = np.setdiff1d(np.arange(len(history)), periodic)[::-1][: settings.history - len(periodic)]
    lines = visit_lines(history[np.union1d(periodic, recent)], catalog, ids)
    return fitted(vocabulary, [*head, "Check-ins:\n"], lines, question(query), settings.max_tokens)
