"""Creating, adapting, saving and loading models. Every folder is plain Transformers or plain PEFT."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners import lora
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer
from torch.nn import functional

from poi_dagster.common.files import write_json
from poi_dagster.errors import PoiError
from poi_dagster.lm.evidence import FOR_NEW_MODELS
from poi_dagster.lm.network import Network
from poi_dagster.lm.prompts import WORDING, WORDING_FILE
from poi_dagster.lm.readiness import NO_HUB_KERNELS, loading
from poi_dagster.lm.rewiring import rewire
from poi_dagster.lm.tokens import ID_FAMILIES, SCALES, SCALES_FILE, TOKENS, first_of
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import SMALL, Generator, SmallModel, Training

POINTER_FILE = "pointer.safetensors"
ADAPTER = "adapter"
"""A backbone's own LoRA is kept in this folder, unmerged: added to bf16 weights, most of it would round away."""
NARROW = 128
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def create_base(model: Generator, small: SmallModel, texts: Iterable[str], seed: int, folder: Path) -> None:
    """Writes the model with our tokens added and untrained. `texts` train the small model's tokenizer."""
    torch.manual_seed(seed)
    name = model.model
    lm, tokenizer = _small_model(small, texts) if name == SMALL else pretrained(name)
    if model.layers:
        keep_first_layers(lm, model.layers)
    offset = len(tokenizer)
    added = tokenizer.add_tokens(TOKENS, special_tokens=True)
    if not added == len(TOKENS) == len(tokenizer) - offset:
        raise PoiError(
            f"The model '{name}' already has some of our tokens; name the model that it was made from."
        )
    lm.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    words = [] if name == SMALL else _ordinary_words(tokenizer, offset)
    with torch.no_grad():
        for layer in (lm.get_input_embeddings(), lm.get_output_embeddings()):
            old = layer.weight[:offset].float()
            layer.weight[offset:] = old.mean(0) + old.std(0) * _new_embeddings(old.shape[1])
            layer.weight[offset : offset + len(words)] = old[words]
    if model.rewire:
        rewire(lm.float(), slice(offset, offset + sum(ID_FAMILIES.values())))
    network = Network(lm)
    network.pointer.survey(lm.get_input_embeddings().weight[:offset])
    save_network(network, folder)
    tokenizer.save_pretrained(folder)
    write_json(folder / SCALES_FILE, SCALES)
    FOR_NEW_MODELS.save(folder)


def pretrained(name: str) -> tuple[Any, Any]:
    with loading(f"The model '{name}'", "check its name and your access to it"):
        lm = transformers.AutoModelForCausalLM.from_pretrained(name, **NO_HUB_KERNELS)
        return lm, transformers.AutoTokenizer.from_pretrained(name)


def keep_first_layers(lm: Any, count: int) -> None:
    config = lm.config
    if count > config.num_hidden_layers:
        raise PoiError(
            f"The setting layers is {count}, but the model has only {config.num_hidden_layers}; lower it."
        )
    # Architectures name their stack of layers differently.
    for stack in lm.base_model.children():
        if isinstance(stack, torch.nn.ModuleList) and len(stack) == config.num_hidden_layers:
            del stack[count:]
    config.num_hidden_layers = count
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:count]


def _small_model(small: SmallModel, texts: Iterable[str]) -> tuple[Any, Any]:
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, vocab_size=1024, special_tokens=["<|end|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<|end|>")
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=small.width,
        intermediate_size=2 * small.width,
        num_hidden_layers=small.layers,
        num_attention_heads=small.width // 32,
        num_key_value_heads=small.width // 32,
        head_dim=32,
        tie_word_embeddings=True,
        initializer_range=0.08,
        eos_token_id=tokenizer.eos_token_id,
    )
    return transformers.Qwen3ForCausalLM(config), tokenizer


def _ordinary_words(tokenizer: Any, count: int) -> list[int]:
    """A different word for each token of an id. A model can copy a word from its prompt at once, and noise never.

    The commonest words are passed over, since the prompts use them and they mean too much.
    """
    texts = tokenizer.convert_ids_to_tokens(list(range(count)))
    words = [token for token, text in enumerate(texts) if re.fullmatch("[Ġ▁][a-z]{4,}", text or "")]
    wanted = sum(ID_FAMILIES.values())
    words = words[len(words) // 10 :][: 8 * wanted]
    return [words[row] for row in torch.randperm(len(words))[:wanted]]


def _new_embeddings(width: int) -> torch.Tensor:
    """Random, but neighbouring buckets start out alike: the model need not discover that they are ordered."""
    vectors = torch.randn(len(TOKENS), width)
    for name, scale in SCALES.items():
        waves = torch.cos(torch.linspace(0, torch.pi, scale.buckets)[:, None] * torch.arange(1, 4))
        start = first_of(name)
        vectors[start : start + scale.buckets] = (waves / torch.arange(1, 4)) @ torch.randn(3, width)
    return vectors


def load_network(backbone: Path, **options: Any) -> Network:
    """A saved model, with no adapter."""
    network = Network(
        transformers.AutoModelForCausalLM.from_pretrained(
            backbone, attn_implementation="sdpa", **NO_HUB_KERNELS, **options
        )
    )
    network.pointer.load(backbone / POINTER_FILE)
    return network


def own_adapter(backbone: Path) -> Path | None:
    return backbone / ADAPTER if (backbone / ADAPTER).exists() else None


def add_lora(network: Network, training: Training, backbone: Path) -> None:
    """Freezes the model but for LoRA weights, the rows of our tokens, and the pointer.

    If the backbone has an adapter, this one starts as a copy of it, and has at least its rank.
    """
    lm, vocabulary, earlier = network.lm, Vocabulary(backbone), own_adapter(backbone)
    before = LoraConfig.from_pretrained(earlier) if earlier else None
    names = {module: name for name, module in lm.named_modules()}
    layers = [lm.get_input_embeddings()]
    if not lm.config.tie_word_embeddings:
        layers.append(lm.get_output_embeddings())
    rows = list(range(vocabulary.offset, vocabulary.size))
    config = LoraConfig(
        r=max(training.lora_rank, before.r if before else 0),
        lora_alpha=training.lora_alpha,
        target_modules="all-linear",
        trainable_token_indices={names[layer].rpartition(".")[2]: rows for layer in layers},
        task_type="CAUSAL_LM",
    )
    network.lm = get_peft_model(lm, config)
    if earlier and before:
        weights = get_peft_model_state_dict(network.lm, save_embedding_layers=False)
        rescale = (before.lora_alpha / before.r) / (config.lora_alpha / config.r)
        for name, value in load_file(earlier / "adapter_model.safetensors").items():
            weights[name][tuple(map(slice, value.shape))] = value * (rescale if "lora_B" in name else 1)
        set_peft_model_state_dict(network.lm, weights)
        network.pointer.load(earlier / POINTER_FILE)


def merge_at_each_pass(network: Network) -> None:
    """In a narrow layer, adding the LoRA to the weight costs less than applying it to every position."""

    def forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, layer.weight + layer.get_delta_weight("default"), layer.bias)

    for layer in network.modules():
        if isinstance(layer, lora.Linear) and layer.in_features <= NARROW and not layer.fan_in_fan_out:
            layer.forward = partial(forward, layer)


def save_network(network: Network, folder: Path) -> None:
    """The whole model, or only the adapter if it has one."""
    options = {"save_embedding_layers": False} if isinstance(network.lm, PeftModel) else {}
    network.lm.save_pretrained(folder, **options)
    save_file(network.pointer.state_dict(), folder / POINTER_FILE)
    write_json(folder / WORDING_FILE, WORDING)
