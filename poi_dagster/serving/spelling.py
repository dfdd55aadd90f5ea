"""Tells a mistyped category from one that a city merely lacks."""

import difflib
from functools import lru_cache

from poi_dagster.data.kinds import kind_of, words_of
from poi_dagster.data.privacy import is_personal_id, is_public_category


def is_usual_kind(name: str) -> bool:
    """Whether our own lists of English words know it, so that some city may have it."""
    return bool(kind_of(name)) or is_public_category(name) or is_personal_id(name)


@lru_cache(256)
def looks_mistyped(name: str, categories: tuple[str, ...]) -> bool:
    """Whether a word of it is the plural of one in the categories, or a slip of the finger away from one.

    >>> names = "Cofee Shop", "Gmy", "Bars", "Casino", "Winery", "Beach", "Tea Shop"
    >>> [name for name in names if looks_mistyped(name, ("Coffee Shop", "Gym", "Wine Bar", "Bench"))]
    ['Cofee Shop', 'Gmy', 'Bars']
    """
    known = set("".join(map(words_of, categories)).split())

    def is_slip(word: str) -> bool:
        alike = [other for other in known if abs(len(other) - len(word)) <= 1]
        return sorted(word) in map(sorted, alike) or bool(difflib.get_close_matches(word, alike, 1, 0.8))

    return any(
        word.removesuffix("s") in known or (not is_usual_kind(word) and is_slip(word))
        for word in set(words_of(name).split()) - known
    )
