"""Features by which events make a usual candidate more or less likely: the kind of day, and why the user came."""

from datetime import date
from functools import cache

import numpy as np

from poi_dagster.data.events.agenda import AHEAD, Agenda
from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Places
from poi_dagster.data.timing import chance_not_before
from poi_dagster.data.visits import DAY, DAY_TURNS, clock, weekday_of
from poi_dagster.methods.ranker.events.of_event import Features, Past

PRIORS = {"only_for_events": -1.0, "holiday: weekend": 0.3}
"""The others start from 0."""
LEAST_CHANCE = 0.05


def conditions_of(agenda: Agenda) -> dict[str, float]:
    """For each kind of day that is known to come, the chance that the next check-in falls on one."""
    calendar, query, events = agenda.calendar, agenda.query, agenda.coming()
    events = events[calendar.sites[events] < 0]
    country = query.catalog.table["country"].iat[query.catalog.central_place]
    last = query.local_now + AHEAD * (not query.time_given)
    days = [day * DAY for day in range(query.local_now // DAY, last // DAY + 1)]
    off = np.array(
        [day for day in days if clock(day).date() in _days_off(country, clock(day).year)], np.int64
    )
    spans = np.hstack([[calendar.opens[events], calendar.end[events]], [off, off + DAY]])
    chances = np.subtract(*chance_not_before(query, spans))
    found: dict[str, float] = {}
    for name, chance in zip([*calendar.conditions[events], *["holiday"] * len(off)], chances, strict=True):
        found[name] = min(found.get(name, 0) + chance, 1)
    return {name: chance for name, chance in found.items() if chance >= LEAST_CHANCE}


def features_of(agenda: Agenda, past: Past, conditions: dict[str, float], places: Places) -> Features:
    if not len(past.rows) and not conditions:
        return {}
    query, catalog, is_there = agenda.query, agenda.query.catalog, past.visits.place == places[:, None]
    visits = is_there.sum(axis=1)
    features = {"only_for_events": is_there[:, np.unique(past.rows)].sum(axis=1) / (visits + 1)}
    if conditions:
        at_weekends = is_there[:, weekday_of(past.visits.local - DAY_TURNS) >= 5].sum(axis=1)
        traits = {
            "weekend": np.log((at_weekends + 2 / 7) / (visits + 1) / (2 / 7)),
            "distance": np.log(0.3 + distance_km(catalog.points[places], np.asarray(query.origin))) / 2,
            "new": visits == 0,
        }
        codes = catalog.category_codes[places]
        traits |= {f"in {catalog.category_names[code]}": codes == code for code in set(codes.tolist())}
        for condition, chance in conditions.items():
            features |= {f"{condition}: {trait}": chance * values for trait, values in traits.items()}
    return features


@cache
def _days_off(country: str, year: int) -> frozenset[date]:
    """The public holidays that fall from Monday to Friday."""
    import holidays  # slow to import

    try:
        return frozenset(day for day in holidays.country_holidays(country, years=year) if day.weekday() < 5)
    except NotImplementedError:  # It lacks a few countries.
        return frozenset()
