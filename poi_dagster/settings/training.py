"""Settings of the generative stack. The defaults are the `cpu` preset."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from poi_dagster.settings.base import Section

SMALL = "small"
"""The model name that means: build a small one from a config."""


class Training(Section):
    no_effect = frozenset({"micro_batch_size"})

    samples: PositiveInt = 60_000
    """How many train queries to draw, at most."""
    spacing: PositiveInt = 8
    """For the prose of `sid` and `aware`, one check-in in this many is drawn, from each trajectory's end back.

    The others are taught as lines of its history.
    """
    epochs: PositiveFloat = 2
    max_steps: PositiveInt | None = None
    """Stops after this many steps, even if `epochs` has more."""
    batch_size: PositiveInt = 64
    """Samples per step, over all devices. With prose, a sample is a pack of prompts that start alike."""
    micro_batch_size: PositiveInt | Literal["auto"] = 64
    """Samples that one device holds at a time. `auto` is as many as take no more room than the longest sample."""
    learning_rate: PositiveFloat = 4e-3
    token_rate_factor: PositiveFloat = 1
    """How many times as fast an adapter's rows for our tokens learn."""
    warmup_steps: NonNegativeInt = 50
    weight_decay: NonNegativeFloat = 0.05
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 16
    checkpoints: PositiveInt = 4
    """How many times to validate and save. The one with the lowest validation loss is kept."""
    validation_samples: PositiveInt = 500


class SmallModel(Section):
    """A Qwen3 architecture that trains from scratch on two cores."""

    layers: PositiveInt = 2
    width: int = Field(default=64, gt=0, multiple_of=32)


class Backbone(Section):
    small: SmallModel = SmallModel()
    """The shape of the model `small`, a Qwen3 that is trained from scratch."""
    alignment: NonNegativeFloat = 0.2
    """How many samples that pair an id with its description are added for each train query, at most."""
    training: Training = Training(samples=50_000, epochs=1)


class Generator(Section):
    model: str = SMALL
    """`small`, or any Hugging Face causal LM by name or folder. Methods that name the same one share a backbone."""
    layers: PositiveInt | None = None
    """Keeps only the model's first layers, which is as many times as quick. By default, all."""
    rewire: bool = False
    """Sets the kept layers' attention to copy from the prompt, which they need to spell an id, and narrows them.

    It wipes out most of what they knew, so it is only for a few layers of a small model.
    """
    prompt: Literal["compact", "lines", "prose"] = "compact"
    """`prose` is the papers' text. The others list places to point at: `lines` in words, `compact` in vectors."""
    from_backbone: bool = True
    """Whether tuning starts from a model that was pretrained on the city's check-ins."""
    history: PositiveInt = 64
    """Check-ins in a prompt, at most."""
    max_tokens: int = Field(default=2048, ge=512)
    """Of a prompt. In prose the oldest history goes first, and in lines the end of the text."""
    new_place_weight: float = Field(default=1, gt=0, le=1)
    """In the loss on prose, how much an answer counts if its id is nowhere in the prompt."""
    beams: PositiveInt = 20
    """How many ids the model spells for a list of 20, beside the places that it can point at."""
    training: Training = Training()
    retired: dict[str, str | int] = Field(default={}, exclude_if=lambda values: not values)
    """Settings that no longer exist, with which a stored model was trained. Only a migration writes or reads it."""

    @property
    def backbone_name(self) -> str:
        """What stands beside the method's figures."""
        kept = "first layer" if self.layers == 1 else f"first {self.layers} layers"
        return ", ".join([self.model, *[kept] * bool(self.layers), *["rewired"] * self.rewire])


class Hardware(Section):
    """Where and how to train."""

    no_effect = frozenset(
        {"device", "processes", "nodes", "hostfile", "zero_stage", "gradient_checkpointing", "attention"}
    )

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is a GPU if PyTorch sees one."""
    processes: PositiveInt = 1
    """Per node, one for each GPU. More than one in all trains under DeepSpeed. A run decodes on one node's."""
    nodes: PositiveInt = 1
    """Machines. More than one needs `hostfile`."""
    hostfile: str | None = None
    """DeepSpeed's list of the nodes, which it reaches by SSH."""
    zero_stage: Literal[2, 3] = 2
    """DeepSpeed's. With 2 each GPU holds the whole model, and with 3 a part."""
    bf16: bool | Literal["auto"] = False
    """`auto` uses it where the device has instructions for it."""
    gradient_checkpointing: bool | Literal["auto"] = False
    """Saves memory, and costs time. `auto` leaves it out on a GPU that has room for the longest sample."""
    attention: Literal["auto", "flex", "dense"] = "auto"
    """How a GPU reads prose under its mask. `auto` is FlexAttention if it can be compiled. A CPU always has `dense`."""
    load_in_4bit: bool = False
    """Loads the frozen weights in 4 bits, through bitsandbytes."""
