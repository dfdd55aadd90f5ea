"""The three generative methods, from their artifacts."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from safetensors.numpy import load_file

from poi_dagster.aware.prompt import AwarePrompter
from poi_dagster.built.city import BuiltCity
from poi_dagster.built.texts import hotspot_shelf
from poi_dagster.comapoi.agents import AdapterAgents, Agents, ChatAgents
from poi_dagster.comapoi.brief import Horizon
from poi_dagster.comapoi.pipeline import Comapoi
from poi_dagster.comapoi.profiler import Profiler, chat_writer
from poi_dagster.comapoi.prompts import AgentPrompts
from poi_dagster.comapoi.retrieval import NEIGHBOURS_FILE, Retriever
from poi_dagster.generative.decoding import Decoder
from poi_dagster.generative.models import vocabulary_of
from poi_dagster.generative.recommender import GenerativeRecommender
from poi_dagster.generative.sid import HistoryPrompter
from poi_dagster.planning.graph import backbone_key

NOTE_ASSETS: dict[Horizon, str] = {"long_term": "user_profiles", "short_term": "mobility_patterns"}


def backbone_folder(city: BuiltCity, method: str) -> Path:
    return city.trainer_city.folder(backbone_key(city.trainer_city.settings, method))


def decoder(city: BuiltCity, method: str, adapter: Path | None) -> Decoder:
    return Decoder.load(backbone_folder(city, method), adapter, city.ids, city.settings.hardware)


def sid_prompter(city: BuiltCity, backbone: Path) -> HistoryPrompter:
    return HistoryPrompter(city.trainer_city.settings.sid, vocabulary_of(backbone), city.ids)


def load_sid(city: BuiltCity) -> GenerativeRecommender:
    prompter = sid_prompter(city, backbone_folder(city, "sid"))
    return GenerativeRecommender(
        decoder(city, "sid", city.trainer_city.folder("sid_lora")), prompter, _untimed(city)
    )


def aware_prompter(city: BuiltCity, serving: bool = False) -> AwarePrompter:
    vocabulary = vocabulary_of(backbone_folder(city, "aware"))
    return AwarePrompter(city.trainer_city.settings.aware, vocabulary, city.ids, hotspot_shelf(city, serving))


def load_aware(city: BuiltCity, serving: bool) -> GenerativeRecommender:
    prompter = aware_prompter(city, serving)
    return GenerativeRecommender(
        decoder(city, "aware", city.trainer_city.folder("aware_lora")), prompter, _untimed(city)
    )


def retriever(city: BuiltCity) -> Retriever:
    neighbours = load_file(city.folder("initial_candidates") / NEIGHBOURS_FILE)["neighbours"]
    return Retriever(neighbours, city.settings.comapoi.initial_candidates)


def adapter_agents(city: BuiltCity, adapter_of: Callable[[str], Path | None]) -> AdapterAgents:
    """A model is loaded when its agent is first asked, and once for agents that share it."""
    loaded = cache(lambda adapter: decoder(city, "comapoi", adapter))
    prompts = AgentPrompts(city.settings.comapoi, vocabulary_of(backbone_folder(city, "comapoi")), city.ids)
    return AdapterAgents(prompts, lambda agent: loaded(adapter_of(agent)), _untimed(city))


def stored_agents(city: BuiltCity) -> AdapterAgents:
    if city.settings.comapoi.agents == "untuned":
        return adapter_agents(city, lambda agent: None)
    folder, roles = city.folder("comapoi_loras"), city.facts("comapoi_loras")["roles"]
    return adapter_agents(city, lambda agent: folder / roles[agent])


def profiler(city: BuiltCity, agents: Callable[[], AdapterAgents]) -> Profiler:
    writer = city.settings.writer(city.settings.comapoi.profiler)
    if writer == "adapter":
        return Profiler(writer, agents().write, city.tally, city.plan.fingerprint("comapoi_loras"))
    if writer == "llm":
        return Profiler(writer, chat_writer(city.chat()), city.tally, city.plan.steps["user_profiles"].uses)
    return Profiler("rules", None, city.tally)


def load_comapoi(city: BuiltCity) -> Comapoi:
    settings, adapters = city.settings.comapoi, cache(lambda: stored_agents(city))
    agents: Agents = ChatAgents(settings, city.chat()) if settings.agents == "chat" else adapters()
    writer = profiler(city, adapters)
    for key in NOTE_ASSETS.values():
        writer.remember(city.table(key))
        writer.remember(city.refreshed("latest_texts", f"{key}.parquet"))
    return Comapoi(settings, retriever(city), writer, agents)


def _untimed(city: BuiltCity) -> bool:
    return city.trainer_city.settings.protocol != "llm4poi"
