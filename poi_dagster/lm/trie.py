"""Which id tokens may follow which, so that every decoded id names a place."""

import numpy as np
import torch
from numpy.typing import NDArray


class Trie:
    """Nodes are numbered level by level. The last level's nodes are the places."""

    def __init__(self, ids: NDArray[np.int32], device: torch.device) -> None:
        """`ids` is [place, level], in the model's token ids."""
        self.size, self.depth = ids.shape
        self.ids = torch.tensor(ids, dtype=torch.long, device=device)
        self.first: list[int] = ids.min(axis=0).tolist()
        self.children: list[torch.Tensor] = []
        """Per level, [node, token - first]: the next node, or -1."""
        nodes = [np.zeros(self.size, np.int64)]
        for level, codes in enumerate((ids - self.first).T):
            width = codes.max() + 1
            following = np.arange(self.size)
            if level < self.depth - 1:
                following = np.unique(nodes[-1] * width + codes, return_inverse=True)[1]
            table = np.full((nodes[-1].max() + 1, width), -1, np.int32)
            table[nodes[-1], codes] = following
            self.children.append(torch.tensor(table, device=device))
            nodes.append(following)
        self.nodes = torch.tensor(np.stack(nodes[:-1], axis=1), device=device)
        """[place, level]: the node from which that level's token is chosen."""
        self.has_choice = [torch.bincount(column) > 1 for column in self.nodes.T]
        """Per level, whether a node leads to several places. From any other, the rest of the id is certain."""

    def span(self, level: int) -> slice:
        return slice(self.first[level], self.first[level] + self.children[level].shape[1])

    def log_probs(self, logits: torch.Tensor, level: int, nodes: torch.Tensor) -> torch.Tensor:
        """From logits over `span(level)`, a distribution over each node's children."""
        return logits.float().masked_fill(self.children[level][nodes] < 0, -torch.inf).log_softmax(-1)

    def log_prob_of(self, logits: torch.Tensor, level: int, places: torch.Tensor) -> torch.Tensor:
        codes = self.ids[places, level] - self.first[level]
        return self.log_probs(logits, level, self.nodes[places, level]).gather(-1, codes[..., None])[..., 0]
