"""The record of a city's forgotten users. It holds a hash of each id, and never the id."""

from dataclasses import dataclass, replace

import pandas as pd

from poi_dagster.common.files import digest, read_json, write_json
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.store.home import Home
from poi_dagster.store.received.corrections import EVER

RECORD = "forgotten.json"
ERASED = "erased.signal"
"""It is written anew after each erasure."""
STILL_IN_WEIGHTS = (
    "Weights that were trained with their check-ins are now stale, and stay in service until `poi run {city}` "
    "replaces them; `poi prune {city} --keep 1` then removes them."
)


@dataclass(frozen=True)
class Forgotten:
    """The record as it was at one moment."""

    city: str
    hashes: frozenset[str] = frozenset()
    pending: frozenset[str] = frozenset()
    """Those who are out of the answers, and not yet out of every file. `HASH:SECOND` stands for a past up to then."""
    origins: frozenset[str] = frozenset()
    """The cities whose records it took over. Their names are in those hashes."""

    @classmethod
    def read(cls, home: Home, city: str) -> "Forgotten":
        file = home.folder(city) / RECORD
        try:
            record = {"origins": ()} | read_json(file)
            return cls(city, *(frozenset(record[name]) for name in ("hashes", "pending", "origins")))
        except FileNotFoundError:
            return cls(city)
        except (DamagedFile, KeyError, TypeError):
            raise PoiError(
                f"{file} is damaged; restore it, or delete it and give `poi forget` each of its users again."
            ) from None

    def __contains__(self, user_id: str) -> bool:
        cities = (self.city, *self.origins) if self.hashes else ()
        return any(_hash(city, user_id) in self.hashes for city in cities)

    def left_out_of(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.hashes:
            return table
        theirs = [user_id for user_id in table["user_id"].unique() if str(user_id) in self]
        return table[~table["user_id"].isin(theirs)].reset_index(drop=True)

    def erased_until(self, user_id: str) -> float:
        """The last second of the user's that no file may keep."""
        if user_id in self:
            return float("inf")
        start = f"{_hash(self.city, user_id)}:"
        return max((int(past[len(start) :]) for past in self.pending if past.startswith(start)), default=EVER)

    def save(self, home: Home) -> None:
        """Call it holding the city's lock `forgotten`."""
        record = {name: sorted(getattr(self, name)) for name in ("hashes", "pending", "origins")}
        write_json(home.folder(self.city) / RECORD, record)


def record_forgotten(home: Home, city: str, user_id: str, until: int | None) -> None:
    """Marks the user, or only their check-ins up to `until`, for `Erasure` to take out of the files."""
    with home.lock(city, "forgotten"):
        now, hashed = Forgotten.read(home, city), _hash(city, user_id)
        if until is None:
            replace(now, hashes=now.hashes | {hashed}, pending=now.pending | {hashed}).save(home)
        else:
            replace(now, pending=now.pending | {f"{hashed}:{until}"}).save(home)
    home.cache("llm", city).forget(user_id)


def record_erased(home: Home, erased: Forgotten) -> None:
    with home.lock(erased.city, "forgotten"):
        now = Forgotten.read(home, erased.city)
        replace(now, pending=now.pending - erased.pending).save(home)


def carry_over(home: Home, origin: str, city: str) -> None:
    """Gives a city that is made like another that one's forgotten users and corrections."""
    from poi_dagster.store.received.log import Received  # SQLAlchemy is slow to import

    theirs = Forgotten.read(home, origin)
    with home.lock(city, "forgotten"):
        if theirs.hashes - (own := Forgotten.read(home, city)).hashes:
            origins = own.origins | theirs.origins | {origin}
            replace(own, hashes=own.hashes | theirs.hashes, origins=origins).save(home)
        Received(home, city).adopt(Received(home, origin).corrections())


def _hash(city: str, user_id: str) -> str:
    return digest(["forgotten", city, user_id])
