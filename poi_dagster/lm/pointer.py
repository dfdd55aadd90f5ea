"""The head with which a model picks one of the places that its prompt lists."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from poi_dagster.lm.samples import NOT_LISTED

IMPOSSIBLE = -1e9
COMMON_DIRECTIONS = 8
MENTION_LOGIT = 4.0
"""What it is worth, before any training, if the text has all of a line's description."""


class Pointer(nn.Module):
    """A distribution over the prompt's listed positions and, last, "none of them".

    A small model never learns to spell out an id that it has just read; pointing at it is easy. Nor does it learn
    to find a line's name in the text, so the pointer compares their words itself, by what the model knows of them.
    """

    def __init__(self, width: int, size: int = 32) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, size), nn.Linear(width, size)
        self.elsewhere = nn.Linear(width, 1)
        self.trust = nn.Parameter(torch.zeros(width))
        """From a word's state, and so from its context, how far it says where the user is going."""
        self.common: torch.Tensor
        self.register_buffer("common", torch.zeros(width, COMMON_DIRECTIONS))
        """The directions that most of the model's word embeddings share, and that say nothing of their meaning."""

    def survey(self, embeddings: torch.Tensor) -> None:
        self.common.copy_(torch.svd_lowrank(embeddings.detach().float(), COMMON_DIRECTIONS, niter=4)[2])

    def load(self, file: Path) -> None:
        """A pointer that was stored before it could read a text lacks those weights, and is never given one."""
        self.load_state_dict(self.state_dict() | load_file(file))

    def likeness(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Of each word to each other, from 0 to 1."""
        words, common = embeddings.detach().float(), self.common.float()
        directions = functional.normalize(words - words @ common @ common.T, dim=1)
        return (directions @ directions.T).float().relu()

    def forward(
        self, hidden: torch.Tensor, asking: torch.Tensor, listed: torch.Tensor, likeness: torch.Tensor
    ) -> torch.Tensor:
        """`likeness` is [prompt, position, word of its description, word of the text].

        It is divided by the description's length, so that a long one has no edge.
        """
        keys, query = self.key(hidden).float(), self.query(asking).float()
        # No matrix product: on CUDA its backward pass would go to Triton, which needs a C compiler.
        logits = (keys * query[:, None]).sum(-1) / keys.shape[-1] ** 0.5
        trust = 1 + (hidden[:, : likeness.shape[3]] * self.trust).float().sum(-1)
        logits = logits + MENTION_LOGIT * (likeness * trust[:, None, None]).amax(-1).sum(-1)
        logits = logits.masked_fill(listed == NOT_LISTED, IMPOSSIBLE)
        return torch.cat([logits, self.elsewhere(asking).float()], dim=1).log_softmax(-1)
