"""A city as it is now: its release, with the check-ins received since, and without its forgotten users."""

import copy
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from poi_dagster.assets.data import PLACES
from poi_dagster.checkins.checkin import Checkin, checkin_table, with_received
from poi_dagster.checkins.present import Present
from poi_dagster.checkins.query import Query
from poi_dagster.errors import BadField, UnknownUser
from poi_dagster.live.forgotten import RECORD, Forgotten
from poi_dagster.live.received import Identity, Received
from poi_dagster.serving.answers import Answers
from poi_dagster.serving.city import ServedCity
from poi_dagster.serving.filters import Filters, place_filter
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases

MOST_ADDED_SINGLY = 2000
"""With more unseen check-ins than this, it is faster to build the crowd again."""
FileVersion = tuple[int, int] | None


class Receipt(NamedTuple):
    """What became of some check-ins."""

    stored: int
    duplicates: int
    """The city already had one of that user, place and second."""
    forgotten: int
    """Their users are forgotten, so they were not kept."""


class Seen(NamedTuple):
    """How far the received check-ins have been read."""

    last: int
    signal: FileVersion


class LiveCity:
    """It keeps to one release and one record of forgotten users, and says when either has changed.

    Args:
        home: Where the city is kept.
        city: Its name.
        services: By resource key, in place of the defaults.
    """

    forgotten: Forgotten
    present: Present
    _record_version: FileVersion

    def __init__(self, home: Home, city: str, services: Mapping[str, Any] | None = None) -> None:
        releases = Releases(home, city)
        self._pointer, self._record = releases.pointer, home.folder(city) / RECORD
        self.release_version = file_version(self._pointer)
        self.city = ServedCity(home, city, releases.require(), services)
        self.answers, self.received = Answers(self.city), Received(home, city)
        checkins = self.city.newest("checkins")
        self._released, self._listed = checkins.table(), checkins.optional_table(PLACES)
        self._catalog = self.city.require("poi_catalog").table()
        self._gather()

    def has_new_release(self) -> bool:
        return file_version(self._pointer) != self.release_version

    def has_more_forgotten(self) -> bool:
        if (version := file_version(self._record)) == self._record_version:
            return False
        if Forgotten.read(self.city.home, self.city.city).hashes != self.forgotten.hashes:
            return True
        self._record_version = version
        return False

    def gathered_again(self) -> Self:
        """A copy without the users who were forgotten since. It reads no artifact, as those are being rewritten."""
        other = copy.copy(self)
        other._gather()
        return other

    def has_unseen(self) -> bool:
        """Whether a process on this machine has received more. Only `unseen` tells of those on others."""
        return file_version(self.received.signal) != self.seen.signal

    def unseen(self) -> tuple[list[Checkin], Seen]:
        """The received check-ins that it lacks, from any process, and the value for `seen` once they are added."""
        signal = file_version(self.received.signal)
        checkins, last = self.received.read(self.seen.last)
        return [checkin for checkin in checkins if checkin.user_id not in self.forgotten], Seen(last, signal)

    def catch_up(self) -> None:
        checkins, seen = self.unseen()
        if len(checkins) > MOST_ADDED_SINGLY:
            self._gather()
        else:
            self.present.add(checkins)
            self.seen = seen

    def to_store(self, checkins: Sequence[Checkin]) -> list[Checkin]:
        return [c for c in checkins if c.user_id not in self.forgotten and not self.present.has(c)]

    def receipt(self, checkins: Sequence[Checkin], stored: set[Identity]) -> Receipt:
        """Takes these check-ins out of `stored`, so that no other receipt counts them too."""
        own = stored & {checkin[:3] for checkin in checkins}
        stored -= own
        skipped = sum(checkin.user_id in self.forgotten for checkin in checkins)
        return Receipt(len(own), len(checkins) - len(own) - skipped, skipped)

    def query(
        self,
        user_id: str,
        more: Sequence[Checkin],
        at: datetime | None,
        after: datetime | None,
        filters: Filters,
        must_be_known: bool = True,
    ) -> Query:
        """For a user's check-ins and `more`. The id may be empty if it need not be known."""
        # A forgotten id must not lead to a text that was written about its user.
        known_as, present = "" if user_id in self.forgotten else user_id, self.present.with_places_of(more)
        visits = present.visits(known_as, more)
        if must_be_known and not len(visits):
            raise UnknownUser(
                f"{self.city.city} has no user '{user_id}'; check the id, or give their check-ins with --history.",
                "user_id",
            )
        allowed = place_filter(present.catalog, present.guard, filters)
        return present.query(known_as, visits, moment(at, after), at is not None, allowed)

    def _gather(self) -> None:
        self._record_version = file_version(self._record)
        self.forgotten = Forgotten.read(self.city.home, self.city.city)
        self.seen = Seen(0, None)
        received, self.seen = self.unseen()
        rows = self.forgotten.left_out_of(
            with_received(self._released, checkin_table(received), self._listed)
        )
        self.present = Present(self._catalog, self._listed, rows, self.city.settings.protocol)


def moment(at: datetime | None, after: datetime | None) -> datetime | None:
    if at is not None and after is not None:
        raise BadField(
            "--at says when the next check-in comes, and --after that this is unknown; give only one.",
            "after",
        )
    return after if at is None else at


def file_version(file: Path) -> FileVersion:
    """It changes whenever the file is replaced."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
