"""A prompt as a person can read it, for `poi explain`."""

import re

import numpy as np

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.words import counted, plain
from poi_dagster.lm.samples import NOT_LISTED, Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.tokens import BLANK, SCALES
from poi_dagster.lm.vocabulary import Vocabulary

Section = tuple[str, str]
"""A title and its text."""


def prompt_section(
    title: str, prompt: Prompt, vocabulary: Vocabulary, ids: SemanticIds, catalog: Catalog
) -> Section:
    """A check-in or candidate a line, with each place's name added in square brackets."""
    size = counted(len(prompt.tokens), "position" if prompt.copies else "token")
    text = (
        _listing(prompt, vocabulary, catalog) if prompt.copies else _prose(prompt, vocabulary, ids, catalog)
    )
    return f"{title} ({size}; names in square brackets are added here)", text


def place_name(catalog: Catalog, place: int) -> str:
    return f"{plain(catalog.label(place))} ({plain(catalog.shown_ids[place])})"


def _listing(prompt: Prompt, vocabulary: Vocabulary, catalog: Catalog) -> str:
    parts = []
    for position, place in zip(prompt.tokens, prompt.listed.tolist(), strict=True):
        tokens = position[position != BLANK].tolist()
        text = re.sub(r"<(\w+)_(\d+)>", _bucket_in_words, vocabulary.decode(tokens))
        offer = f" [offers {place_name(catalog, place)}]" if place != NOT_LISTED else ""
        parts.append(f"{text.strip()}{offer}\n" if len(tokens) > 1 else text)
    return "".join(parts)


def _prose(prompt: Prompt, vocabulary: Vocabulary, ids: SemanticIds, catalog: Catalog) -> str:
    breaks = [*prompt.visits.reshape(-1, 3)[:, 0]]
    text = "\n".join(vocabulary.show(part).strip() for part in np.split(prompt.tokens, breaks))
    places = {semantic_id: place for place, semantic_id in enumerate(ids.table["semantic_id"])}

    def named(found: re.Match[str]) -> str:
        return f"{found[0]}[{plain(catalog.label(places[found[0]]))}]" if found[0] in places else found[0]

    return re.sub(r"(?:<[mnx]_\d+>){2}<a_\d+><b_\d+>(?:<c_\d+>)+", named, text)


def _bucket_in_words(token: re.Match[str]) -> str:
    name, bucket = token.groups()
    return f" {name} {bucket}/{SCALES[name].buckets - 1}" if name in SCALES else token[0]
