"""Which place an event is at, who may be told of it, and what a query knows of the calendar."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.events.calendar import Calendar, events_table
from poi_dagster.data.present import Present
from poi_dagster.data.reasons import reason, reason_facts
from tests.support.cities import checkins_from
from tests.support.events import MONDAY, event

NOW = 24 * 40 + 20


def came(place, people, hours, first=0):
    return [(f"p{first + n}", place, hours + n / 100) for n in range(people)]


def asked(visits, events, hours=NOW, time_given=True, **metres_north):
    """The query of `u`. Each keyword moves a place to that far from the events."""
    rows = checkins_from(("u", "z", 1), *visits)
    rows["name"] = "The " + rows["poi_id"]
    for place, metres in metres_north.items():
        rows.loc[rows["poi_id"] == place, "latitude"] = 64.1 + metres / 111_195
    present = Present(catalog_table(rows.assign(split="train"), "temporal"), None, rows, "temporal", True)
    present.set_events(events_table(events))
    return present.query("u", present.visits("u"), MONDAY + timedelta(hours=hours), time_given)


def venue(query):
    agenda = query.agenda()
    (place,) = agenda.venues(agenda.coming()).places
    return query.catalog.poi_ids[place] if place >= 0 else None


def allowed(query):
    return set(query.catalog.poi_ids[query.allows(query.catalog.places)]) - {"z"}


@pytest.mark.parametrize(
    ("text", "found"),
    [("b", "b"), ("the B", "b"), ("The b, 1 Main St", "b"), ("", "a"), ("Some hall", "a"), ("The y", "a")],
)
def test_a_named_place_nearby_beats_the_one_at_the_position(text, found):
    visits = [*came("a", 9, 5), *came("b", 3, 5), *came("y", 9, 5)]
    assert venue(asked(visits, [event(NOW, venue=text)], a=20, b=300)) == found


def test_an_event_with_no_position_is_at_the_place_that_it_names_or_nowhere():
    def found(text):
        return venue(asked(came("y", 3, 5), [event(NOW, venue=text, latitude=None, longitude=None)]))

    assert (found("The y"), found("y"), found("Elsewhere")) == ("y", "y", None)


def test_the_venue_is_where_people_went_during_its_events_and_not_where_they_always_go():
    games = [event(24 * day + 20, venue="Stadium") for day in (20, 27, 34, 40)]
    always = [visit for day in range(10, 40) for visit in came("c", 3, 24 * day + 20, 100 + 3 * day)]
    fans = [visit for day in (20, 27, 34) for visit in came("b", 3, 24 * day + 20, day)]
    visits = [*came("a", 5, 5), *always]
    assert venue(asked(visits, games, a=10, c=200)) == "a"
    assert venue(asked([*visits, *fans], games, a=10, b=330, c=200)) == "b"


def test_a_stand_in_is_offered_only_while_its_event_is_coming_and_no_known_place_is_the_venue():
    events = [event(NOW, venue="Tent", published=MONDAY + timedelta(hours=NOW - 30))]
    assert allowed(asked([], events)) == allowed(asked([], events, NOW - 29, time_given=False)) == {"Tent"}
    assert allowed(asked([], events, NOW - 31, time_given=False)) == set()
    assert allowed(asked([], events, NOW - 3)) == allowed(asked([], events, NOW + 3)) == set()
    assert allowed(asked(came("a", 3, 5), events)) == {"a"}


def test_an_event_gives_away_no_flat_at_its_position_but_shows_a_place_that_came_with_it():
    events = [event(NOW - 1, venue="Tent")]
    assert allowed(asked([("neighbour", "a", 5), ("neighbour", "a", NOW - 0.5)], events)) == {"Tent"}
    assert allowed(asked([("guest", "a", NOW - 0.5)], events)) == {"a"}
    assert allowed(asked([("host", "home", 5)], [event(NOW, venue="home")], home=0)) == set()
    # One device that makes up a place at the very spot takes the event from no public one.
    assert venue(asked([("guest", "a", NOW - 0.5), *came("b", 3, 5)], events, b=40)) == "b"


def test_a_visit_is_at_the_latest_event_that_was_open_at_its_place():
    events = [event(24, 24 * 9, title="Fair", venue="a"), event(48 + 20, title="Gig", venue="a")]
    own = [("u", "a", hours) for hours in (10, 30, 48 + 18.5, 48 + 23, 24 * 11)]
    query = asked([*own, ("u", "b", 48 + 21), *came("b", 3, 5)], events, b=100)
    rows, found = query.agenda().attended(query.history)
    assert (query.history.local[rows] - query.history.local[0]).tolist() == [3600 * h for h in (29, 65.5, 70)]
    assert query.events.titles[found].tolist() == ["Fair", "Gig", "Fair"]


def test_the_reason_names_the_event_first():
    def said(now, time_given, **fields):
        query = asked(came("a", 3, 5), [event(title="A <b>\ngig", **fields)], now, time_given)
        return reason(query, place := query.catalog.place_of("a")), reason_facts(query, place)[0]

    text, fact = said(NOW - 26, False, hours=NOW)
    assert text.startswith(
        "Happening here on Saturday 2024-02-17 at 20:00: A ‹b› gig. This place is new to you."
    )
    assert (fact["title"], fact["start"], fact["end"]) == (
        "A <b>\ngig",
        "2024-02-17T20:00:00",
        "2024-02-17T22:00:00",
    )
    assert said(NOW + 1, True, hours=NOW)[0].startswith("Happening here: A")
    assert said(NOW - 26, False, hours=NOW - 20, length=24)[0].startswith(
        "Happening here on Saturday 2024-02-17: A"
    )
    assert said(NOW + 2, True, hours=NOW)[1]["kind"] == "new"


def test_an_event_with_no_place_is_a_kind_of_day():
    texts = [
        ("Light showers", "Weather", "Oslo"),
        ("Weather: snow, -3 °C", "", ""),
        ("Sunny", "weather", ""),
        ("Tube strike, day 2", "Strike", ""),
        ("Purple Rain", "Film", "Roxy"),
    ]
    rows = [event(n, title=t, category=c, venue=v, latitude=np.nan) for n, (t, c, v) in enumerate(texts)]
    assert Calendar(events_table(pd.DataFrame(rows))).conditions.tolist() == [
        "rain",
        "snow",
        "dry",
        "strike",
        "",
    ]
