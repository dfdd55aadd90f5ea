"""All that a method may see."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.events.agenda import Agenda
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.geo import distance_km
from poi_dagster.data.kinds import Kind
from poi_dagster.data.opening_hours import SOON
from poi_dagster.data.own_places import SAME_KM
from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.data.protocols import CURRENT_LENGTH
from poi_dagster.data.questions import Question
from poi_dagster.data.visits import DAY, Visits

MAX_HISTORY = 5000
"""A query looks back over at most this many of its user's check-ins."""
NEAR_KM = 0.3
"""A place this far from the position has half the weight."""
Places = NDArray[np.int32]
"""Row numbers in the catalog."""


class Preferences(NamedTuple):
    """What a user's own feedback comes to. Each array has one value per catalog place."""

    dismissed: NDArray[np.bool_]
    weights: NDArray[np.float64] | None
    """Above 1 for a saved place, and below for a new one that was often shown and never chosen. None if all are 1."""
    last_feedback: int
    """The number of the latest row that they follow from."""


@dataclass(frozen=True, slots=True)
class Query:
    """A question with no answer in it."""

    user_id: str
    """Empty for someone who gave no id. The city need not know it."""
    history: Visits
    """The user's check-ins so far, oldest first. It may be empty."""
    as_of: int
    """Now, in epoch seconds: the target's time if it is given, else the moment after which it comes."""
    local_now: int
    """`as_of` on the user's wall clock, read as if that were UTC."""
    time_given: bool
    """Whether the target is known to come at `as_of`."""
    crowd: Crowd
    """Everyone's check-ins. It holds later rows too, so read it only up to `crowd_until`."""
    crowd_until: int
    """The moment as of which `crowd` is read."""
    filter: PlaceFilter = field(default_factory=PlaceFilter)
    """Which places the answer may hold. A method need not apply it, since `recommend` does."""
    guessed_from: "Query | None" = None
    """If the target's time or the last place is only a guess, the query that was really asked."""
    position: NDArray[np.float64] | None = None
    """Where the user is now, if the caller says, as a point like the catalog's."""
    likes: NDArray[np.bool_] | None = None
    """For each place, whether the user says that they like its category. A method need not apply it."""
    events: Calendar | None = None
    """The city's, if it has any and the method `reads_events`. It holds later ones too, so read it through `agenda`."""
    preferences: Preferences | None = None
    """Only when serving a user who has given feedback. A method need not apply them."""

    @property
    def catalog(self) -> Catalog:
        """The city's places."""
        return self.crowd.catalog

    @property
    def question(self) -> Question:
        return Question.of(self.time_given, self.filter.new)

    @property
    def waited(self) -> int:
        """Seconds from the last check-in to `as_of`."""
        return self.as_of - int(self.history.time[-1]) if len(self.history) else 0

    @property
    def current(self) -> Visits:
        """The trajectory that the target continues; empty after a break of more than a day."""
        if not self.time_given:
            return self.history[-CURRENT_LENGTH:]
        breaks = np.flatnonzero(np.diff(self.history.time, append=self.as_of) > DAY)
        return self.history[breaks[-1] + 1 :] if len(breaks) else self.history

    @property
    def origin(self) -> NDArray[np.float64] | None:
        """The point that distances start from: the position, or else the last check-in."""
        if self.position is not None or not len(self.history):
            return self.position
        return self.catalog.points[self.history.place[-1]]

    def agenda(self) -> Agenda | None:
        """The events that have been published, and where each is."""
        return Agenda(self.events, self) if self.events else None

    def nearest(self) -> tuple[int, float]:
        """Of the places that the user may see, the one nearest the position, and the km to it. -1 if there is none."""
        km = distance_km(self.catalog.points, np.asarray(self.position))
        if len(self.history) and km[last := int(self.history.place[-1])] <= SAME_KM:
            return last, float(km[last])
        # Asking which places may be seen is the slow part, so the nearest are tried first.
        for places in (np.argpartition(km, min(50, len(km) - 1))[:50].astype(np.int32), self.catalog.places):
            if len(places := places[self.may_see(places)]):
                return int(places[km[places].argmin()]), float(km[places].min())
        return -1, np.inf

    def here(self) -> int:
        """The place where the user is: one at their position, or else that of the last check-in. -1 if none."""
        if self.position is None:
            return int(self.history.place[-1]) if len(self.history) else -1
        place, km = self.nearest()
        return place if km <= SAME_KM else -1

    def nearness(self, places: Places) -> NDArray[np.float64]:
        """A weight that falls with the distance from the position. It is 1 if none is given."""
        if self.position is None:
            return np.ones(len(places))
        return 1 / (1 + distance_km(self.catalog.points[places], self.position) / NEAR_KM)

    def liking(self, places: Places) -> NDArray[np.float64]:
        """A weight for liked places: 10 for a newcomer, falling to 2 as their own check-ins take over.

        It includes the weights of `preferences`.
        """
        own = self.preferences and self.preferences.weights
        weights = np.ones(len(places)) if own is None else own[places]
        if self.likes is None:
            return weights
        return weights * np.where(self.likes[places], 2 + 8 * 0.5 ** (len(self.history) / 5), 1.0)

    @property
    def has_liking(self) -> bool:
        """Whether `liking` may be other than 1."""
        return self.likes is not None or (
            self.preferences is not None and self.preferences.weights is not None
        )

    def has_event(self, places: Places) -> NDArray[np.bool_]:
        """Which of the places is the venue of an event that the next check-in may be at."""
        agenda = self.agenda() if len(places) else None
        return np.isin(places, agenda.coming_venues(places).places) if agenda else np.zeros(len(places), bool)

    def may_see(self, places: Places, by_today: bool = False) -> NDArray[np.bool_]:
        """Which of the places are not marked as closed, and are public or the user's own.

        A place must be public both as of the query and today; with `by_today`, today is enough. The venue that a
        coming event announces is public too.
        """
        if not self.filter.guarded:
            return np.ones(len(places), bool)
        return self._may_see(places, self._visited().take(places), by_today)

    def _may_see(self, places: Places, is_own: NDArray[np.bool_], by_today: bool) -> NDArray[np.bool_]:
        today = self.filter.public_today
        if today is not None and by_today:
            public = today.take(places)
        else:
            public = self.crowd.is_public(places, self.crowd_until)
            if today is not None:
                public &= today.take(places)
        may_see = is_own | public
        if not may_see.all() and (agenda := self.agenda()):
            may_see[~may_see] = agenda.announced(places[~may_see])
        return may_see & ~self.catalog.closed.take(places)

    def allows(self, places: Places, by_today: bool = False) -> NDArray[np.bool_]:
        """Which of the places the answer may hold."""
        allowed, is_own = places != self.filter.without, self._visited().take(places)
        if self.filter.new:
            allowed &= ~is_own
        if self.filter.wanted is not None:
            allowed &= self.filter.wanted[places]
        if self.preferences is not None:
            allowed &= ~self.preferences.dismissed[places]
        if not self.filter.guarded:
            return allowed
        allowed &= self._may_see(places, is_own, by_today) & (is_own | ~self._is_withheld(places))
        if (hours := self.catalog.hours).schedules:
            # With no time given, the user may be back at a place of their own once it has opened.
            longest = SOON * is_own[allowed] * (not self.time_given)
            allowed[allowed] = hours.waits(places[allowed], self.local_now) <= longest
        return allowed

    def _is_withheld(self, places: Places) -> NDArray[np.bool_]:
        """An event is a reason to go to a school or an office. It makes a visit to a clinic no less telling."""
        kinds = self.catalog.kinds.take(places)
        is_withheld = kinds.astype(bool)
        if self.filter.named is not None:
            is_withheld &= ~self.filter.named[places]
        if self.events:
            is_errand = is_withheld & (kinds == Kind.ERRAND)
            is_withheld[is_errand] = ~self.has_event(places[is_errand])
        return is_withheld

    def shortlist(self, count: int) -> Places:
        """The allowed places that are most worth scoring, from the whole catalog.

        The user's own come first, latest first, then others by visits over distance.
        """
        wanted, catalog = self.filter.wanted, self.catalog
        places = (catalog.places if wanted is None else catalog.places[wanted]).astype(np.int32)
        places = places[self.allows(places)]
        pull = (0.5 + self.crowd.counts(self.crowd_until)[places]) * self.liking(places)
        if (origin := self.origin) is not None:
            pull /= 0.1 + distance_km(catalog.points[places], origin)
            latest = np.zeros(len(catalog))
            latest[self.history.place] = np.arange(1, len(self.history) + 1)
            pull += 1e9 * latest[places]
        return places[np.argsort(-pull, kind="stable")[:count]]

    def _visited(self) -> NDArray[np.bool_]:
        visited = np.zeros(len(self.catalog), bool)
        visited.put(self.history.place, True)
        return visited
