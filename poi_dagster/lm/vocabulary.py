"""A base model's tokenizer with our tokens appended. They are found by name, so their order may change."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.files import read_json
from poi_dagster.errors import PoiError
from poi_dagster.lm.evidence import EvidenceChoice
from poi_dagster.lm.tokens import BLANK, SCALES, SCALES_FILE, TOKENS, first_of

Piece = str | NDArray[np.int32]
"""Text, or indexes into `TOKENS`."""
_MISSING = -2


class Vocabulary:
    """Text is encoded with special tokens off, so a place named like a token stays text."""

    def __init__(self, model: Path) -> None:
        from tokenizers import Tokenizer  # The install for serving lacks it.

        self._folder = model
        self._tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        stored = [self._tokenizer.token_to_id(name) for name in TOKENS]
        self.offset = min((token for token in stored if token is not None), default=self.size)
        """The model's first id that is one of our tokens."""
        # The last entry is where an index of BLANK lands.
        self._ids = np.array([*(_MISSING if token is None else token for token in stored), BLANK], np.int32)
        if (self._folder / SCALES_FILE).exists():
            for name, scale in read_json(self._folder / SCALES_FILE).items():
                if name in SCALES and tuple(scale) != SCALES[name]:
                    self._ids[first_of(name) : first_of(name) + SCALES[name].buckets] = _MISSING
        self._encode_text = lru_cache(100_000)(self._encode_text_uncached)

    @property
    def size(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    @cached_property
    def start(self) -> NDArray[np.int32]:
        """What the model expects before any text: Llama's BOS token, and nothing for Qwen."""
        encoded = self._tokenizer.encode("a")
        return np.array(encoded.ids[: encoded.special_tokens_mask.index(0)], np.int32)

    @cached_property
    def end(self) -> int:
        """The token that ends a text."""
        named = read_json(self._folder / "tokenizer_config.json").get("eos_token")
        if not named:
            raise PoiError("The model has no end-of-text token, so it cannot learn to write; name another.")
        return int(self._tokenizer.token_to_id(named if isinstance(named, str) else named["content"]) or 0)

    def _encode_text_uncached(self, text: str) -> NDArray[np.int32]:
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)

    def own(self, tokens: NDArray[np.int32]) -> NDArray[np.int32]:
        """Indexes into `TOKENS` as the model's ids. Blanks stay blank."""
        ids = self._ids.take(tokens)
        if ids.min(initial=0) == _MISSING:
            raise PoiError(
                f"The model in {self._folder} has no token {TOKENS[tokens[ids == _MISSING][0]]}, or gave it "
                "another meaning; train it again with: poi run CITY"
            )
        return ids

    def encode(self, pieces: Iterable[Piece]) -> NDArray[np.int32]:
        parts = [self._encode_text(p) if isinstance(p, str) else self.own(p[p != BLANK]) for p in pieces]
        return np.concatenate([np.empty(0, np.int32), *parts])

    def opening(self, pieces: Iterable[Piece]) -> NDArray[np.int32]:
        """The pieces as the start of a prompt."""
        return np.concatenate([self.start, self.encode(pieces)])

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    @cached_property
    def evidence(self) -> EvidenceChoice:
        """The facts that this model's prompts give of a candidate."""
        return EvidenceChoice.load(self._folder)

    def show(self, tokens: NDArray[np.int32]) -> str:
        """A prompt as text. A position that sums several tokens takes a line."""
        if tokens.shape[1] == 1:
            return self.decode(tokens[:, 0].tolist())
        rows = (row[row != BLANK].tolist() for row in tokens)
        return "".join(self.decode(row) + "\n" * (len(row) > 1) for row in rows).removesuffix("\n")
