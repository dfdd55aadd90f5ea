"""The teacher's samples, and the adapters that are tuned on them."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from poi_dagster.assets.generative import Decoders, backbone_for
from poi_dagster.assets.inputs import Data, OpenChat, chat_if, sampling_for
from poi_dagster.assets.tuning import Tuning, stored_samples
from poi_dagster.common.cache import DiskCache
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.lm.prompts import as_trained
from poi_dagster.lm.samples import Sample
from poi_dagster.lm.sampling import Sampling
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.comapoi import settings as comapoi_settings
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.pipeline import Comapoi
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import (
    Retrieval,
)
from poi_dagster.methods.comapoi.rrf import AgentSamples, tune_agents
from poi_dagster.methods.comapoi.teacher import teach
from poi_dagster.methods.comapoi.wording import note_facts, short_note
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Cache, Counts, Out, Setting, Uses, Work

ComapoiSettings = Annotated[comapoi_settings.Comapoi, Setting("comapoi")]
ComapoiSampling = Annotated[Sampling, sampling_for("comapoi")]
Backbone = Annotated[Artifact, backbone_for("comapoi")]


def _teaching(settings: Settings) -> comapoi_settings.Comapoi:
    """Only these settings change a sample, so a change to another asks no chat model again."""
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
) -> AdapterAgents:
    """A model is loaded when its agent is first asked, and once for agents that share it.

    `version` tells one set of adapters from another.
    """

    def decoder_of(agent: str) -> Any:
        return decoders.decoder(backbone, adapter_of(agent))

    prompts = as_trained(AgentPrompts, backbone.folder)(settings, Vocabulary(backbone.folder), decoders.ids)
    # A compact prompt is answered sooner than its answer could be stored.
    is_slow = settings.prompt != "compact" or settings.profiler == "adapter"
    return AdapterAgents(prompts, decoder_of, trained_without_time, answers if is_slow else None, version)


MakeAgents = Annotated[Callable[..., AdapterAgents], Uses(agents_on, lazy=True)]


def profiler_with(
    adapters: Callable[[], AdapterAgents] | None,
    version: str,
    writer: Annotated[str, Setting(lambda settings: settings.writer(settings.comapoi.profiler))],
    chat: Annotated[OpenChat, chat_if(lambda settings: settings.comapoi.profiler)],
    is_short: Annotated[bool, Setting("comapoi.has_short_notes")],
    counts: Counts,
) -> Profiler:
    """`version` tells one adapter from another, so that only its own stored notes are reused."""
    by_rules = short_note if is_short else note_facts
    if writer == "adapter" and adapters:
        return Profiler(writer, adapters().write, counts, version, by_rules)
    if chat:
        return Profiler(writer, chat_writer(chat()), counts, chat().settings.identity, by_rules)
    return Profiler("rules", None, counts, by_rules=by_rules)


MakeProfiler = Annotated[Callable[..., Profiler], Uses(profiler_with, lazy=True)]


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
