"""A synthetic city whose events never repeat: each has a title of its own, and a venue that is used once."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from poi_dagster.data.events.calendar import events_table
from poi_dagster.data.readers.demo import CENTRE, FIRST_DAY, simulate

KINDS = ("Jazz", "Chess", "Comedy", "Film")
EVENTS_A_DAY, FAN_GOES, OTHER_GOES = 1.0, 0.5, 0.02


class OneOffCity(NamedTuple):
    checkins: pd.DataFrame
    events: pd.DataFrame
    venues: pd.DataFrame
    """As a table of `--places`."""


def one_off_city(users: int = 80, places: int = 300, days: int = 90, seed: int = 0) -> OneOffCity:
    """The demo's daily routines, with these events in place of its concerts. Each person is a fan of one kind.

    An event names its venue and gives its position. The check-ins have an id for it, and no name.
    """
    random, routine = np.random.default_rng(seed), simulate(users, places, days, seed).checkins
    routine = routine[routine["category"] != "Arena"]
    people, tastes = routine["user_id"].unique(), random.choice(KINDS, routine["user_id"].nunique())
    events, venues, visits = [], [], []
    for day in range(days):
        is_free = np.ones(len(people), bool)
        for kind in random.choice(KINDS, min(random.poisson(EVENTS_A_DAY), len(KINDS)), replace=False):
            start = FIRST_DAY + timedelta(days=day, hours=int(random.integers(18, 21)))
            latitude, longitude = CENTRE + random.normal(0, 0.018, 2) * (1, 2.3)
            name, position = f"Room {len(events)}", {"latitude": latitude, "longitude": longitude}
            title = "".join(random.choice(list("bdgklmnrstaeiou"), 9)).title()
            when = {
                "start": start,
                "end": start + timedelta(hours=2),
                "published": start - timedelta(days=10),
            }
            events.append(
                {"title": title, "category": kind, "venue": name, "source": "synthetic"} | position | when
            )
            venues.append(venue := {"poi_id": f"venue-{len(venues)}", "category": "Event Space"} | position)
            goes = is_free & (random.random(len(people)) < np.where(tastes == kind, FAN_GOES, OTHER_GOES))
            is_free &= ~goes
            visits += [
                venue
                | {"user_id": user_id, "local_time": start + timedelta(seconds=int(random.normal(0, 900)))}
                for user_id in people[goes]
            ]
    came = pd.DataFrame(visits).assign(
        time=lambda rows: rows["local_time"].dt.tz_localize("UTC"), name="", address=""
    )
    checkins = pd.concat([routine, came]).sort_values("time", kind="stable", ignore_index=True)
    return OneOffCity(checkins, events_table(events), pd.DataFrame(venues))
