"""More like this: the places that are most like one, as rows that an app can show."""

from poi_dagster.data.reasons import Fact, sentences
from poi_dagster.data.similar import Similar, similar_places
from poi_dagster.errors import NotFound
from poi_dagster.serving.answers import Row
from poi_dagster.serving.completing import known_id
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.paging import check_k

SIMILAR_FIELDS = [
    *("rank", "poi_id", "score", "category", "latitude", "longitude", "reason", "name", "method"),
    *("reason_facts", "release"),
]


def similar_rows(live: LiveCity, poi_id: str, k: int) -> list[Row]:
    """They are the same for everyone who asks."""
    check_k(k)
    present, catalog = live.present, live.present.catalog
    place = catalog.place_of(known_id(poi_id, catalog))
    if place < 0 or not present.public[place]:
        # The same words for a private place as for an unknown one.
        raise NotFound(f"{live.city.city} has no public place '{poi_id}'; check the id.", "poi_id")
    rows = []
    for rank, found in enumerate(similar_places(present, place, k), 1):
        facts = _facts(found, catalog.categories[found.place])
        row = {
            "rank": rank,
            "poi_id": catalog.shown_ids[found.place],
            "score": found.score,
            "category": catalog.categories[found.place],
            "latitude": float(catalog.latitudes[found.place]),
            "longitude": float(catalog.longitudes[found.place]),
            "reason": sentences(facts),
            "name": catalog.names[found.place],
            "method": "similar",
            "reason_facts": facts,
            "release": live.city.release.number,
        }
        rows.append(row | {"synthetic": True} if live.city.settings.source.synthetic else row)
    return rows


def _facts(found: Similar, category: str) -> list[Fact]:
    facts: list[Fact] = []
    if found.has_same_category:
        facts.append({"kind": "same_category", "category": category})
    if found.people:
        facts.append({"kind": "same_visitors", "people": found.people})
    return [*facts, {"kind": "distance", "km": round(found.km, 3)}]
