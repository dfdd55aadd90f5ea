"""What a city has been told beside check-ins: those to leave out, users to merge, and places and events to change."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.checkin import IDENTITY
from poi_dagster.data.opening_hours import OPENING_HOURS
from poi_dagster.data.place_fields import ONLY_MARKED, PLACE_FIELDS, with_details_of
from poi_dagster.data.visits import seconds

FLAGS = ["closed", "private"]
EVER = -(2**62)
SentEvents = Mapping[str, Mapping[str, Any]]
"""By id, the columns of the table `events`. Times are ISO text, on the city's wall clock."""


class Correction(NamedTuple):
    kind: str
    """`deletion`, `merge`, `place` or `event`."""
    key: str
    """A hash of the user's id, or the guest's, the place's or the event's id."""
    value: Any
    """The first and last second that are deleted, the account's id, or the fields. None cancels an event."""

    @classmethod
    def deletion(cls, user_id: str, first: int, last: int) -> "Correction":
        return cls("deletion", person(user_id), [first, last])


@dataclass(frozen=True)
class Corrections:
    """They are applied to the source and to every release, so neither a rollback nor a new run undoes one."""

    made: tuple[Correction, ...] = ()
    """Oldest first."""
    last: int = 0
    """The number of the latest."""

    @property
    def of_checkins(self) -> tuple[Correction, ...]:
        """All but the events, which change no check-in."""
        return tuple(correction for correction in self.made if correction.kind != "event")

    @property
    def version(self) -> str | None:
        return digest(self.of_checkins) if self.of_checkins else None

    def events(self, earlier: SentEvents | None = None) -> SentEvents:
        """Those that stand once these have followed the `earlier` ones."""
        latest = {**(earlier or {}), **{event_id: fields for _, event_id, fields in self._of("event")}}
        return {event_id: latest[event_id] for event_id in sorted(latest) if latest[event_id]}

    @property
    def changes_events(self) -> bool:
        return bool(self._of("event"))

    @property
    def places(self) -> dict[str, dict[str, Any]]:
        """The fields that are set, by id."""
        places: dict[str, dict[str, Any]] = {}
        for _, poi_id, fields in self._of("place"):
            places[poi_id] = places.get(poi_id, {}) | fields
        return places

    @property
    def deletions(self) -> list[tuple[str, int, int]]:
        """For each, what `person` gives for its user, and its first and last second."""
        return [(key, first, last) for _, key, (first, last) in self._of("deletion")]

    @property
    def merges(self) -> list[tuple[str, str]]:
        """For each, the guest's id and the account's."""
        return [(guest, account) for _, guest, account in self._of("merge")]

    def applied(
        self, checkins: pd.DataFrame, listed: pd.DataFrame | None
    ) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """The check-ins and the list of places, corrected. Add received check-ins after: they may be sent again."""
        if self.places:
            listed = self.put_in(listed)
            checkins = with_details_of(listed, checkins)
        return self._merged(self._without_deleted(checkins)), listed

    def put_in(self, listed: pd.DataFrame | None) -> pd.DataFrame:
        """The list of places, corrected."""
        index, is_listed = pd.Index(places := self.places, name="poi_id"), pd.Series(dtype=bool)
        put = pd.DataFrame(list(places.values()), index, [*PLACE_FIELDS, *FLAGS, OPENING_HOURS], object)
        if listed is not None:
            is_listed = ~listed.get(ONLY_MARKED, pd.Series(False, listed.index))
            put = put.combine_first(listed.astype(object)).reindex(listed.index.union(index, sort=False))
        details = put[PLACE_FIELDS].astype({"latitude": float, "longitude": float})
        if put[OPENING_HOURS].notna().any():
            details[OPENING_HOURS] = put[OPENING_HOURS]
        is_listed = is_listed.reindex(put.index, fill_value=False) | details["latitude"].notna()
        return details.join(put[FLAGS].eq(True)).assign(**{ONLY_MARKED: ~is_listed})

    def _without_deleted(self, checkins: pd.DataFrame) -> pd.DataFrame:
        if not (deletions := self.deletions):
            return checkins
        rows = {person(str(user_id)): own for user_id, own in checkins.groupby("user_id").indices.items()}
        times, is_kept = seconds(checkins["time"]), np.ones(len(checkins), bool)
        for key, first, last in deletions:
            if (own := rows.get(key)) is not None:
                is_kept[own] &= (times[own] < first) | (times[own] > last)
        return checkins[is_kept].reset_index(drop=True)

    def _merged(self, checkins: pd.DataFrame) -> pd.DataFrame:
        accounts, users = accounts_after(self.merges), checkins["user_id"]
        if not accounts or not (is_moved := users.isin(accounts)).any():
            return checkins
        merged = checkins.assign(user_id=users.mask(is_moved, users.map(accounts)))
        # An app may have stored one visit under both ids.
        repeats = merged[IDENTITY].assign(time=seconds(merged["time"])).duplicated()
        repeats &= merged["user_id"].isin(merged.loc[is_moved, "user_id"])
        # Once a release has these rows under the account, its deletions cover them. So they must from the start.
        return self._without_deleted(merged[~repeats].reset_index(drop=True))

    def _of(self, kind: str) -> list[Correction]:
        return [correction for correction in self.made if correction.kind == kind]


def with_sent_events(table: pd.DataFrame, sent: SentEvents) -> pd.DataFrame:
    """The table's own events and the sent ones, which alone have an `id`. Any that it had of those are replaced."""
    if "id" in table:
        table = table[table["id"].isna()].drop(columns="id")
    if not sent:
        return table
    rows = pd.DataFrame(list(sent.values()), columns=table.columns).astype(table.dtypes).assign(id=list(sent))
    return pd.concat([table, rows], ignore_index=True) if len(table) else rows


def accounts_after(merges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """By each guest's id, the account at the end of their chain of merges.

    Two records that were joined may disagree. The earlier merge then stands.
    """
    accounts: dict[str, str] = {}

    def last(user_id: str) -> str:
        while user_id in accounts:
            user_id = accounts[user_id]
        return user_id

    for guest, account in merges:
        if guest not in accounts and last(account) != guest:
            accounts[guest] = account
    return {guest: last(guest) for guest in accounts}


def person(user_id: str) -> str:
    """What stands for the user in a deletion."""
    return digest(["corrected", user_id])
