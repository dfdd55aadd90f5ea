"""CoMaPOI: retrieval, the teacher's lessons, the adapters, and each agent's output."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from poi_dagster.assets.building import Made, work_folder
from poi_dagster.assets.tuning import stored_samples, tuned
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import HELD_OUT, BuiltCity
from poi_dagster.comapoi.brief import HORIZONS, Horizon
from poi_dagster.generative.samples import Sample
from poi_dagster.progress import tracked

VECTORS_FILE = "vectors.safetensors"


@city_asset("comapoi", "chroma", "huggingface")
def poi_index(city: BuiltCity, out: Path) -> Made:
    """One vector per fitted place, in Chroma. A copy stays here, so a lost collection is restored."""
    from poi_dagster.comapoi.retrieval import index_texts

    texts, store = index_texts(city.catalog), city.services.vectors
    vectors = store.embed(city.settings.comapoi.embedder, texts)
    save_file({"vectors": vectors}, out / VECTORS_FILE)
    store.index(city.plan.home, city.plan.city, city.plan.fingerprint("poi_index"), vectors)
    return Made(facts={"rows": len(vectors), "dimensions": vectors.shape[1], "sample_text": texts[0]})


@city_asset("comapoi", "chroma", "parquet")
def initial_candidates(city: BuiltCity, out: Path) -> Made:
    """One row per held-out query and candidate: the nearest neighbours of the current trajectory's places."""
    from poi_dagster.comapoi.retrieval import NEIGHBOURS, NEIGHBOURS_FILE, Retriever

    plan, vectors = city.plan, load_file(city.folder("poi_index") / VECTORS_FILE)["vectors"]
    neighbours = city.services.vectors.neighbours(
        plan.home, plan.city, plan.fingerprint("poi_index"), vectors, NEIGHBOURS
    )
    save_file({"neighbours": neighbours}, out / NEIGHBOURS_FILE)
    retrieve = Retriever(neighbours, city.settings.comapoi.initial_candidates)
    lists = {split: [retrieve(query).initial for query in city.examples(split)] for split in HELD_OUT}
    return Made(pd.concat(_candidate_rows(city, split, "initial", places) for split, places in lists.items()))


@city_asset("comapoi", "pandas", "openai")
def rrf_samples(city: BuiltCity, out: Path) -> Made:
    """One row per train query and horizon: the note and the set that a teacher who knows the answer wrote."""
    from poi_dagster.built.generators import retriever
    from poi_dagster.comapoi.teacher import teach

    settings = city.settings.comapoi
    chat = city.chat() if city.settings.writer(settings.teacher) == "llm" else None
    table = teach(city.train_examples(settings.training, "comapoi"), retriever(city), settings, chat)
    return Made(
        table,
        {"writers": table["writer"].value_counts().to_dict(), "alignment": float(table["alignment"].mean())},
    )


@city_asset("comapoi", "pytorch", "huggingface")
def comapoi_loras(city: BuiltCity, out: Path) -> Made:
    """A PEFT adapter for each agent, or one for all, in a folder each."""
    from poi_dagster.built import generators
    from poi_dagster.comapoi.pipeline import Comapoi
    from poi_dagster.comapoi.rrf import Curriculum, tune_agents

    settings, work, previews = city.settings.comapoi, work_folder(city, "comapoi_loras"), {}
    base, training = generators.backbone_folder(city, "comapoi"), settings.training

    def tune(name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        samples = stored_samples(work / name, train, validation)
        made = tuned(
            city, name, base=base, samples=samples, training=training, work=work / name, out=out / name
        )
        previews.update({f"{name}_{title}": text for title, text in made.previews.items()})
        return float(made.facts["validation_loss"])

    roles: dict[str, str] = {}
    agents = generators.adapter_agents(city, lambda agent: out / roles[agent])
    method = Comapoi(settings, generators.retriever(city), generators.profiler(city, lambda: agents), agents)
    splits = city.train_examples(training, "comapoi"), city.validation_examples(training)
    losses = tune_agents(Curriculum(method, agents.prompts, city.table("rrf_samples")), *splits, tune, roles)
    for unused in set(losses) - set(roles.values()):
        shutil.rmtree(out / unused)
    return Made(None, {"roles": roles, "validation_losses": losses}, previews)


@city_asset("comapoi", "pandas", "openai")
def user_profiles(city: BuiltCity, out: Path) -> Made:
    """One row per held-out query: the Profiler's account of the user's long history."""
    return _notes(city, "user_profiles", "long_term")


@city_asset("comapoi", "pandas", "openai")
def mobility_patterns(city: BuiltCity, out: Path) -> Made:
    """One row per held-out query: the Profiler's account of the current trajectory."""
    return _notes(city, "mobility_patterns", "short_term")


@city_asset("comapoi", "pandas", "parquet")
def candidate_sets(city: BuiltCity, out: Path) -> Made:
    """One row per held-out query, stage and candidate. Its facts are the paper's Table 3 for this run."""
    from poi_dagster.built.generators import load_comapoi
    from poi_dagster.comapoi.analysis import candidate_analysis

    method, parts, analysis = load_comapoi(city), [city.table("initial_candidates")], {}
    for split in HELD_OUT:
        examples, size = city.examples(split), method.batch_size
        if method.settings.agents == "chat":
            city.chat().announce(f"CoMaPOI on {split}", 4 * len(examples), 8 * len(examples))
        batches = (method.briefs(examples[start : start + size]) for start in range(0, len(examples), size))
        briefs = list(
            tracked((brief for batch in batches for brief in batch), len(examples), "candidate sets")
        )
        parts += [
            _candidate_rows(city, split, h, [brief.sets[h] for brief in briefs])
            for h in HORIZONS
            if briefs[0].sets
        ]
        analysis[split] = candidate_analysis(method.agents, briefs, examples.targets)
    return Made(pd.concat(parts), {"analysis": analysis})


def _notes(city: BuiltCity, key: str, horizon: Horizon) -> Made:
    from poi_dagster.built.generators import profiler, stored_agents

    writer, parts = profiler(city, lambda: stored_agents(city)), []
    writer.remember(city.earlier(key), retry=True)
    for split in HELD_OUT:
        examples = city.examples(split)
        parts.append(writer.table(list(examples), horizon).assign(split=split, query_id=examples.ids))
    table = pd.concat(parts)
    return Made(table, {"writers": table["writer"].value_counts().to_dict()})


def _candidate_rows(city: BuiltCity, split: str, stage: str, lists: Sequence[np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "split": split,
            "query_id": np.repeat(city.examples(split).ids, [len(places) for places in lists]),
            "stage": stage,
            "rank": np.concatenate([np.arange(1, len(places) + 1) for places in lists]),
            "poi_id": city.catalog.poi_ids[np.concatenate(lists)],
        }
    )
