"""A calendar as of one query: the events that were published by then, and the place that each is at."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.calendar import Calendar, Events
from poi_dagster.data.events.sites import Numbers
from poi_dagster.data.groups import nth_of, spans
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.visits import DAY, Visits

if TYPE_CHECKING:
    from poi_dagster.data.query import Query

AHEAD, MOST_COMING = 7 * DAY, 200
"""With no time given, the next check-in may be at an event that opens this soon. The soonest count."""
EXACT_KM, CLOSE_KM = 0.01, 0.05
LATEST_EVENTS, BUSIEST, LEAST_SPAN = 20, 4, 30 * DAY
"""Where people went is read from this many of a site's events, at this many of the places around it."""
_SITE_KEY = 2**35


class Venues(NamedTuple):
    places: NDArray[np.int32]
    """-1 where there is none."""
    is_known: NDArray[np.bool_]
    """Whether the place is listed or has been visited. Of any other, only what the event says may be read."""
    is_announced: NDArray[np.bool_]
    """Whether the event itself gives the place away, so that it need not be public by its visits."""


class Agenda:
    def __init__(self, calendar: Calendar, query: "Query") -> None:
        asked = query
        while asked.guessed_from:
            asked = asked.guessed_from
        self.calendar, self.query, self.history = calendar, query, asked.history
        self.offset = query.local_now - query.as_of
        """From an instant to the wall clock."""
        self.is_published = calendar.published <= asked.local_now
        self._nearby = calendar.nearby(query.catalog)
        self._events = calendar.by_site[self.is_published[calendar.by_site]]
        sites = calendar.sites[self._events] * _SITE_KEY
        self._opens, self._ends = sites + calendar.opens[self._events], sites + calendar.end[self._events]
        self._venues: dict[int, tuple[int, bool, bool]] = {}

    def coming(self) -> Events:
        """Those during which the next check-in may fall, soonest first."""
        calendar, now = self.calendar, self.query.local_now
        is_open = calendar.opens <= now + AHEAD * (not self.query.time_given)
        found = np.flatnonzero(self.is_published & is_open & (calendar.end > now))
        return found[: max(MOST_COMING, int((calendar.opens[found] <= now).sum()))]

    def coming_venues(self, places: NDArray[np.int32]) -> Venues:
        """Those of the coming events that may be at any of the places."""
        coming, pairs = self.coming(), self._nearby.of_places(places)[0]
        return self.venues(coming[np.isin(self.calendar.sites[coming], self._nearby.sites[pairs])])

    def announced(self, places: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which of the places a coming event makes public."""
        venues = self.coming_venues(places)
        return np.isin(places, venues.places[venues.is_announced]) & ~self.query.catalog.private[places]

    def attended(self, visits: Visits) -> tuple[Numbers, Events]:
        """Which of the visits were at an event's venue while it was on, and the event of each."""
        pairs, rows = self._nearby.of_places(visits.place)
        if not len(pairs) or not len(self._events):
            return rows[:0], rows[:0]
        keys = self._nearby.sites[pairs] * _SITE_KEY + visits.local[rows]
        latest = self._opens.searchsorted(keys, "right") - 1
        # If the latest to open is over, a longer one at its site may still be on.
        longer = np.maximum.accumulate(self._ends).searchsorted(keys, "right")
        is_on = longer <= latest
        rows, events = rows[is_on], self._events[np.where(self._ends[latest] > keys, latest, longer)[is_on]]
        is_there = self.venues(events).places == visits.place[rows]
        return rows[is_there], events[is_there]

    def venues(self, events: Events) -> Venues:
        sites = self.calendar.sites[events].tolist()
        if lacking := sorted(set(sites) - self._venues.keys()):
            self._venues |= dict.fromkeys(lacking, (-1, False, False)) | self._found(np.array(lacking))
        found = np.array([self._venues[site] for site in sites], np.int32).reshape(-1, 3)
        return Venues(found[:, 0], found[:, 1] > 0, found[:, 2] > 0)

    def _found(self, wanted: Numbers) -> dict[int, tuple[int, bool, bool]]:
        """By site, the fields of `Venues`. docs/own-data.md gives the rules in this order."""
        query, catalog, until = self.query, self.query.catalog, self.query.crowd_until
        nearby, pairs = self._nearby, self._nearby.of_sites(wanted)
        visitors = query.crowd.visitors_by(nearby.places[pairs], until, until)
        # Most places in a dense city are too quiet for any rule.
        may_fit = nearby.has_id[pairs] | nearby.has_name[pairs] | (nearby.km[pairs] <= CLOSE_KM)
        may_fit |= visitors >= MIN_PEOPLE
        pairs, visitors = pairs[may_fit], visitors[may_fit]
        if not len(pairs):
            return {}
        sites, places, km = nearby.sites[pairs], nearby.places[pairs], nearby.km[pairs]
        has_id, has_name = nearby.has_id[pairs], nearby.has_name[pairs]
        is_known = (visitors > 0) | catalog.listed[places]
        is_seen = is_known & ~catalog.private[places]
        if query.filter.guarded:
            is_seen &= query.crowd.is_public(places, until) | np.isin(places, self.history.place)

        order = np.lexsort((-visitors * is_seen, sites))
        is_tried = is_known & (km <= CLOSE_KM)
        is_tried[order] |= is_seen[order] & (nth_of(sites[order]) <= BUSIEST)
        came, drawn = np.zeros((2, len(pairs)))
        came[is_tried], drawn[is_tried] = self._response(sites[is_tried], places[is_tried])

        # One device can put a new place anywhere and under any name, so such a place displaces no public one.
        is_named = has_id | (has_name & is_known & (km <= CLOSE_KM))
        came_with_it = (km <= EXACT_KM) & (visitors > 0) & (came == visitors)
        rules = [
            ((has_id | has_name) & is_seen, visitors),
            (is_seen & (drawn >= MIN_PEOPLE), drawn),
            (is_named & is_known, visitors),
            (is_seen & (km <= CLOSE_KM), (1 + visitors) / (EXACT_KM + km) ** 2),
            (came_with_it & ~catalog.private[places], visitors),
            (has_id & ~np.isnan(km), visitors),
        ]
        fits = np.array([*(fit for fit, _ in rules), np.ones(len(pairs), bool)])
        rule = fits.argmax(axis=0)
        order = np.lexsort((-np.choose(rule, [*(weight for _, weight in rules), 0]), rule, sites))
        best = order[(np.diff(sites[order], prepend=-1) > 0) & (rule[order] < len(rules))]
        found = places[best].tolist(), is_known[best].tolist(), (is_named | came_with_it)[best].tolist()
        return dict(zip(sites[best].tolist(), zip(*found, strict=True), strict=True))

    def _response(self, sites: Numbers, places: NDArray[np.int32]) -> NDArray[np.float64]:
        """For each pair, how many people first came during the site's events, and how many more than by chance."""
        crowd, until, count = self.query.crowd, self.query.crowd_until, len(sites)
        ends = self._opens.searchsorted(sites * _SITE_KEY + until + self.offset)
        starts = np.maximum(self._opens.searchsorted(sites * _SITE_KEY), ends - LATEST_EVENTS)
        if not len(at := spans(starts, ends)):
            return np.zeros((2, count))
        pair = np.arange(count).repeat(ends - starts)
        # Cut short where the next one opens, no moment counts twice.
        keys = self._opens[at], np.minimum(self._ends[at], np.append(self._opens[1:], self._ends[-1])[at])
        moments = np.array(keys) - sites[pair] * _SITE_KEY - self.offset
        span = np.full((2, count), until)
        span[0] -= LEAST_SPAN
        np.minimum.at(span[0], pair, moments[0])
        # The last columns are each pair's whole span.
        moments, places = np.hstack([moments, span]), np.append(places[pair], places)
        people = np.diff(crowd.visitors_by(np.array([places, places]), moments, until), axis=0)[0]
        checkins = np.diff(crowd.counts_by(moments, until), axis=0)[0]
        came, total = np.bincount(pair, people[:-count], count), people[-count:]
        share = np.bincount(pair, checkins[:-count], count) / np.maximum(checkins[-count:], 1)
        return np.array([came, came - total * share - 2 * np.sqrt(total * share * (1 - share))])
