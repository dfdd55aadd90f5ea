"""Which kinds of place are not suggested to someone who has not been there, unless they ask for the kind."""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

MOSTLY_ERRANDS = 0.8
"""A city with this share of errands among its places, such as one of bus stops, is about them."""


class Kind(IntEnum):
    LEISURE = 0
    """Or not known."""
    ERRAND = 1
    """Nobody chooses it for leisure."""
    SENSITIVE = 2
    """A visit says something of health, faith or sexuality."""


def _any_of(phrases: list[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<= )(?:{'|'.join(phrases)})(?:e?s)?(?= )")


_PHRASES = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
_FALSE_FRIENDS, _ERRANDS = _any_of(_PHRASES["false_friends"]), _any_of(_PHRASES["errands"])
_SENSITIVE = _any_of([phrase for topic in ("health", "faith", "sexuality") for phrase in _PHRASES[topic]])
_LEISURE = _any_of(_PHRASES["leisure"])


@lru_cache(2**16)
def kind_of(category: str) -> Kind:
    """By its words, in English.

    >>> [kind_of(name).name for name in ("Juice Bar", "Airport Lounge", "place_of_worship", "Hospitality")]
    ['LEISURE', 'ERRAND', 'SENSITIVE', 'LEISURE']
    """
    # Of a path such as 'Travel and Transportation > Lodging > Hotel', only a sensitive step counts for those after it.
    steps = [words_of(step).replace("ies ", "y ") for step in re.split("[>=]", category)]
    if any(_SENSITIVE.search(_FALSE_FRIENDS.sub("", step)) for step in steps):
        return Kind.SENSITIVE
    words = steps[-1]
    is_errand = words.strip() in _PHRASES["errands_alone"] or _ERRANDS.search(_FALSE_FRIENDS.sub("", words))
    return Kind.ERRAND if is_errand and not _LEISURE.search(words) else Kind.LEISURE


def kinds_of(names: NDArray[np.object_], codes: NDArray[np.int32], fitted_count: int) -> NDArray[np.int8]:
    """For each place, from the categories' names and each place's number among them."""
    kinds = np.array(list(map(kind_of, names)), np.int8)[codes]
    # Later places must not change what an earlier query allows.
    if fitted_count and (kinds[:fitted_count] > Kind.LEISURE).mean() >= MOSTLY_ERRANDS:
        kinds[kinds == Kind.ERRAND] = Kind.LEISURE
    return kinds


@lru_cache(4096)
def words_of(name: str) -> str:
    """With a space on each side, so that one is inside another only as whole words."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Only the accents of European scripts go. In Japanese, such a mark makes another word.
    plain = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    spaced = "".join(" " if unicodedata.category(letter)[0] in "PZC" else letter for letter in plain)
    return f" {' '.join(spaced.split()) or chr(0)} "
