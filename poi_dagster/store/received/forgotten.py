"""A city's forgotten users. Its record holds a hash of each id, and never the id."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.store.home import Home
from poi_dagster.store.received.accounts import accounts_in, move_rows, with_guests
from poi_dagster.store.received.corrections import EVER
from poi_dagster.store.received.feedback import latest_second
from poi_dagster.store.received.log import Received, add_corrections, corrections_after, delete_checkins
from poi_dagster.store.record import Session

FORGOTTEN, ERASURES = "forgotten", "erasures"
"""Entries of the record. The second counts the erasures and restores that have changed the city's files."""
_FIELDS = ("hashes", "pending", "origins", "places")
STILL_IN_WEIGHTS = (
    "Weights that were trained with their check-ins are now stale, and stay in service until `poi run {city}` "
    "replaces them; `poi prune {city} --keep 1` then removes them."
)


@dataclass(frozen=True)
class Forgotten:
    """As they were at one moment."""

    city: str
    hashes: frozenset[str] = frozenset()
    pending: frozenset[str] = frozenset()
    """Those who are out of the answers, and not yet out of every file. `HASH:SECOND` stands for a past up to then."""
    origins: frozenset[str] = frozenset()
    """The cities whose records it took over. Their names are in those hashes."""
    places: frozenset[str] = frozenset()
    """The corrected places that those who are pending have been to."""

    @classmethod
    def read(cls, home: Home, city: str) -> "Forgotten":
        with home.record(city).reading() as session:
            return cls.of(session)

    @classmethod
    def of(cls, session: Session) -> "Forgotten":
        return cls.parsed(session.sql.city, session.get(FORGOTTEN))

    @classmethod
    def parsed(cls, city: str, stored: Mapping[str, Iterable[str]] | None) -> "Forgotten":
        return cls(city, *(frozenset((stored or {}).get(name, ())) for name in _FIELDS))

    def joined(self, other: "Forgotten") -> "Forgotten":
        """With those of another record of the same city."""
        return Forgotten(self.city, *(getattr(self, name) | getattr(other, name) for name in _FIELDS))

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

    def save(self, session: Session) -> None:
        session.put(FORGOTTEN, {name: sorted(getattr(self, name)) for name in _FIELDS})


def record_forgotten(home: Home, city: str, user_id: str, until: int | None, places: Collection[str]) -> None:
    """Takes the user, or only their feedback and their check-ins up to `until`, out of every later answer.

    The same goes for the guests who were merged into them.
    """
    with home.record(city).writing(create=True) as session:
        if until is not None:
            until = max(until, latest_second(session, user_id) or until)
            delete_checkins(session, user_id, EVER, until)
        for one in (user_ids := with_guests(session, user_id)):
            mark_for_erasure(session, one, until, places)
    for one in () if home.is_read_only else user_ids:
        home.cache("llm", city).forget(one)


def mark_for_erasure(session: Session, user_id: str, until: int | None, places: Iterable[str]) -> None:
    """For `Erasure` to take out of the files. `places` are those that they have been to."""
    now, hashed = Forgotten.of(session), _hash(session.sql.city, user_id)
    now = replace(now, places=now.places | (corrections_after(session).places.keys() & set(places)))
    if until is None:
        replace(now, hashes=now.hashes | {hashed}, pending=now.pending | {hashed}).save(session)
    else:
        replace(now, pending=now.pending | {f"{hashed}:{until}"}).save(session)


def have_reloaded(session: Session) -> None:
    """For when the city's files have changed. Methods hold some in memory, so whoever serves it loads it again."""
    session.put(ERASURES, (session.get(ERASURES) or 0) + 1)


def record_erased(home: Home, erased: Forgotten) -> None:
    with home.record(erased.city).writing() as session:
        pending = (now := Forgotten.of(session)).pending - erased.pending
        replace(now, pending=pending, places=now.places if pending else frozenset()).save(session)


def carry_over(home: Home, origin: str, city: str) -> None:
    """Gives a city that is made like another that one's forgotten users and corrections. It need not be registered."""
    theirs, corrections = Forgotten.read(home, origin), Received(home, origin).corrections().made
    if not theirs.hashes and not corrections:
        return
    home.create()
    with home.record(city).writing(create=True) as session:
        if theirs.hashes - (own := Forgotten.of(session)).hashes:
            origins = own.origins | theirs.origins | {origin}
            replace(own, hashes=own.hashes | theirs.hashes, origins=origins).save(session)
        made = corrections_after(session).made
        add_corrections(session, [correction for correction in corrections if correction not in made])
        move_rows(session, accounts_in(session))


def _hash(city: str, user_id: str) -> str:
    return digest(["forgotten", city, user_id])
