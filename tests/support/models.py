"""A tiny untrained model, and samples that it can learn."""

from types import SimpleNamespace

import numpy as np
from torch.fx.experimental.proxy_tensor import make_fx

from poi_dagster.lm import sid
from poi_dagster.lm.models import create_base
from poi_dagster.lm.samples import write_samples
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.training.job import Job
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator, Hardware, SmallModel, Training
from tests.support.cities import examples_of


def by_letters(texts):
    """Stands in for an embedder where the meaning of a cluster does not matter."""
    return np.array([np.bincount([ord(c) % 16 for c in text], minlength=16) for text in texts], np.float32)


def recorded_on_a_cpu(step):
    """Like a CUDA graph, a replay runs the same operations on the same tensors, and none of the step's Python."""
    return SimpleNamespace(replay=make_fx(lambda: step())())


def untrained(folder, model="small", layers=None, catalog=None, rewire=False):
    """Writes `base` and `ids` into the folder, and returns a maker of prompters."""
    catalog = catalog or examples_of()["train"].timeline.catalog
    ids = SemanticIds.build(catalog.table, by_letters, seed=0)
    (folder / "ids").mkdir()
    ids.save(folder / "ids")
    create_base(
        Generator(model=model, layers=layers, rewire=rewire),
        SmallModel(width=32),
        sid.tokenizer_texts(catalog),
        0,
        folder / "base",
    )
    vocabulary = Vocabulary(folder / "base")
    return lambda prompt: sid.HistoryPrompter(Generator(prompt=prompt, history=6), vocabulary, ids)


def job_in(folder, prompter, **training):
    examples = examples_of()
    for split, count in (("train", 400), ("validation", 30)):
        timed = examples[split].sample(count, 0).asking("at-time")
        write_samples(sid.next_place_samples(timed, prompter), folder / split)
    return Job(
        base=folder / "base",
        semantic_ids=folder / "ids",
        train=folder / "train",
        validation=folder / "validation",
        work=folder / "work",
        tune="lora",
        training=Training(**{"batch_size": 16, "max_steps": 24, "checkpoints": 4} | training),
        hardware=Hardware(device="cpu"),
        seed=0,
    )
