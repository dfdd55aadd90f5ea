"""A prompter and a decoder, as a method."""

from collections.abc import Sequence

from poi_dagster.checkins.query import Query, Recommender, Scored
from poi_dagster.generative.decoding import Decoder
from poi_dagster.generative.sid import Prompter


class GenerativeRecommender(Recommender):
    """Scores are log-probabilities."""

    def __init__(self, decoder: Decoder, prompter: Prompter) -> None:
        self.decoder, self.prompter = decoder, prompter

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return self.decoder.search([self.prompter(query) for query in queries], k)
