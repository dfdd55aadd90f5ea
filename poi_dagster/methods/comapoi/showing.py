"""What each agent read and wrote for one query, for `poi explain`."""

from collections.abc import Iterator, Sequence

from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.showing import Section, place_name, prompt_section
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.agents import AdapterAgents, Agents
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief
from poi_dagster.methods.comapoi.settings import Comapoi


def agent_sections(brief: Brief, settings: Comapoi, agents: Agents, writer: str) -> Iterator[Section]:
    """`writer` is the Profiler's."""
    query = brief.query
    adapters = agents.prompts if isinstance(agents, AdapterAgents) else None

    def shown(title: str, prompt: Prompt) -> Section:
        assert adapters
        return prompt_section(title, prompt, adapters.vocabulary, adapters.ids, query.catalog)

    for horizon, note in brief.notes.items():
        title = f"Profiler's prompt for the {wording.TITLES[horizon].lower()}"
        if adapters and writer == "adapter":
            yield shown(title, adapters.profiler(query, horizon))
        elif writer == "llm":
            yield title, wording.profiler_task(query, horizon).text()
        yield f"{wording.TITLES[horizon]}, by {note.writer}", note.text
    yield (
        "Pool",
        f"{len(brief.initial)} initial candidates, and {len(brief.pool)} with the user's own places.",
    )
    for horizon in HORIZONS if brief.sets else ():
        by = wording.TITLES[horizon].lower()
        if settings.forecaster == "refine":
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
            wording.predictor_task(brief, wording.by_number, settings.history).text(),
        )
    )


def _names(brief: Brief, places: Sequence[int]) -> str:
    return "\n".join(
        f"{rank}. {place_name(brief.query.catalog, place)}" for rank, place in enumerate(places, 1)
    )
