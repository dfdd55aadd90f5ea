"""Creating, adapting, saving and loading models. Every folder is plain Transformers or plain PEFT."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer

from poi_dagster.errors import PoiError
from poi_dagster.generative.evidence import FOR_NEW_MODELS
from poi_dagster.generative.network import Network
from poi_dagster.generative.tokens import SCALES, TOKENS, first_of
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import SMALL, Hardware, SmallModel, Training

POINTER_FILE = "pointer.safetensors"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def device_for(hardware: Hardware) -> torch.device:
    if hardware.device == "cuda" and not torch.cuda.is_available():
        raise PoiError(
            "hardware.device is 'cuda' but PyTorch sees no GPU; install a CUDA build, or use 'cpu'."
        )
    on_gpu = hardware.device != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")


def create_base(name: str, small: SmallModel, texts: Iterable[str], seed: int, folder: Path) -> None:
    """Writes the model with our tokens added and untrained. `texts` train the small model's tokenizer."""
    torch.manual_seed(seed)
    lm, tokenizer = _small_model(small, texts) if name == SMALL else pretrained(name)
    offset = len(tokenizer)
    if tokenizer.add_tokens(TOKENS, special_tokens=True) != len(TOKENS) or len(tokenizer) != offset + len(
        TOKENS
    ):
        raise PoiError(
            f"The model '{name}' already has some of our tokens; name the model that it was made from."
        )
    lm.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        for layer in (lm.get_input_embeddings(), lm.get_output_embeddings()):
            old = layer.weight[:offset].float()
            layer.weight[offset:] = old.mean(0) + old.std(0) * _new_embeddings(old.shape[1])
    save_network(Network(lm), folder)
    tokenizer.save_pretrained(folder)
    FOR_NEW_MODELS.save(folder)


def pretrained(name: str) -> tuple[Any, Any]:
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(
            name
        ), transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise PoiError(
            f"The model '{name}' cannot be loaded ({cause}); check its name and your access to it."
        ) from error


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


def _new_embeddings(width: int) -> torch.Tensor:
    """Random, but neighbouring buckets start out alike: the model need not discover that they are ordered."""
    vectors = torch.randn(len(TOKENS), width)
    for name, scale in SCALES.items():
        waves = torch.cos(torch.linspace(0, torch.pi, scale.buckets)[:, None] * torch.arange(1, 4))
        vectors[first_of(name) : first_of(name) + scale.buckets] = (waves / torch.arange(1, 4)) @ torch.randn(
            3, width
        )
    return vectors


def vocabulary_of(backbone: Path) -> Vocabulary:
    return Vocabulary(backbone / "tokenizer.json")


def load_network(backbone: Path, adapter: Path | None = None, **loading: Any) -> Network:
    """A saved model, with an adapter merged in if one is given."""
    lm = transformers.AutoModelForCausalLM.from_pretrained(backbone, attn_implementation="sdpa", **loading)
    if adapter:
        lm = PeftModel.from_pretrained(lm, adapter).merge_and_unload()
    network = Network(lm)
    network.pointer.load_state_dict(load_file((adapter or backbone) / POINTER_FILE))
    return network


def add_lora(network: Network, training: Training, offset: int) -> None:
    """Freezes the model but for LoRA weights, the rows of our tokens, and the pointer."""
    lm = network.lm
    rows = list(range(offset, offset + len(TOKENS)))
    names = {module: name for name, module in lm.named_modules()}
    layers = [lm.get_input_embeddings()] + (
        [] if lm.config.tie_word_embeddings else [lm.get_output_embeddings()]
    )
    config = LoraConfig(
        r=training.lora_rank,
        lora_alpha=training.lora_alpha,
        target_modules="all-linear",
        trainable_token_indices={names[layer].rpartition(".")[2]: rows for layer in layers},
        task_type="CAUSAL_LM",
    )
    network.lm = get_peft_model(lm, config)


def save_network(network: Network, folder: Path) -> None:
    """The whole model, or only the adapter if it has one."""
    options = {"save_embedding_layers": False} if isinstance(network.lm, PeftModel) else {}
    network.lm.save_pretrained(folder, **options)
    save_file(network.pointer.state_dict(), folder / POINTER_FILE)
