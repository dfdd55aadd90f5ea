"""Method `comapoi`: the teacher's lessons, the adapters, and each agent's output."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from poi_dagster.assets.columns import QUERY, TEXT
from poi_dagster.assets.generative import Decoders, backbone_for
from poi_dagster.assets.inputs import (
    Data,
    LatestTexts,
    OpenChat,
    chat_if,
    open_chat,
    sampling_for,
)
from poi_dagster.assets.method import Method
from poi_dagster.assets.tuning import Tuning, stored_samples
from poi_dagster.checkins.fusion_part import Part
from poi_dagster.checkins.query import Query
from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import tracked
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.generative.samples import Sample
from poi_dagster.generative.sampling import Sampling
from poi_dagster.generative.wording import as_trained
from poi_dagster.methods.comapoi import settings as comapoi_settings
from poi_dagster.methods.comapoi.ablations import comapoi_variants
from poi_dagster.methods.comapoi.brief import HORIZONS, Horizon
from poi_dagster.methods.comapoi.retrieval_assets import (
    CANDIDATES,
    Retrieval,
    candidate_rows,
    initial_candidates,
    poi_index,
)
from poi_dagster.settings.city import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import (
    Cache,
    Counts,
    Input,
    LastStored,
    Out,
    Setting,
    Uses,
    Work,
)

if TYPE_CHECKING:
    from poi_dagster.methods.comapoi.agents import AdapterAgents
    from poi_dagster.methods.comapoi.pipeline import Comapoi
    from poi_dagster.methods.comapoi.profiler import Profiler

NOTE_ASSETS: dict[Horizon, str] = {"long_term": "user_profiles", "short_term": "mobility_patterns"}
ComapoiSettings = Annotated[comapoi_settings.Comapoi, Setting("comapoi")]
ComapoiSampling = Annotated[Sampling, sampling_for("comapoi")]
Backbone = Annotated[Artifact, backbone_for("comapoi")]


def _teaching(settings: Settings) -> comapoi_settings.Comapoi:
    """Only these settings change a lesson, so a change to another asks no chat model again."""
    return comapoi_settings.Comapoi(**settings.comapoi.model_dump(include={"set_size", "teacher_offers"}))


@asset(
    "comapoi",
    "pandas",
    "openai",
    code_version=3,
    columns={"query_id": "integer", "horizon": "text", "text": "text", "writer": "text", "places": "list"},
)
def rrf_samples(
    data: Data,
    retriever: Retrieval,
    settings: Annotated[comapoi_settings.Comapoi, Setting(_teaching)],
    sampling: ComapoiSampling,
    chat: Annotated[OpenChat, chat_if(lambda settings: settings.comapoi.teacher)],
) -> AssetOutput:
    """One row per train query and horizon: the note and the set that a teacher who knows the answer wrote."""
    from poi_dagster.methods.comapoi.teacher import teach

    table = teach(data.train_examples(sampling), retriever, settings, chat() if chat else None)
    facts = {
        "writers": table["writer"].value_counts().to_dict(),
        "alignment": float(table["alignment"].mean()),
    }
    return AssetOutput(table, facts, {"sample_texts": sample_texts(table)})


def agents_on(
    adapter_of: Callable[[str], Path | None],
    trained_without_time: bool,
    version: str,
    backbone: Backbone,
    decoders: Decoders,
    settings: ComapoiSettings,
    answers: Annotated[DiskCache, Cache("llm")],
) -> "AdapterAgents":
    """A model is loaded when its agent is first asked, and once for agents that share it.

    `version` tells one set of adapters from another.
    """
    from poi_dagster.generative.models import vocabulary_of
    from poi_dagster.methods.comapoi.agents import AdapterAgents
    from poi_dagster.methods.comapoi.prompts import AgentPrompts
    from poi_dagster.methods.comapoi.remembering import RememberingAgents

    prompts = as_trained(AgentPrompts, backbone.folder)(
        settings, vocabulary_of(backbone.folder), decoders.ids
    )
    agents = AdapterAgents(
        prompts, lambda agent: decoders.decoder(backbone, adapter_of(agent)), trained_without_time
    )
    # A compact prompt is answered sooner than its answer could be stored.
    is_slow = settings.prompt != "compact" or settings.profiler == "adapter"
    return RememberingAgents(agents, answers, version) if is_slow else agents


MakeAgents = Annotated[Callable[..., "AdapterAgents"], Uses(agents_on, lazy=True)]


def profiler_with(
    adapters: "Callable[[], AdapterAgents] | None",
    version: str,
    writer: Annotated[str, Setting(lambda settings: settings.writer(settings.comapoi.profiler))],
    chat: Annotated[OpenChat, chat_if(lambda settings: settings.comapoi.profiler)],
    is_short: Annotated[bool, Setting("comapoi.has_short_notes")],
    counts: Counts,
) -> "Profiler":
    """`version` tells one adapter from another, so that only its own stored notes are reused."""
    from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
    from poi_dagster.methods.comapoi.wording import note_facts, short_note

    by_rules = short_note if is_short else note_facts
    if writer == "adapter" and adapters:
        return Profiler(writer, adapters().write, counts, version, by_rules)
    if chat:
        return Profiler(writer, chat_writer(chat()), counts, chat().settings.identity, by_rules)
    return Profiler("rules", None, counts, by_rules=by_rules)


MakeProfiler = Annotated[Callable[..., "Profiler"], Uses(profiler_with, lazy=True)]


@asset("comapoi", "pytorch", "huggingface", code_version=5)
def comapoi_loras(
    data: Data,
    rrf_samples: pd.DataFrame,
    backbone: Backbone,
    retriever: Retrieval,
    make_agents: MakeAgents,
    make_profiler: MakeProfiler,
    settings: ComapoiSettings,
    sampling: ComapoiSampling,
    decoders: Decoders,
    tuner: Tuning,
    work: Work,
    out: Out,
) -> AssetOutput:
    """A PEFT adapter for each agent, or one for all, in a folder each."""
    from poi_dagster.methods.comapoi.pipeline import Comapoi
    from poi_dagster.methods.comapoi.rrf import AgentSamples, tune_agents

    training, previews, roles = settings.training, dict[str, str](), dict[str, str]()

    def tune(name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        samples = stored_samples(work / name, train, validation)
        # Earlier agents were loaded to write these samples, and would take the room that training needs.
        decoders.unload()
        tuned = tuner.tune(
            name, base=backbone.folder, samples=samples, training=training, work=work / name, out=out / name
        )
        previews.update({f"{name}_{title}": text for title, text in tuned.previews.items()})
        return float(tuned.facts["validation_loss"])

    # With one adapter for all, the agents of this stage are not the ones that are stored.
    version = f"{work.name} in training"
    agents = make_agents(adapter_of=lambda agent: out / roles[agent], version=version, **tuner.facts)
    profiler = make_profiler(adapters=lambda: agents, version=version)
    method = Comapoi(settings, retriever, profiler, agents)
    splits = data.train_examples(sampling), data.validation_examples(training.validation_samples)
    losses = tune_agents(AgentSamples(method, agents.prompts, rrf_samples), *splits, tune, roles)
    for unused in set(losses) - set(roles.values()):
        shutil.rmtree(out / unused)
    return AssetOutput(None, {"roles": roles, "validation_losses": losses, **tuner.facts}, previews)


def _loras_if(wanted: Callable[[comapoi_settings.Comapoi], bool]) -> Input:
    return Input(
        "comapoi_loras", choose=lambda settings: "comapoi_loras" if wanted(settings.comapoi) else None
    )


def stored_agents(
    loras: Annotated[Artifact | None, _loras_if(lambda own: own.agents == "adapters")],
    backbone: Backbone,
    make_agents: MakeAgents,
) -> "AdapterAgents":
    return make_agents(
        adapter_of=lambda agent: loras.folder / loras.facts["roles"][agent] if loras else None,
        trained_without_time=(loras or backbone).facts["trained_without_time"],
        version=(loras or backbone).ref.fingerprint,
    )


def stored_profiler(
    loras: Annotated[Artifact | None, _loras_if(lambda own: own.profiler == "adapter")],
    agents: Annotated[Any, Uses(stored_agents, when=lambda s: s.comapoi.profiler == "adapter", lazy=True)],
    make_profiler: MakeProfiler,
) -> "Profiler":
    return make_profiler(adapters=agents, version=loras.ref.fingerprint if loras else "")


StoredProfiler = Annotated["Profiler", Uses(stored_profiler)]


def _notes(horizon: Horizon, subject: str) -> Asset:
    key, description = (
        NOTE_ASSETS[horizon],
        f"One row per held-out query: the Profiler's account of {subject}.",
    )

    @asset(
        "comapoi", "pandas", "openai", code_version=4, key=key, description=description, columns=QUERY | TEXT
    )
    def notes(
        data: Data, profiler: StoredProfiler, earlier: Annotated[Artifact | None, LastStored(key)]
    ) -> AssetOutput:
        from poi_dagster.methods.comapoi.analysis import profile_quality

        profiler.remember(earlier.table() if earlier else None, retry=True)
        table = pd.concat(
            profiler.table(list(examples), horizon).assign(split=split, query_id=examples.ids)
            for split, examples in data.held_out.items()
        )
        facts: dict[str, Any] = {"writers": table["writer"].value_counts().to_dict()}
        if horizon == "long_term":
            facts |= profile_quality(list(chain(*data.held_out.values())), table["text"].tolist())
        return AssetOutput(table, facts, {"sample_texts": sample_texts(table)})

    return notes


def pipeline(
    user_profiles: pd.DataFrame,
    mobility_patterns: pd.DataFrame,
    latest: LatestTexts,
    retriever: Retrieval,
    profiler: StoredProfiler,
    adapters: Annotated[Any, Uses(stored_agents, when=lambda settings: settings.comapoi.agents != "chat")],
    chat: Annotated[Any, Uses(open_chat, when=lambda settings: settings.comapoi.agents == "chat")],
    settings: ComapoiSettings,
) -> "Comapoi":
    from poi_dagster.methods.comapoi.agents import ChatAgents
    from poi_dagster.methods.comapoi.pipeline import Comapoi

    for key, notes in zip(NOTE_ASSETS.values(), (user_profiles, mobility_patterns), strict=True):
        profiler.remember(notes)
        profiler.remember(latest.optional_table(f"{key}.parquet") if latest else None)
    return Comapoi(settings, retriever, profiler, adapters or ChatAgents(settings, chat))


Pipeline = Annotated["Comapoi", Uses(pipeline)]


@asset("comapoi", "pandas", "parquet", code_version=4, columns=CANDIDATES)
def candidate_sets(
    data: Data,
    initial_candidates: pd.DataFrame,
    method: Pipeline,
    chat: Annotated[Any, Uses(open_chat, when=lambda settings: settings.comapoi.agents == "chat")],
) -> AssetOutput:
    """One row per held-out query, stage and candidate. Its facts are the paper's Table 3 for this run."""
    from poi_dagster.methods.comapoi.analysis import candidate_analysis

    tables, analysis, size = [initial_candidates], {}, method.batch_size
    for split, examples in data.held_out.items():
        if chat:
            chat.announce(f"CoMaPOI on {split}", 4 * len(examples), 8 * len(examples))
        batches = (method.briefs(examples[start : start + size]) for start in range(0, len(examples), size))
        briefs = list(
            tracked((brief for batch in batches for brief in batch), len(examples), "candidate sets")
        )
        tables += [
            candidate_rows(data, split, h, [brief.sets[h] for brief in briefs])
            for h in HORIZONS
            if briefs[0].sets
        ]
        analysis[split] = candidate_analysis(method.agents, briefs, examples.targets)
    return AssetOutput(pd.concat(tables), {"analysis": analysis})


