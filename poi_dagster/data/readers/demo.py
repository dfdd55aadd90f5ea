"""A synthetic city: commutes, habits, exploration, and dated events that move people."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from poi_dagster.data.events.calendar import events_table

FIRST_DAY = datetime(2024, 1, 8)
CENTRE = (64.13, -21.87)
"""Reykjavik, whose clock is UTC all year. The places and people are made up."""
KINDS = {
    "Home": 25,
    "Office": 10,
    "Coffee Shop": 14,
    "Restaurant": 20,
    "Bar": 10,
    "Gym": 5,
    "Park": 6,
    "Shop": 10,
}
VENUE_NAMES = ("Harbour Hall", "Glacier Dome", "Puffin Stage", "Lava Rooms", "Aurora Bowl", "Geyser Forum")
VENUES, EVENT_CHANCE, ATTENDANCE, EXPLORATION, ACTIVE = len(VENUE_NAMES), 0.3, 0.5, 0.15, 0.5
# Hour, kind, chance, and whether it is near the office.
WEEKDAY = (
    *((8.0, "Coffee Shop", 0.5, False), (9.0, "Office", 0.9, True), (12.5, "Restaurant", 0.5, True)),
    *((17.5, "Gym", 0.3, True), (19.0, "Bar", 0.25, True), (21.0, "Home", 0.4, False)),
)
WEEKEND = (
    *((10.0, "Coffee Shop", 0.5, False), (13.0, "Park", 0.5, False), (15.0, "Shop", 0.5, False)),
    *((19.0, "Restaurant", 0.5, False), (22.0, "Bar", 0.3, False)),
)


@dataclass(frozen=True)
class DemoCity:
    checkins: pd.DataFrame
    events: pd.DataFrame


def simulate(users: int = 80, places: int = 300, days: int = 90, seed: int = 0) -> DemoCity:
    dice, generator = random.Random(seed), np.random.default_rng(seed)
    others = generator.choice(
        list(KINDS), places - VENUES - len(KINDS), p=np.array(list(KINDS.values())) / 100
    )
    kinds = np.array(["Arena"] * VENUES + list(KINDS) + list(others), object)
    spread = 0.02 * (places / 500) ** 0.25
    positions = CENTRE + generator.normal(0, spread, (places, 2)) * (1, 2.3)
    members = {kind: np.flatnonzero(kinds == kind) for kind in KINDS}
    nearby = {kind: _nearest_of_kind(positions, members[kind]) for kind in KINDS}
    shows = {day: dice.randrange(VENUES) for day in range(days) if dice.random() < EVENT_CHANCE}
    visits: list[tuple[int, int, float]] = []
    for user in range(users):
        home, office = (int(generator.choice(members[kind])) for kind in ("Home", "Office"))
        regulars: dict[tuple[str, bool], list[int]] = {("Home", False): [home], ("Office", True): [office]}
        early, is_fan = dice.gauss(0, 0.7), dice.random() < 0.6
        for day in range(days):
            attends = day in shows and is_fan and dice.random() < ATTENDANCE
            plan = (WEEKEND if day % 7 >= 5 else WEEKDAY) if dice.random() < ACTIVE or attends else ()
            for hour, kind, chance, by_office in plan:
                if dice.random() < chance and not (attends and hour > 18):
                    known = regulars.setdefault((kind, by_office), [])
                    explores = not known or (kind not in ("Home", "Office") and dice.random() < EXPLORATION)
                    known.append(
                        dice.choice(nearby[kind][office if by_office else home] if explores else known)
                    )
                    visits.append((user, known[-1], 24 * day + hour + early + dice.gauss(0, 0.3)))
            if attends:
                visits.append((user, shows[day], 24 * day + 19.5 + dice.gauss(0, 0.3)))
    return DemoCity(_checkins(np.array(visits), kinds, positions), _events(shows, positions))


def _nearest_of_kind(positions: np.ndarray, members: np.ndarray) -> list[list[int]]:
    flat = positions / (1, 2.3)
    return members[KDTree(flat[members]).query(flat, k=list(range(1, min(8, len(members)) + 1)))[1]].tolist()


def _checkins(visits: np.ndarray, kinds: np.ndarray, positions: np.ndarray) -> pd.DataFrame:
    user, place, hours = visits[np.argsort(visits[:, 2], kind="stable")].T
    local, at = FIRST_DAY + pd.to_timedelta((hours * 3600).round(), unit="s"), place.astype(int)
    return pd.DataFrame(
        {
            "user_id": [f"user-{number:.0f}" for number in user],
            "poi_id": [f"place-{number}" for number in at],
            "time": local.tz_localize("UTC"),
            "local_time": local,
            "category": kinds[at],
            "latitude": positions[at, 0],
            "longitude": positions[at, 1],
            "name": np.array([*VENUE_NAMES, ""], object)[np.minimum(at, VENUES)],
            "address": "",
        }
    )


def _events(shows: dict[int, int], positions: np.ndarray) -> pd.DataFrame:
    return events_table(
        [
            {
                "title": "Concert",
                "category": "Music",
                "venue": VENUE_NAMES[venue],
                "latitude": positions[venue, 0],
                "longitude": positions[venue, 1],
                "start": FIRST_DAY + timedelta(days=day, hours=19.5),
                "end": FIRST_DAY + timedelta(days=day, hours=22.5),
                "published": FIRST_DAY + timedelta(days=day - 45),
                "source": "synthetic",
            }
            for day, venue in shows.items()
        ]
    )
