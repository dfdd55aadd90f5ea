"""A base model's tokenizer with our tokens appended."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from poi_dagster.generative.evidence import EvidenceChoice
from poi_dagster.generative.tokens import BLANK, TOKENS

Piece = str | NDArray[np.int32]
"""Text, or indexes into `TOKENS`."""


class Vocabulary:
    """Text is encoded with special tokens off, so a place named like a token stays text."""

    def __init__(self, tokenizer_file: Path) -> None:
        self._folder = tokenizer_file.parent
        self._tokenizer = Tokenizer.from_file(str(tokenizer_file))
        self._tokenizer.encode_special_tokens = True
        self.offset = cast(int, self._tokenizer.token_to_id(TOKENS[0]))
        self._encode_text = lru_cache(100_000)(self._encode_text_uncached)

    def _encode_text_uncached(self, text: str) -> NDArray[np.int32]:
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)

    def own(self, tokens: NDArray[np.int32]) -> NDArray[np.int32]:
        """Indexes into `TOKENS` as the model's ids. Blanks stay blank."""
        return np.where(tokens == BLANK, BLANK, tokens + self.offset).astype(np.int32)

    def encode(self, pieces: Iterable[Piece]) -> NDArray[np.int32]:
        parts = [self._encode_text(p) if isinstance(p, str) else self.own(p[p != BLANK]) for p in pieces]
        return np.concatenate([np.empty(0, np.int32), *parts])

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    @cached_property
    def evidence(self) -> EvidenceChoice:
        """The features that this model's compact prompts show."""
        return EvidenceChoice.load(self._folder)

    def show(self, tokens: NDArray[np.int32]) -> str:
        """A prompt as text. Each position of a compact prompt takes a line."""
        if tokens.shape[1] == 1:
            return self.decode(tokens[:, 0].tolist())
        return "\n".join(self.decode(row[row != BLANK].tolist()) for row in tokens)
