"""The `paper` preset's two models with random weights, and random prompts for them. Nothing is downloaded."""

import shutil
import string
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from poi_dagster.lm.devices import device_for, device_held
from poi_dagster.lm.models import create_base
from poi_dagster.lm.packing import Packer
from poi_dagster.lm.samples import Prompt, Sample, write_samples
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.training.job import Job
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator, Hardware, SmallModel, Training

PLACES, CATEGORIES, ANSWERS, TEXT_TOKENS = 1000, 20, 10, 24


@dataclass(frozen=True)
class Shape:
    name: str
    family: str
    tied: bool
    words: int
    layers: int
    width: int
    inner_width: int
    heads: int = 32
    key_heads: int = 8
    head_width: int = 128

    def small(self) -> "Shape":
        """The heads keep their width, so that a GPU picks the same attention kernels."""
        sizes = {"words": 2048, "layers": 2, "width": 64, "inner_width": 128, "heads": 2, "key_heads": 1}
        return replace(self, name=f"small {self.family}", **sizes)

    def empty_model(self) -> Any:
        config = transformers.AutoConfig.for_model(
            self.family,
            tie_word_embeddings=self.tied,
            vocab_size=self.words,
            num_hidden_layers=self.layers,
            hidden_size=self.width,
            intermediate_size=self.inner_width,
            num_attention_heads=self.heads,
            num_key_value_heads=self.key_heads,
            head_dim=self.head_width,
            max_position_embeddings=32_768,
        )
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

    def operations(self, length: int) -> tuple[int, int]:
        """For one token of a forward pass over `length`: those with the weights, and those of causal attention."""
        attended = self.heads * self.head_width
        weights = self.width * (2 * attended + 2 * self.key_heads * self.head_width + 3 * self.inner_width)
        return 2 * weights * self.layers, 2 * attended * length * self.layers


SHAPES = {
    "aware": Shape("Qwen3-4B", "qwen3", True, words=151_936, layers=36, width=2560, inner_width=9728),
    "comapoi": Shape(
        "Llama-3.1-8B", "llama", False, words=128_256, layers=32, width=4096, inner_width=14_336
    ),
}


@dataclass(frozen=True)
class Workload:
    job: Job
    ids: SemanticIds
    prompts: list[Prompt]
    samples: list[Sample]

    def other_prompts(self, count: int, length: int) -> list[Prompt]:
        """Of the same words. They share no start."""
        words = np.random.default_rng(1).choice(self.prompts[0].tokens, (count, length))
        return list(map(Prompt, words))


def random_workload(
    shape: Shape, length: int, training: Training, hardware: Hardware, folder: Path, texts: int = 0
) -> Workload:
    """One step's samples, each a pack with a prompt of `length` tokens, and `texts` more that teach writing."""
    _save_random_model(shape, hardware, folder / "model")
    create_base(Generator(model=str(folder / "model")), SmallModel(), [], 0, folder / "base")
    shutil.rmtree(folder / "model")
    random, vocabulary = np.random.default_rng(0), Vocabulary(folder / "base")
    ids = _random_ids(random)
    ids.save(folder)
    words = random.integers(1, shape.words, (training.batch_size, length, 1), np.int32)
    prompts = list(map(Prompt, words))
    # Several answers make a pack branch, so that it is read under a mask, as a real one is.
    asked = [Sample(prompt, random.choice(PLACES, ANSWERS, replace=False)) for prompt in prompts]
    samples = list(Packer(vocabulary, ids, Generator()).singly(asked, teach_history=False))
    samples += [Sample(prompt, text=prompt.tokens[:TEXT_TOKENS, 0]) for prompt in prompts[:texts]]
    write_samples(samples, folder / "samples")
    job = Job(
        base=folder / "base",
        semantic_ids=folder,
        train=folder / "samples",
        validation=folder / "samples",
        work=folder / "work",
        tune="lora",
        training=training,
        hardware=hardware,
        seed=0,
    )
    return Workload(job, ids, prompts, samples)


@torch.no_grad()
def _save_random_model(shape: Shape, hardware: Hardware, folder: Path) -> None:
    """The numbers are drawn on the device, a matrix at a time: a CPU would need minutes."""
    torch.manual_seed(0)
    model, device = shape.empty_model().to_empty(device="cpu"), device_for(hardware)
    model.tie_weights()
    with device_held(hardware):
        for weight in model.parameters():
            if weight.ndim == 1:
                weight.fill_(1)
            else:
                weight.copy_(torch.empty_like(weight, device=device).normal_(std=0.02))
    model.save_pretrained(folder)
    _tokenizer(shape.words).save_pretrained(folder)


def _tokenizer(size: int) -> Any:
    """It reads text byte by byte. Made-up words fill the rest of the vocabulary."""
    made_up = ("Ġ" + "".join(letters) for letters in product(string.ascii_lowercase, repeat=4))
    names = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    names += islice(made_up, size - len(names))
    pieces = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, merges=[]))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=names[0])


def _random_ids(random: np.random.Generator) -> SemanticIds:
    catalog = pd.DataFrame(
        {
            "poi_id": np.arange(PLACES).astype(str),
            "category": random.integers(CATEGORIES, size=PLACES).astype(str),
            "name": "",
            "latitude": random.uniform(0, 0.2, PLACES),
            "longitude": random.uniform(0, 0.2, PLACES),
            "fitted": True,
        }
    )
    return SemanticIds.build(catalog, lambda texts: np.eye(len(texts), dtype=np.float32), seed=0)
