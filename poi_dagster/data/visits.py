"""One user's check-ins as arrays."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

HOUR = 3600
DAY = 24 * HOUR
DAY_TURNS = 4 * HOUR
"""For habits, days turn at 04:00, so that a night out belongs to its evening."""
SAME_OUTING = 3 * HOUR
"""A check-in that comes sooner than this after another belongs to the same outing."""
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
PARTS_OF_DAY = ("night", "morning", "afternoon", "evening")


@dataclass(frozen=True, slots=True)
class Visits:
    """Check-ins, oldest first. Times are epoch seconds; `local` reads the wall clock as if it were UTC."""

    place: NDArray[np.int32]
    time: NDArray[np.int64]
    local: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Visits":
        return Visits(self.place[rows], self.time[rows], self.local[rows])

    def latest(self, count: int) -> "Visits":
        return self if len(self.place) <= count else self[-count:]

    def with_more(self, *more: tuple[int, int, int]) -> "Visits":
        """Each is a place, a time and a clock. It comes after any others of its second."""
        place, time, local = np.array(more, np.int64).T
        places = np.append(self.place, place.astype(np.int32))
        both = Visits(places, np.append(self.time, time), np.append(self.local, local))
        return both[np.argsort(both.time, kind="stable")]


def seconds(times: pd.Series) -> NDArray[np.int64]:
    """A column of time stamps, with or without a zone, as epoch seconds."""
    return times.dt.as_unit("s").astype("int64").to_numpy()


def clock(epoch_seconds: int) -> datetime:
    """Epoch seconds as a date and time with no zone."""
    return datetime(1970, 1, 1) + timedelta(seconds=int(epoch_seconds))


def hour_of(local: NDArray[np.int64] | int) -> NDArray[np.int64]:
    return np.asarray(local) % DAY // HOUR


def weekday_of(local: NDArray[np.int64] | int) -> NDArray[np.int64]:
    """Monday is 0. The epoch began on a Thursday."""
    return (np.asarray(local) // DAY + 3) % 7


def part_of_day(local: NDArray[np.int64] | int) -> NDArray[np.int64]:
    """An index into `PARTS_OF_DAY`, six hours each."""
    return hour_of(local) // 6


def moment(local: int) -> str:
    when = clock(local)
    return f"{WEEKDAYS[when.weekday()]} {when:%Y-%m-%d %H:%M}"
