"""The places that a user has saved or dismissed, so that an app can list them and take a mark back."""

from datetime import UTC, datetime

from poi_dagster.data.feedback import place_for
from poi_dagster.serving.answers import Row
from poi_dagster.serving.completing import known_id
from poi_dagster.serving.live import LiveCity

MARKED_FIELDS = ["poi_id", "kind", "time", "name", "category", "latitude", "longitude"]


def marked_places(live: LiveCity, user_id: str) -> list[Row]:
    """The latest first. A place has no details if the city no longer has it, or if it is someone else's."""
    present, catalog, rows = live.present, live.present.catalog, []
    user_id = known_id(user_id, present)
    standings, own = live.standings.get(user_id), set(present.checkins(user_id).place.tolist())
    columns = catalog.names, catalog.categories, catalog.latitudes, catalog.longitudes
    for poi_id, (kind, time, _) in standings.places.items() if standings else ():
        if kind != "shown":
            place = place_for(catalog, user_id, poi_id)
            may_see = place >= 0 and (present.public[place] or place in own)
            details = [column.item(place) if may_see else None for column in columns]
            rows.append(
                dict(
                    zip(
                        MARKED_FIELDS,
                        [poi_id, kind, datetime.fromtimestamp(time, UTC), *details],
                        strict=True,
                    )
                )
            )
    return sorted(rows, key=lambda row: (row["time"], row["poi_id"]), reverse=True)
