"""The check-ins and corrections that a city has received."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from poi_dagster.common.files import digest
from poi_dagster.data.checkin import IDENTITY, Checkin, Identity, Sent
from poi_dagster.store.received.corrections import Correction, Corrections
from poi_dagster.store.received.database import CHECKINS, CLIENT_IDS, CORRECTIONS, Database, of_city

_READ = (
    sa.select(CHECKINS.c.number, *(CHECKINS.c[name] for name in Checkin._fields))
    .where(of_city(CHECKINS), CHECKINS.c.number.between(sa.bindparam("first"), sa.bindparam("last")))
    .order_by(CHECKINS.c.number)
)
_LAST_CORRECTION = sa.select(sa.func.max(CORRECTIONS.c.number)).where(of_city(CORRECTIONS))


class Received(Database):
    def add(self, sent: Sequence[Sent]) -> set[Identity]:
        """Returns those that were new, once all are on disk."""
        if not sent:
            return set()
        keys = [client_id and digest([checkin.user_id, client_id]) for checkin, client_id in sent]
        with self.writing() as connection:
            given = [{"key": key} for key in dict.fromkeys(keys) if key]
            unused, rows = {key for (key,) in self.insert(connection, CLIENT_IDS, given, "key")}, []
            for (checkin, _), key in zip(sent, keys, strict=True):
                if not key or key in unused:
                    unused.discard(key)
                    rows.append(checkin._asdict())
            return {(*row,) for row in self.insert(connection, CHECKINS, rows, *IDENTITY)}

    def read(self, after: int = 0, last: int = 2**62) -> tuple[list[Checkin], int]:
        """Those numbered above `after` and up to `last`, in order of arrival, and the highest number."""
        rows = self.rows(_READ, first=after + 1, last=last)
        return [Checkin(*row[1:]) for row in rows], rows[-1][0] if rows else after

    def state(self) -> tuple[int, int, int]:
        """The highest number, how many there are, and the sum of their times. It changes whenever they do."""
        totals = sa.select(sa.func.max(CHECKINS.c.number), sa.func.count(), sa.func.sum(CHECKINS.c.time))
        last, count, times = next(iter(self.rows(totals.where(of_city(CHECKINS)))), (0, 0, 0))
        return int(last or 0), count, int(times or 0)

    def latest_of(self, user_id: str) -> int | None:
        latest = sa.select(sa.func.max(CHECKINS.c.time)).where(
            of_city(CHECKINS), CHECKINS.c.user_id == user_id
        )
        return next((time for (time,) in self.rows(latest)), None)

    def corrections(self) -> Corrections:
        columns = CORRECTIONS.c["number", *Correction._fields]
        rows = self.rows(sa.select(*columns).where(of_city(CORRECTIONS)).order_by(CORRECTIONS.c.number))
        return Corrections(tuple(Correction(*row[1:]) for row in rows), rows[-1][0] if rows else 0)

    def last_correction(self) -> int:
        return next((number or 0 for (number,) in self.rows(_LAST_CORRECTION)), 0)

    def put_place(self, poi_id: str, fields: Mapping[str, Any]) -> None:
        with self.writing() as connection:
            self.insert(connection, CORRECTIONS, [Correction("place", poi_id, dict(fields))._asdict()])

    def delete(self, user_id: str, first: int, last: int) -> None:
        """The user's check-ins from one second to another, whether they were received or are in the source."""
        theirs = CHECKINS.c.user_id == user_id, CHECKINS.c.time.between(first, last)
        with self.writing() as connection:
            connection.execute(CHECKINS.delete().where(CHECKINS.c.city == self.city, *theirs))
            self.insert(connection, CORRECTIONS, [Correction.deletion(user_id, first, last)._asdict()])

    def adopt(self, corrections: Corrections) -> None:
        """Adds another city's, unless it has them all. This city need not be registered yet."""
        own = self.corrections().made
        if missing := [made._asdict() for made in corrections.made if made not in own]:
            with self.writing(must_exist=False) as connection:
                self.insert(connection, CORRECTIONS, missing)

    def erase(self, is_forgotten: Callable[[str], bool]) -> None:
        """Deletes these users' check-ins, and leaves no copy of any deleted one."""
        users = self.rows(sa.select(CHECKINS.c.user_id).where(of_city(CHECKINS)).distinct())
        if gone := [user_id for (user_id,) in users if is_forgotten(user_id)]:
            with self.writing() as connection:
                connection.execute(
                    CHECKINS.delete().where(CHECKINS.c.city == self.city, CHECKINS.c.user_id.in_(gone))
                )
        self.vacuum()

    def try_writing(self) -> None:
        """Raises `StoreUnavailable` if a check-in could not be stored now."""
        with self.writing() as connection:
            self.insert(connection, CLIENT_IDS, [{"key": ""}])
            connection.execute(
                CLIENT_IDS.delete().where(CLIENT_IDS.c.city == self.city, CLIENT_IDS.c.key == "")
            )
