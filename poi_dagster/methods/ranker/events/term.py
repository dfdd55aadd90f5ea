"""Adds events to the network's scores.

A place can be reached in two ways: as on any day, and for an event there. With the network's log-probability s,

    P(place)  ∝  exp(s + w·f(place))  +  the sum over its events of exp(w·f(event))

So a sure event wins at a place that the network has never heard of, and a far-fetched one changes next to nothing.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.agenda import Agenda
from poi_dagster.data.query import Places
from poi_dagster.data.questions import Question
from poi_dagster.methods.ranker.events import of_event, of_place
from poi_dagster.methods.ranker.events.of_event import Features, Floats, Past, options_of

EventWeights = Mapping[str, Mapping[str, float]]
"""For `at-time` and for `next`, by feature. One that is absent is 0."""
PRIORS = of_event.PRIORS | of_place.PRIORS
UNFITTED: EventWeights = dict.fromkeys([Question.AT_TIME, Question.NEXT], PRIORS)
FLOOR, USUAL_SCORE = -10.0, -6.0
"""The network's score of a venue of which nothing is known, and of one that is no more than a candidate."""


class Ways(NamedTuple):
    """A row for each candidate, and then one for each event."""

    candidates: NDArray[np.intp]
    """The one that each row leads to."""
    offsets: Floats
    counts: NDArray[np.bool_]
    """Whether the row is there under any filter. Those that are share a probability of 1."""
    of_places: Features
    of_events: Features


class EventTerm:
    """For one query that has a history."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda, self._past = agenda, Past.of(agenda)
        self._options, self._conditions = options_of(agenda, self._past), of_place.conditions_of(agenda)
        self.venues: Places = self._options.venues.places
        """They must be among the places that are scored."""

    def ways(self, places: Places, scores: Floats, is_usual: NDArray[np.bool_]) -> Ways:
        venues, features = self._options
        at, scores, counts = (venues.places[:, None] == places).argmax(axis=1), scores.copy(), is_usual.copy()
        of_places = of_place.features_of(self._agenda, self._past, self._conditions, places)
        # The catalog may describe an unknown venue by later check-ins.
        scores[unknown := at[~venues.is_known]], counts[at] = FLOOR, True
        for values in of_places.values() if len(unknown) else ():
            values[unknown] = 0
        return Ways(
            np.append(np.arange(len(places)), at),
            np.append(scores, np.zeros(len(at))),
            np.append(counts, np.ones(len(at), bool)),
            of_places,
            features | {"network": np.clip(scores[at], FLOOR, 0) - USUAL_SCORE},
        )

    def scores(
        self, weights: EventWeights, places: Places, scores: Floats, is_usual: NDArray[np.bool_]
    ) -> Floats:
        """Log-probabilities, like the network's."""
        ways = self.ways(places, scores, is_usual)
        if not ways.of_places and not len(self.venues):
            return scores
        total, own = ways.offsets, weights[Question.of(self._agenda.query.time_given)]
        for rows, features in (
            (total[: len(places)], ways.of_places),
            (total[len(places) :], ways.of_events),
        ):
            for name in sorted(features.keys() & own.keys()):
                rows += own[name] * features[name]
        summed = np.full(len(places), -np.inf)
        np.logaddexp.at(summed, ways.candidates, total)
        return summed - np.logaddexp.reduce(total[ways.counts])
