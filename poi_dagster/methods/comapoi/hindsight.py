"""The rules teacher's profile and pattern, worked back from the place that the user really went to next."""

from collections import Counter

from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import PARTS_OF_DAY, part_of_day
from poi_dagster.checkins.words import counted, listing, plain
from poi_dagster.generative.prose import distance_word
from poi_dagster.methods.comapoi.brief import Horizon
from poi_dagster.methods.comapoi.tools import current_trajectory, long_history

OTHER_HABITS, LAST_STOPS = 2, 4


def ideal_note(query: Query, target: int, horizon: Horizon) -> str:
    """Every count is true of the history. The answer decides which habit leads, and where the pattern points."""
    return _profile(query, target) if horizon == "long_term" else _pattern(query, target)


def _kind(query: Query, place: int) -> str:
    return plain(query.catalog.categories[place], 40) or "place"


def _profile(query: Query, target: int) -> str:
    visits, catalog = long_history(query), query.catalog
    kind, area = _kind(query, target), plain(catalog.areas[target], 40)
    alike = visits[catalog.category_codes[visits.place] == catalog.category_codes[target]]
    if len(alike):
        ((part, _),) = Counter(part_of_day(alike.local).tolist()).most_common(1)
        choice = "a place that they know" if target in visits.place else "a place that is new to them"
        lead = (
            f"The habit that counts now is {kind} ({counted(len(alike), 'visit')}), most often in the "
            f"{PARTS_OF_DAY[part]}. They favour {area}, and {choice}."
        )
    else:
        lead = f"They are open to a new kind of place, such as {kind} in {area}."
    kinds = Counter(catalog.categories[visits.place].tolist()).most_common(OTHER_HABITS + 1)
    others = [other for name, _ in kinds if (other := plain(name, 40) or "place") != kind][:OTHER_HABITS]
    return lead + (f" They also keep to {listing(others)}." if others else "")


def _pattern(query: Query, target: int) -> str:
    stops, catalog = current_trajectory(query).place[-LAST_STOPS:], query.catalog
    heading = f"{_kind(query, target)} in {plain(catalog.areas[target], 40)}"
    if not len(stops):
        return f"They start at {heading}."
    km = float(distance_km(catalog.points[stops[-1]], catalog.points[target]))
    route = ", then ".join(_kind(query, place) for place in stops)
    return f"They went to {route}. That leads to {heading}, {distance_word(km)}."