def about(
    user_profiles: Artifact,
    mobility_patterns: Artifact,
    settings: ComapoiSettings,
    chat_model: Annotated[str | None, Setting(lambda s: s.llm.model if s.comapoi.agents == "chat" else None)],
) -> dict[str, str]:
    writers = "+".join(sorted({*user_profiles.facts["writers"], *mobility_patterns.facts["writers"]}))
    return {
        "backbone": chat_model or settings.backbone_name,
        "prompt": "chat" if chat_model else settings.prompt,
        "writer": writers,
    }


def details(candidate_sets: Artifact) -> dict[str, Any]:
    return {"candidates": candidate_sets.facts["analysis"]}


def explain(recommender: "Comapoi", query: Query, first: str) -> dict[str, Any]:
    return recommender.context(query, int(query.catalog.places_of([first])[0]))


def parts(
    load: Annotated[Callable[[], "Comapoi"], Uses(pipeline, lazy=True)],
) -> dict[str, Callable[[], Part]]:
    @cache
    def both() -> tuple[Part, Part]:
        from poi_dagster.methods.comapoi.fusion_parts import comapoi_parts

        return comapoi_parts(load())

    return {"comapoi": lambda: both()[0], "candidate_sets": lambda: both()[1]}


def refresh(queries: Sequence[Query], folder: Path, method: Pipeline, latest: LatestTexts) -> dict[str, int]:
    written = {}
    for horizon, key in NOTE_ASSETS.items():
        table = method.profiler.table(queries, horizon)
        table.to_parquet(folder / f"{key}.parquet", index=False)
        before = latest.optional_table(f"{key}.parquet") if latest else None
        written[key] = len(table) if before is None else int((~table["inputs"].isin(before["inputs"])).sum())
    return written


METHOD = Method(
    "comapoi",
    pipeline,
    assets=(
        *(poi_index, initial_candidates, rrf_samples, comapoi_loras),
        *(_notes("long_term", "the user's long history"), _notes("short_term", "the current trajectory")),
        candidate_sets,
    ),
    code_version=2,
    can_transfer=False,
    settings=comapoi_settings.Comapoi(),
    about=about,
    details=details,
    explain=explain,
    parts=parts,
    refresh=refresh,
    variants=comapoi_variants,
)
