"""One query's real prompts, texts, sets and answer, in words."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.reasons import reason
from poi_dagster.checkins.recommender import RANKS, Recommender
from poi_dagster.checkins.timing import at_likely_times
from poi_dagster.checkins.visits import moment
from poi_dagster.checkins.words import counted, plain
from poi_dagster.generative.recommender import GenerativeRecommender
from poi_dagster.generative.samples import NOT_LISTED, Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import SCALES
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief
from poi_dagster.methods.comapoi.pipeline import Comapoi

SHOWN = 5
Section = tuple[str, str]
"""A title and its text."""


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
    if isinstance(method, GenerativeRecommender):
        sections += _generator(method, asked)
    elif isinstance(method, Comapoi):
        sections += _agents(method, asked)
    sections.append(_answer(method, query, true_poi_id))
    return "\n\n".join(f"== {title}\n{text.strip()}" for title, text in sections)


def prompt_in_words(prompt: Prompt, vocabulary: Vocabulary, ids: SemanticIds, catalog: Catalog) -> str:
    """The prompt's tokens as text, a check-in a line, with each id's place added in square brackets."""
    if prompt.tokens.shape[1] == 1:
        breaks = [*prompt.visits.reshape(-1, 3)[:, 0]]
        text = "\n".join(vocabulary.show(part).strip() for part in np.split(prompt.tokens, breaks))
    else:
        text = "\n".join(
            re.sub(r"<(\w+)_(\d+)>", _bucket_in_words, line)
            + (f" offers {_name(catalog, place)}" * (place != NOT_LISTED))
            for line, place in zip(
                vocabulary.show(prompt.tokens).split("\n"), prompt.listed.tolist(), strict=True
            )
        )
    places = {semantic_id: place for place, semantic_id in enumerate(ids.table["semantic_id"])}

    def named(found: re.Match[str]) -> str:
        return f"{found[0]}[{plain(catalog.label(places[found[0]]))}]" if found[0] in places else found[0]

    return re.sub(r"(?:<[mnx]_\d+>){2}<a_\d+><b_\d+>(?:<c_\d+>)+", named, text)


def _bucket_in_words(token: re.Match[str]) -> str:
    name, bucket = token.groups()
    return f" {name} {bucket}/{SCALES[name].buckets - 1}" if name in SCALES else token[0]


def _question(query: Query) -> Section:
    history, catalog = query.history, query.catalog
    when = f"at {moment(query.local_now)}" if query.time_given else "next"
    latest = zip(history.local[-SHOWN:], history.place[-SHOWN:], strict=True)
    lines = [
        f"Where does user {plain(query.user_id)} go {when}? The method sees {counted(len(history), 'check-in')}."
    ]
    return "Question", "\n".join(
        lines + [f"  {moment(local)}  {_name(catalog, place)}" for local, place in latest]
    )


def _generator(method: GenerativeRecommender, query: Query) -> Iterator[Section]:
    if isinstance(method.prompter, AwarePrompter):
        hotspot = method.prompter.hotspot_of(query)
        sources = [
            f"  {s.start or s.published:%Y-%m-%d} {plain(s.title)} ({s.origin})" for s in hotspot.sources
        ]
        yield f"Hotspot text, by {hotspot.writer}", "\n".join([hotspot.text or "There is none.", *sources])
    yield _prompt("Prompt", method.prompter(query), method.decoder.vocabulary, method.decoder.ids, query)


def _agents(method: Comapoi, query: Query) -> Iterator[Section]:
    (brief,) = method.briefs([query])
    adapters = method.agents.prompts if isinstance(method.agents, AdapterAgents) else None

    def shown(title: str, prompt: Prompt) -> Section:
        assert adapters
        return _prompt(title, prompt, adapters.vocabulary, adapters.ids, query)

    for horizon, note in brief.notes.items():
        title = f"Profiler's prompt for the {wording.TITLES[horizon].lower()}"
        if adapters and method.profiler.writer == "adapter":
            yield shown(title, adapters.profiler(query, horizon))
        elif method.profiler.writer == "llm":
            yield title, wording.profiler_task(query, horizon).text()
        yield f"{wording.TITLES[horizon]}, by {note.writer}", note.text
    yield (
        "Pool",
        f"{len(brief.initial)} initial candidates, and {len(brief.pool)} with the user's own places.",
    )
    for horizon in HORIZONS if brief.sets else ():
        by = wording.TITLES[horizon].lower()
        if method.settings.forecaster == "refine":
            title = f"Forecaster's prompt by {by}"
            yield (
                shown(title, adapters.forecaster(brief, horizon))
                if adapters
                else (title, wording.forecaster_task(brief, horizon, wording.by_number).text())
            )
        yield f"Candidates by {by}", _names(brief, brief.sets[horizon].tolist())
    yield (
        shown("Predictor's prompt", adapters.predictor(brief))
        if adapters
        else (
            "Predictor's prompt",
            wording.predictor_task(brief, wording.by_number, method.settings.history).text(),
        )
    )


def _prompt(title: str, prompt: Prompt, vocabulary: Vocabulary, ids: SemanticIds, query: Query) -> Section:
    size = counted(len(prompt.tokens), "position" if prompt.copies else "token")
    return (
        f"{title} ({size}; names in square brackets are added here)",
        prompt_in_words(prompt, vocabulary, ids, query.catalog),
    )


def _answer(method: Recommender, query: Query, true_poi_id: str) -> Section:
    (ranking,), catalog = method.recommend([query], RANKS), query.catalog
    best = zip(catalog.places_of(ranking.poi_ids[:SHOWN]).tolist(), ranking.shares, strict=False)
    lines = [
        f"{rank}. {_name(catalog, place)}, {share:.0%} of its belief. {reason(query, place)}"
        for rank, (place, share) in enumerate(best, 1)
    ]
    (truth,) = catalog.places_of([true_poi_id])
    standing = (
        f"rank {ranking.poi_ids.index(true_poi_id) + 1}"
        if true_poi_id in ranking.poi_ids
        else f"not in the top {RANKS}"
    )
    went_to = _name(catalog, truth) if truth >= 0 else plain(true_poi_id)
    return "Answer", "\n".join([*lines, f"The user went to {went_to}: {standing}."])


def _name(catalog: Catalog, place: int) -> str:
    return f"{plain(catalog.label(place))} ({plain(catalog.poi_ids[place])})"


def _names(brief: Brief, places: Sequence[int]) -> str:
    return "\n".join(f"{rank}. {_name(brief.query.catalog, place)}" for rank, place in enumerate(places, 1))
