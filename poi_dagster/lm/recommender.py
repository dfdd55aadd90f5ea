"""A prompter and a decoder, as a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from poi_dagster.data.fusion_part import FROM_EACH_PART, Part, best_places, once_per_batch
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import RANKS, Recommender, Scored
from poi_dagster.lm.prompts import Prompter
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.showing import Section

if TYPE_CHECKING:
    from poi_dagster.lm.decoding import Decoder

SHORTLIST = 100


@dataclass(eq=False)
class GenerativeRecommender(Recommender):
    decoder: "Decoder"
    prompter: Prompter
    trained_without_time: bool
    gives_log_probabilities = is_slow = True

    def needs_time(self, query: Query) -> bool:
        return is_untrained_for(query, self.trained_without_time)

    def workings(self, query: Query) -> list[Section]:
        return self.prompter.workings(query)

    def propose(self, queries: Sequence[Query], k: int, prompts: Sequence[Prompt] = ()) -> list[Scored]:
        prompts = prompts or list(map(self.prompter, queries))
        return search(self.decoder, queries, prompts, k, self.prompter.settings.beams)

    def part(self) -> Part:
        """What it offers to `fused`."""
        prompts = once_per_batch(lambda queries: list(map(self.prompter, queries)))
        return Part(
            lambda queries: best_places(queries, self.propose(queries, FROM_EACH_PART, prompts(queries))),
            lambda queries, pools: self.decoder.score(prompts(queries), pools),
            self.needs_time,
        )


def is_untrained_for(query: Query, trained_without_time: bool) -> bool:
    """A generator learns queries with no time only if its protocol has them, and never one asked after a wait."""
    return not trained_without_time or query.waited > 0


def search(
    decoder: "Decoder", queries: Sequence[Query], prompts: Sequence[Prompt], k: int, beams: int
) -> list[Scored]:
    """The decoder's likeliest places. A filter may allow none of them, so its shortlist is scored as well."""
    found = decoder.search(prompts, beams + max(k - RANKS, 0))
    shortlists = {
        row: query.shortlist(SHORTLIST) for row, query in enumerate(queries) if query.filter.narrows
    }
    more = {row: new for row, places in shortlists.items() if len(new := np.setdiff1d(places, found[row][0]))}
    scored = decoder.score([prompts[row] for row in more], list(more.values()))
    for (row, places), scores in zip(more.items(), scored, strict=True):
        known = np.isfinite(scores)
        found[row] = np.append(found[row][0], places[known]), np.append(found[row][1], scores[known])
    return found
