"""Finds the places that a text names, so that each gets a line in the prompt."""

import re
from functools import lru_cache

import numpy as np

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Places, Query

LONGEST_NAME, MOST_PLACES = 6, 4
"""In words, and for one text."""


def places_named(query: Query, text: str) -> Places:
    """Those that the user may see, in the text's order. A name that several places share finds none."""
    words, by_name = _words(text), _places_by_name(query.catalog)
    spans = (
        words[start : start + length] for start in range(len(words)) for length in range(1, LONGEST_NAME + 1)
    )
    places = np.array(list(dict.fromkeys(by_name[span] for span in spans if span in by_name)), np.int32)
    return places[query.may_see(places)][:MOST_PLACES]


@lru_cache(4)
def _places_by_name(catalog: Catalog) -> dict[tuple[str, ...], int]:
    places: dict[tuple[str, ...], list[int]] = {}
    for place, name in enumerate(catalog.names[: catalog.fitted_count]):
        places.setdefault(_words(name), []).append(place)
    return {name: found[0] for name, found in places.items() if name and len(found) == 1}


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))
