"""The record of a city's forgotten users. It holds a hash of each id, and never the id."""

from dataclasses import dataclass

import pandas as pd

from poi_dagster.common.files import digest, read_json, write_json
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.store.home import Home

RECORD = "forgotten.json"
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
    """Those who are out of the answers, and not yet out of every file."""

    @classmethod
    def read(cls, home: Home, city: str) -> "Forgotten":
        file = home.folder(city) / RECORD
        try:
            record = read_json(file)
            return cls(city, frozenset(record["hashes"]), frozenset(record["pending"]))
        except FileNotFoundError:
            return cls(city)
        except (DamagedFile, KeyError, TypeError):
            raise PoiError(
                f"{file} is damaged; restore it, or delete it and give `poi forget` each of its users again."
            ) from None

    def __contains__(self, user_id: str) -> bool:
        return bool(self.hashes) and self.hash_of(user_id) in self.hashes

    def hash_of(self, user_id: str) -> str:
        return digest(["forgotten", self.city, user_id])

    def among(self, user_ids: pd.Series) -> pd.Series:
        """Whether each is forgotten."""
        return user_ids.isin([user_id for user_id in user_ids.unique() if str(user_id) in self])

    def left_out_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[~self.among(table["user_id"])].reset_index(drop=True) if self.hashes else table

    def save(self, home: Home) -> None:
        """Call it holding the city's lock `forgotten`."""
        record = {"hashes": sorted(self.hashes), "pending": sorted(self.pending)}
        write_json(home.folder(self.city) / RECORD, record)


def record_forgotten(home: Home, city: str, user_id: str) -> None:
    """Takes the user out of every later answer. `erase` then takes them out of the files."""
    with home.lock(city, "forgotten"):
        before = Forgotten.read(home, city)
        added = {before.hash_of(user_id)}
        Forgotten(city, before.hashes | added, before.pending | added).save(home)
    home.cache("llm", city).forget(user_id)


def record_erased(home: Home, erased: Forgotten) -> None:
    with home.lock(erased.city, "forgotten"):
        now = Forgotten.read(home, erased.city)
        Forgotten(now.city, now.hashes, now.pending - erased.hashes).save(home)
