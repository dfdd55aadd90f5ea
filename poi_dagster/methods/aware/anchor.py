"""What a user's history says, with recent visits counting most: stage (i) of AWARE's section 3.1.1."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.visits import PARTS_OF_DAY, Visits, clock, part_of_day
from poi_dagster.data.words import counted, listing, plain

HALF_LIFE_VISITS = 20


@dataclass(frozen=True)
class Subject:
    """Whom a text is about, and when it is written."""

    user_id: str
    history: Visits
    now: datetime
    """The city's wall clock."""
    catalog: Catalog


@dataclass(frozen=True)
class Anchor:
    area: str
    country: str
    interests: list[str]
    points: NDArray[np.float64]
    """[place, xyz]: where the user spends time."""
    sentences: list[str]


def anchor_of(subject: Subject) -> Anchor:
    history, catalog = subject.history, subject.catalog
    if not len(history):
        return city_anchor(catalog, ["This text draws on no check-in of the user."])
    weights = 0.5 ** (np.arange(len(history))[::-1] / HALF_LIFE_VISITS)
    areas, categories = catalog.areas[history.place], catalog.categories[history.place]
    area = _heaviest(areas, weights)[0]
    interests = [name for name in _heaviest(categories, weights) if name][:3]
    part = _heaviest(part_of_day(history.local), weights)[0]
    places = np.array(_heaviest(history.place, weights)[:10])
    sentences = [
        f"Weighing recent visits most, this user is mainly in {plain(area)} "
        f"({(areas == area).sum():,} of {counted(len(history), 'check-in')} up to "
        f"{clock(history.local[-1]):%d %B}) and is most active "
        f"{'at' if part == 0 else 'in the'} {PARTS_OF_DAY[part]}."
    ]
    if interests:
        kinds = [f"{plain(name)} ({counted(int((categories == name).sum()), 'visit')})" for name in interests]
        sentences.append(f"The likeliest next {'stops are' if kinds[1:] else 'stop is'} {listing(kinds)}.")
    return Anchor(area, catalog.countries[places[0]], interests, catalog.points[places], sentences)


def city_anchor(catalog: Catalog, sentences: list[str]) -> Anchor:
    """For a text about nobody in particular: the area with the most places."""
    place = catalog.central_place
    return Anchor(catalog.areas[place], catalog.countries[place], [], catalog.points[[place]], sentences)


def _heaviest(values: NDArray, weights: NDArray[np.float64]) -> list:
    codes, distinct = pd.factorize(values)
    return distinct[np.argsort(-np.bincount(codes, weights), kind="stable")].tolist()
