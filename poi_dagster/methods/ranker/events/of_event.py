"""The events that a query's next check-in may be at, and the features of each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.agenda import Agenda, Venues
from poi_dagster.data.events.calendar import Events, words
from poi_dagster.data.geo import distance_km
from poi_dagster.data.timing import chance_not_before
from poi_dagster.data.visits import DAY, HOUR, Visits

Floats = NDArray[np.float64]
Features = dict[str, Floats]
PRIORS = {
    "event": 0.0,
    "turnout": 1.0,
    "chance": 0.5,
    "nothing_sooner": 0.5,
    "wait": 0.0,
    "early": -0.5,
    "late": -0.7,
    "length": -0.3,
    "usual_hour": 0.5,
    "arrived": 0.0,
    "rivals": -0.3,
    "distance": -0.2,
    "just_nearby": 1.0,
    "too_far": -0.7,
    "taste": 1.0,
    "goes_to_events": 0.3,
    "came_to_series": 1.0,
    "missed_series": -0.2,
    "came_to_kind": 0.7,
    "missed_kind": -0.2,
    "came_to_site": 0.2,
    "came_already": -2.0,
    "unknown_venue": 1.0,
    "network": 0.4,
}
"""Each feature's weight before any event has been seen. They are round guesses, and not fitted."""
MOST_OPTIONS, LIKE_EVENTS, PAST_EVENTS, PAST_VISITS = 12, 5, 2000, 300
USUAL_TURNOUT, TURNOUT_CHECKINS = 0.1, 20
"""An event of which nothing is known draws this share of the city's check-ins, as if seen among this many."""
LEAST_CHANCE = 0.003


class Past(NamedTuple):
    """The user's latest visits, which of them were at an event, and the event of each."""

    visits: Visits
    rows: NDArray[np.intp]
    events: Events

    @classmethod
    def of(cls, agenda: Agenda) -> "Past":
        visits = agenda.history.latest(PAST_VISITS)
        return cls(visits, *agenda.attended(visits))


class Options(NamedTuple):
    venues: Venues
    features: Features
    """All of `PRIORS` but `network`, which is the network's score of the venue."""


def options_of(agenda: Agenda, past: Past) -> Options:
    query, events = agenda.query, agenda.coming()
    places = agenda.venues(events).places
    events = events[(places >= 0) & ~query.catalog.closed[places]]
    if not len(events):
        return Options(agenda.venues(events), {})
    features = _of_time(agenda, events) | _of_user(agenda, events, past)
    # The crowd is slow to read, so it is read only for those that are likeliest without it.
    best = np.argsort(-sum(PRIORS[name] * values for name, values in features.items()), kind="stable")
    best = best[:MOST_OPTIONS]
    features = {name: values[best] for name, values in features.items()}
    return Options(agenda.venues(events[best]), features | _of_crowd(agenda, events[best]))


