"""The teacher's samples, and the adapters that are tuned on them."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.lm.prompts import as_trained
from poi_dagster.lm.samples import Sample
from poi_dagster.lm.sampling import sampling_of
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.backbones import Decoders
from poi_dagster.methods.chatting import chat_if
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.pipeline import Comapoi
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.rrf import AgentSamples, tune_agents
from poi_dagster.methods.comapoi.teacher import teach
from poi_dagster.methods.comapoi.wording import note_facts, short_note
from poi_dagster.methods.tuning import Tuner, stored_samples
from poi_dagster.services.chat.model import Chat
from poi_dagster.settings.schema import Settings
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View


def teacher_samples(data: Splits, retriever: Retriever, settings: Settings, chat: Chat | None) -> AssetOutput:
    table = teach(data.train_examples(sampling_of(settings, "comapoi")), retriever, settings.comapoi, chat)
    facts = {
        "writers": table["writer"].value_counts().to_dict(),
        "alignment": float(table["alignment"].mean()),
    }
    return AssetOutput(table, facts, {"sample_texts": sample_texts(table)})


def agents_on(
    view: View,
    backbone: Path,
    adapter_of: Callable[[str], Path | None],
    trained_without_time: bool,
    version: str,
) -> AdapterAgents:
    """A model is loaded when its agent is first asked, and once for agents that share it.

    `version` tells one set of adapters from another.
    """
    settings, decoders = view.settings.comapoi, view.once(Decoders)
    prompts = as_trained(AgentPrompts, backbone)(settings, Vocabulary(backbone), decoders.ids)
    # A compact prompt is answered sooner than its answer could be stored.
    answers = view.cache("llm") if settings.prompt != "compact" or settings.profiler == "adapter" else None
    return AdapterAgents(
        prompts,
        lambda agent: decoders.decoder(backbone, adapter_of(agent)),
        trained_without_time,
        answers,
        version,
        decoders.hardware.processes,
    )


def profiler_with(view: View, adapters: Callable[[], AdapterAgents]) -> Profiler:
    settings = view.settings.comapoi
    by_rules = short_note if settings.has_short_notes else note_facts
    if settings.profiler == "adapter":
        return Profiler("adapter", (agents := adapters()).write, view.tally, agents.version, by_rules)
    if chat := chat_if(view, settings.profiler):
        return Profiler("llm", chat_writer(chat), view.tally, chat.settings.identity, by_rules)
    return Profiler("rules", None, view.tally, by_rules=by_rules)


def train_adapters(
    build: Build, data: Splits, rrf_samples: pd.DataFrame, backbone: Path, retriever: Retriever, tuner: Tuner
) -> AssetOutput:
    settings, work, out = build.settings.comapoi, build.work, build.out
    training, previews, roles = settings.training, dict[str, str](), dict[str, str]()

    def tune(name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        samples = stored_samples(work / name, train, validation)
        # Earlier agents were loaded to write these samples, and would take the room that training needs.
        build.once(Decoders).unload()
        tuned = tuner.tune(
            name, base=backbone, samples=samples, training=training, work=work / name, out=out / name
        )
        previews.update({f"{name}_{title}": text for title, text in tuned.previews.items()})
        return float(tuned.facts["validation_loss"])

    # With one adapter for all, the agents of this stage are not the ones that are stored.
    version = f"{work.name} in training"
    agents = agents_on(build, backbone, lambda agent: out / roles[agent], version=version, **tuner.facts)
    method = Comapoi(settings, retriever, profiler_with(build, lambda: agents), agents)
    train = data.train_examples(sampling_of(build.settings, "comapoi"))
    validation = data.validation_examples(training.validation_samples)
    losses = tune_agents(AgentSamples(method, agents.prompts, rrf_samples), train, validation, tune, roles)
    for unused in set(losses) - set(roles.values()):
        shutil.rmtree(out / unused)
    return AssetOutput(None, {"roles": roles, "validation_losses": losses, **tuner.facts}, previews)
