"""A Hugging Face causal LM that reads several tokens a position, and can copy a place from its prompt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from poi_dagster.lm import attention
from poi_dagster.lm.capacity import card_memory, decoding_positions
from poi_dagster.lm.compiled_layers import compile_layers
from poi_dagster.lm.devices import may_compile
from poi_dagster.lm.pointer import IMPOSSIBLE, Pointer
from poi_dagster.lm.prefix_tree import depths
from poi_dagster.lm.samples import (
    DESCRIPTION_SLOTS,
    NOT_LISTED,
    RUNNERS_UP_SHARE,
    Prompt,
    Sample,
    padded,
)
from poi_dagster.lm.tokens import BLANK
from poi_dagster.lm.trie import Trie
from poi_dagster.settings.training import Hardware


class Network(nn.Module):
    def __init__(self, lm: Any) -> None:
        super().__init__()
        self.lm = lm
        self.pointer = Pointer(lm.config.hidden_size)
        self.is_sharded = False
        """Under ZeRO-3 a weight is whole only inside its own module, and every rank must call the same ones."""
        self.replays_steps = False
        """Whether a step of writing is recorded as a CUDA graph."""

    def choose_attention(self, hardware: Hardware) -> None:
        if attention.uses_flex(hardware, self.lm):
            attention.switch_to_flex(self.lm)
            if may_compile(hardware):
                compile_layers(self.lm)
                self.replays_steps = _never_waits(self.lm)

    @property
    def has_flex(self) -> bool:
        return bool(self.lm.config._attn_implementation == attention.NAME)

    @property
    def device(self) -> torch.device:
        return self.pointer.key.weight.device

    @cached_property
    def fitting_positions(self) -> int:
        """How many its GPU can decode at once, and 0 on a CPU."""
        return decoding_positions(self.lm, card_memory(self.device))

    def hidden(self, tokens: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """The last layer's states for `tokens`, which is [batch, position, slot]."""
        if tokens.shape[2] == 1:
            vectors = self._embedded(tokens[..., 0].clamp(min=0))
        else:
            present = tokens != BLANK
            counts, every = present.sum(-1).flatten(), tokens[present]
            used = torch.bincount(every) > 0
            rows = (used.cumsum(0) - 1).index_select(0, every)
            sums = functional.embedding_bag(
                rows, self._embedded(used.nonzero()[:, 0]), counts.cumsum(0) - counts, mode="sum"
            )
            vectors = (sums * counts.clamp(min=1).rsqrt()[:, None].to(sums.dtype)).unflatten(
                0, tokens.shape[:2]
            )
        causal_lm = self.lm.get_base_model() if hasattr(self.lm, "peft_config") else self.lm
        # Padding is on the right, where causal attention never looks, so no mask is needed for it.
        return causal_lm.base_model(
            inputs_embeds=vectors, use_cache="cache" in inputs, **inputs
        ).last_hidden_state

    def _embedded(self, tokens: torch.Tensor) -> torch.Tensor:
        """PEFT would copy the whole table at every call, to put the rows that it trains into it."""
        embed = self.lm.get_input_embeddings()
        if self.is_sharded or not (tuned := _tuned_rows(embed)):
            return embed(tokens)
        table, first, rows = tuned
        frozen = table(tokens)
        ours = functional.embedding((tokens - first).clamp(min=0), rows) * getattr(table, "embed_scale", 1)
        return torch.where(tokens[..., None] >= first, ours.to(frozen.dtype), frozen)

    def tree_inputs(self, ends: Sequence[NDArray[np.int32]], length: int, in_blocks: bool) -> dict[str, Any]:
        """The positions and the mask under which each node of a prefix tree sees its ancestors alone."""
        node = torch.arange(length, device=self.device)
        # Padding sees itself, since a row that sees nothing is NaN in some kernels.
        until = torch.maximum(self.padded(ends, 0, length), node + 1).int()
        return {
            "position_ids": self.padded([depths(row) for row in ends], 0, length),
            "attention_mask": attention.tree_mask(until, in_blocks),
        }

    def id_logits(self, hidden: torch.Tensor, span: slice) -> torch.Tensor:
        """The logits of a range of our tokens. The whole vocabulary's would cost a fifth of a small model."""
        head = self.lm.get_output_embeddings()
        if self.is_sharded:
            return head(hidden)[..., span]
        head, first, rows = _tuned_rows(head) or (head, 0, head.weight)
        weight = rows[span.start - first : span.stop - first]
        return functional.linear(
            hidden, weight.to(hidden.dtype), None if head.bias is None else head.bias[span]
        )

    def frozen_head(self, hidden: torch.Tensor) -> torch.Tensor:
        """Logits that are right for every word, but not for our tokens. PEFT would copy the table to put those in."""
        head = self.lm.get_output_embeddings()
        return (tuned[0] if (tuned := _tuned_rows(head)) else head)(hidden)

    def padded(self, arrays: Sequence[NDArray[np.int32]], fill: int, length: int = 1) -> torch.Tensor:
        return torch.from_numpy(padded(arrays, fill, length)).to(self.device)

    def point(
        self, hidden: torch.Tensor, prompts: Sequence[Prompt]
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each prompt's last state, the pointer's log-probabilities, and the place at each position."""
        last = torch.tensor([len(prompt.tokens) - 1 for prompt in prompts], device=self.device)
        asking = hidden[torch.arange(len(prompts), device=self.device), last]
        listed = self.padded([prompt.listed for prompt in prompts], NOT_LISTED, hidden.shape[1])
        return asking, self.pointer(hidden, asking, listed, self._likeness(prompts, hidden.shape[1])), listed

    def _likeness(self, prompts: Sequence[Prompt], length: int) -> torch.Tensor:
        """How like each word of a prompt's text is to each word of its descriptions, as the pointer takes it."""
        if not (self.is_sharded or any(prompt.text_length for prompt in prompts)):
            return torch.zeros(len(prompts), length, 1, 1, device=self.device)
        texts = self.padded([prompt.tokens[: prompt.text_length, 0] for prompt in prompts], BLANK)
        described = self.padded([prompt.tokens[:, :DESCRIPTION_SLOTS] for prompt in prompts], BLANK, length)
        words, rows = torch.cat([texts.flatten(), described.flatten()]).unique(return_inverse=True)
        is_word = words != BLANK
        alike = self.pointer.likeness(self._embedded(words.clamp(min=0))) * is_word * is_word[:, None]
        of_texts, of_lines = rows[: texts.numel()].view_as(texts), rows[texts.numel() :].view_as(described)
        counts = (described != BLANK).sum(-1).clamp(min=1)
        return alike[of_lines[..., None], of_texts[:, None, None]] / counts[..., None, None]

    def forward(self, samples: Sequence[Sample], trie: Trie) -> torch.Tensor:
        """The loss of each sample: minus the log-probability of its place, or the mean for its text's tokens.

        A pack's is the weighted sum over its places.
        """
        ids = trie.ids.cpu().numpy()
        answers = [_spelled_answer(sample, ids) for sample in samples]
        sequences = [_with_answer(s.prompt, a) for s, a in zip(samples, answers, strict=True)]
        ends = [
            s.ends if s.is_pack else np.full(len(q), len(q), np.int32)
            for s, q in zip(samples, sequences, strict=True)
        ]
        # Long prose that does not branch needs no mask, but with one it takes the compiled layers.
        in_blocks = self.has_flex and any(
            s.is_pack or (not s.prompt.copies and s.length > attention.BLOCK) for s in samples
        )
        length = max(map(len, sequences))
        if in_blocks:
            length = attention.whole_blocks(length)
        elif self.device.type == "cuda":
            length = bucketed(length)
        is_masked = in_blocks or any(row.min() < len(row) for row in ends)
        hidden = self.hidden(
            self.padded(sequences, BLANK, length),
            **self.tree_inputs(ends, length, in_blocks) if is_masked else {},
        )
        _, pointing, listed = self.point(hidden, [sample.prompt for sample in samples])
        wanted = self.padded([s.places[:0] if s.is_pack else s.places for s in samples], NOT_LISTED - 1)
        losses = self._copy_loss(pointing, listed, wanted)
        losses = losses + self._id_loss(hidden, list(map(_with_states, samples, answers)), trie)
        texts = [
            answer[:0] if s.prompt.copies else answer for s, answer in zip(samples, answers, strict=True)
        ]
        if self.is_sharded or any(map(len, texts)):
            losses = losses + self._text_loss(hidden, samples, self.padded(texts, BLANK))
        return losses

    def _id_loss(self, hidden: torch.Tensor, samples: Sequence[Sample], trie: Trie) -> torch.Tensor:
        """-log P(y | x) of AWARE's Eq. 5 and CoMaPOI's Eq. 12. `hidden` is [sample, position, width]; gives [sample].

        Each token of an id is scored as it is decoded: among those that lead to a place, and not the whole vocabulary.
        """
        columns = (
            np.repeat(np.arange(len(samples)), [len(sample.weights) for sample in samples]),
            np.concatenate([sample.states for sample in samples]).reshape(-1, trie.depth).astype(np.int64),
            np.concatenate([sample.places[: len(sample.weights)] for sample in samples]).astype(np.int64),
            np.concatenate([sample.weights for sample in samples]),
        )
        row, states, places, weights = (torch.from_numpy(column).to(self.device) for column in columns)
        spans = [trie.span(level) for level in range(trie.depth)]
        first = min(span.start for span in spans)
        logits = self.id_logits(hidden[row[:, None], states], slice(first, max(span.stop for span in spans)))
        levels = [
            trie.log_prob_of(logits[:, level, span.start - first : span.stop - first], level, places)
            for level, span in enumerate(spans)
        ]
        return weights.new_zeros(len(samples)).index_add(0, row, -weights * torch.stack(levels).sum(0))

    def _copy_loss(self, pointing: torch.Tensor, listed: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        hits = listed[:, None, :] == wanted[..., None]
        found = hits.any(-1)
        hits = torch.cat([hits, ~found[..., None]], dim=-1)
        losses = -pointing[:, None, :].masked_fill(~hits, IMPOSSIBLE).logsumexp(-1)
        runners_up = found[:, 1:] / found[:, 1:].sum(-1, keepdim=True).clamp(min=1)
        return losses[:, 0] + RUNNERS_UP_SHARE * (losses[:, 1:] * runners_up).sum(-1)

    def _text_loss(
        self, hidden: torch.Tensor, samples: Sequence[Sample], tokens: torch.Tensor
    ) -> torch.Tensor:
        row, step = (tokens != BLANK).nonzero(as_tuple=True)
        starts = torch.tensor([len(sample.prompt.tokens) - 1 for sample in samples], device=self.device)
        # Logits only where there is an answer: over a whole prompt they would cost more than the model.
        logits = self.lm.get_output_embeddings()(hidden[row, starts[row] + step]).float()
        losses = functional.cross_entropy(logits, tokens[row, step], reduction="none")
        lengths = torch.tensor([max(len(sample.text), 1) for sample in samples], device=self.device)
        return losses.new_zeros(len(samples)).index_add(0, row, losses) / lengths


def _tuned_rows(layer: Any) -> tuple[Any, int, torch.Tensor] | None:
    """If an adapter holds our tokens' rows of this layer: the frozen layer, our first token, and those rows."""
    adapter = getattr(layer, "token_adapter", None)
    if adapter is None or not adapter.active_adapters:
        return None
    (name,) = adapter.active_adapters
    return adapter.get_base_layer(), adapter.token_indices[name][0], adapter.trainable_tokens_delta[name]


def _never_waits(lm: Any) -> bool:
    """Whether a pass asks the GPU for no value. A rotation that changes with the length asks for the last position."""
    rotations = str(getattr(lm.config, "rope_parameters", ""))
    return lm._can_compile_fullgraph and "dynamic" not in rotations and "longrope" not in rotations


def bucketed(length: int) -> int:
    """Rounded up, by an eighth at most once it is long. cuDNN's attention makes a new plan for every shape.

    It is a multiple of 128: under a mask, a half-filled last tile of that size can give NaN gradients.
    """
    step = max(2 ** (length.bit_length() - 4), 128)
    return -(-length // step) * step


def _spelled_answer(sample: Sample, ids: NDArray[np.int64]) -> NDArray[np.int32]:
    """Nothing is spelled for a place that can be copied, or that has no id. A pack holds its own answers."""
    first = sample.places[0] if len(sample.places) and not sample.is_pack else len(ids)
    return sample.text if first >= len(ids) or first in sample.prompt.listed else ids[first]


def _with_states(sample: Sample, answer: NDArray[np.int32]) -> Sample:
    """Where a prompt lists places, an id that must be spelled is taught as those of a pack are."""
    if not (sample.prompt.copies and len(answer)):
        return sample
    states = np.arange(len(answer), dtype=np.int32) + len(sample.prompt.tokens) - 1
    return replace(sample, states=states, weights=np.ones(1, np.float32))


def _with_answer(prompt: Prompt, answer: NDArray[np.int32]) -> NDArray[np.int32]:
    rows = np.full((max(len(answer) - 1, 0), prompt.tokens.shape[1]), BLANK, np.int32)
    rows[:, 0] = answer[:-1]
    return np.concatenate([prompt.tokens, rows])