def _of_time(agenda: Agenda, events: Events) -> Features:
    calendar, is_timed, ones = agenda.calendar, agenda.query.time_given, np.ones(len(events))
    hours = (calendar.start[events] - agenda.query.local_now) / HOUR
    length = (calendar.end[events] - calendar.start[events]) / HOUR
    moments = np.array([calendar.opens[events], calendar.start[events] - HOUR // 2, calendar.end[events]])
    once_open, once_due, once_over = chance_not_before(agenda.query, moments)
    chances = once_open - once_over + LEAST_CHANCE
    return {
        "event": ones,
        # The next check-in falls within the event anyway, or nothing comes before it and the event causes one.
        "chance": np.log(chances),
        "nothing_sooner": np.log(once_due + LEAST_CHANCE) * (not is_timed),
        "rivals": ones * np.log(chances.sum() / chances.max()),
        "wait": np.log1p(np.maximum(hours, 0) / 24) * (not is_timed),
        "early": np.maximum(hours, 0) * is_timed,
        # People come to a short event at its start, and to a long one at any time.
        "late": np.log1p(np.maximum(-hours, 0)) * (length < 12),
        "length": np.log(np.maximum(length, 3) / 3),
    }


def _of_user(agenda: Agenda, events: Events, past: Past) -> Features:
    calendar, query, venues = agenda.calendar, agenda.query, agenda.venues(events)
    points = np.where(venues.is_known[:, None], query.catalog.points[venues.places], calendar.points[events])
    came, earlier = np.unique(past.events), _begun(agenda)
    earlier = earlier[
        (calendar.end[earlier] > past.visits.local[0]) & (calendar.end[earlier] <= query.local_now)
    ]
    came_before = came[calendar.end[came] <= query.local_now]

    def alike(numbers: NDArray[np.intp], others: Events) -> NDArray[np.int64]:
        return ((numbers[events, None] == numbers[others]) & (numbers[others] >= 0)).sum(axis=1)

    km, hours = distance_km(points, np.asarray(query.origin)), query.waited / HOUR
    in_series, of_kind = alike(calendar.series, came_before), alike(calendar.kinds, came_before)
    return {
        "distance": np.log((0.3 + km) / 3),
        "just_nearby": np.exp(-km - hours / 3),
        "too_far": np.log(np.maximum(km / 3, 1)) * np.exp(-hours) * query.time_given,
        "unknown_venue": 1.0 - venues.is_known,
        "taste": _tastes(agenda, events, past.visits),
        "goes_to_events": np.log((len(came) + 0.5) / (len(past.visits) + 10) / 0.05).repeat(len(events)),
        "came_to_series": np.log1p(in_series),
        "missed_series": np.log1p(np.maximum(alike(calendar.series, earlier) - in_series, 0)),
        "came_to_kind": np.log1p(of_kind),
        "missed_kind": np.log1p(np.maximum(alike(calendar.kinds, earlier) - of_kind, 0)),
        "came_to_site": np.log1p(alike(calendar.sites, came_before)),
        "came_already": (events[:, None] == came).any(axis=1).astype(float),
    }


def _tastes(agenda: Agenda, events: Events, visits: Visits) -> Floats:
    """Root of the share of the visits to places of the event's kind, as `Jazz Club` is to `Jazz`."""
    catalog = agenda.query.catalog
    codes, counts = np.unique(catalog.category_codes[visits.place], return_counts=True)
    own = [
        (set(words(catalog.category_names[code])), count) for code, count in zip(codes, counts, strict=True)
    ]
    kinds = agenda.calendar.categories[events].tolist()
    visited = {
        kind: sum(n for of_place, n in own if not of_place.isdisjoint(words(kind))) for kind in set(kinds)
    }
    return np.sqrt(np.array([visited[kind] for kind in kinds]) / len(visits))


def _of_crowd(agenda: Agenda, events: Events) -> Features:
    """From the latest events of the same series or site, itself included once it is open. A person counts once."""
    calendar, query, earlier = agenda.calendar, agenda.query, _begun(agenda)[::-1]
    is_alike = calendar.sites[events, None] == calendar.sites[earlier]
    is_alike |= (calendar.series[events, None] == calendar.series[earlier]) & (calendar.series[earlier] >= 0)
    is_itself = events[:, None] == earlier
    option, which = np.nonzero(is_itself | (is_alike & (is_alike.cumsum(axis=1) <= LIKE_EVENTS)))
    has_venue = (places := agenda.venues(earlier[which]).places) >= 0
    option, like, places = option[has_venue], earlier[which][has_venue], places[has_venue]

    until, count = query.crowd_until, len(events)
    last = np.minimum(calendar.end[like] - agenda.offset, until)
    moments = np.array([np.maximum(calendar.opens[like] - agenda.offset, last - DAY), last])
    checkins = np.bincount(option, np.diff(query.crowd.counts_by(moments, until), axis=0)[0], count)
    rows, span = query.crowd.visits_between(places, moments, until)
    # The latest event comes first, so whoever is at this one is counted there.
    once = np.unique(option[span] << 32 | rows["user"], return_index=True)[1]
    whose, hours = option[span[once]], rows["hour"][once]
    people = np.bincount(whose, minlength=count)
    fit = np.exp(-0.5 * (((hours - query.local_now % DAY / HOUR + 12) % 24 - 12) / 1.5) ** 2) / 0.25
    is_long = query.time_given & (calendar.end[events] - calendar.start[events] >= 12 * HOUR)
    return {
        "turnout": np.log((people + USUAL_TURNOUT * TURNOUT_CHECKINS) / (checkins + TURNOUT_CHECKINS)),
        "arrived": np.log1p(np.bincount(whose, like[span[once]] == events[whose], count)),
        "usual_hour": np.log((np.bincount(whose, fit, count) + 2) / (people + 2)) * is_long,
    }


def _begun(agenda: Agenda) -> Events:
    """The latest that had opened by the moment up to which the crowd is read."""
    calendar, now = agenda.calendar, agenda.query.crowd_until + agenda.offset
    return np.flatnonzero(agenda.is_published & (calendar.opens < now) & (calendar.sites >= 0))[-PAST_EVENTS:]
