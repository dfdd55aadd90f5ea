"""A city as it is now: its release, with what it has received since, and without its forgotten users."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from poi_dagster.data.catalog_table import listed_catalog
from poi_dagster.data.checkin import Checkin, Identity, Sent, checkin_table, with_received
from poi_dagster.data.events.calendar import events_table
from poi_dagster.data.feedback import Report, Standings
from poi_dagster.data.present import Present, Relisting
from poi_dagster.data.readers.checks import usual_start
from poi_dagster.data.visits import DAY, seconds
from poi_dagster.errors import UnknownCity
from poi_dagster.methods.registry import Methods
from poi_dagster.serving.answers import Answers
from poi_dagster.serving.completing import known_id
from poi_dagster.serving.paging import FirstPages
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.home import Home
from poi_dagster.store.received.corrections import (
    EVER,
    Correction,
    Corrections,
    SentEvents,
    person,
    with_sent_events,
)
from poi_dagster.store.received.feedback import Changes, apply_changes, changes_after
from poi_dagster.store.received.forgotten import ERASURES, Forgotten
from poi_dagster.store.received.log import Received, checkins_after, corrections_after
from poi_dagster.store.received.merging import Merged, merge
from poi_dagster.store.received.recovery import from_copy
from poi_dagster.store.record import Session
from poi_dagster.store.releases import Release, Releases, stored_as_served
from poi_dagster.store.tables import PLACES
from poi_dagster.store.trials import PROMOTED_METHOD, TRIAL, trial_of

MOST_ADDED_SINGLY = 2000
"""With more unseen check-ins than this, it is faster to build the crowd again."""
LIVE_WITHIN = 365 * DAY
"""A city is live if it has received a check-in this recent. Older ones are a replay of the past."""


class Receipt(NamedTuple):
    """What became of some check-ins, or of some feedback."""

    stored: int
    duplicates: int
    """The city already had them. Check-ins are the same if their user, place and second are, or their user and `id`."""
    forgotten: int
    """Their users are forgotten, so they were not kept."""


class Seen(NamedTuple):
    """How far a city's record has been read."""

    signal: bytes = b""
    record: tuple[str, int] = ("", 0)
    """Which record it was. One that has been restored counts as another."""
    revision: int = -1
    last_checkin: int = 0
    last_correction: int = 0
    last_feedback: int = 0
    serving: Any = None
    """It changes with the release in service, a trial, a promoted method, and each erasure, which changes files."""


class Unseen(NamedTuple):
    """What the record has, from any process, that a `LiveCity` lacks."""

    seen: Seen
    checkins: list[Checkin]
    corrections: Corrections
    forgotten: Forgotten
    feedback: Changes
    needs_gathering: bool


class LiveCity:
    """It keeps to one release, and says when another is in service.

    Args:
        home: Where the city is kept.
        city: Its name.
        services: By resource key, in place of the defaults.
        methods: The code of each method, as for `ServedCity`.
        release: In place of the one in service, for a side of a trial.
    """

    forgotten: Forgotten
    present: Present
    sent_events: SentEvents
    standings: dict[str, Standings]
    """What each user's feedback comes to. One who was only shown places, and none of them often, has no entry."""
    start: float
    """When the city's check-ins begin."""
    _seen: Seen
    _users: dict[str, str]
    """Their ids, by what stands for them in a deletion. It is filled when one comes."""
    _deleted: dict[str, set[tuple[int, int]]]
    """The first and last second of each deletion, by what stands for its user."""
    _latest_received: int
    _expected: tuple[Mapping[str, Any], Relisting] | None
    """A correction of places that is about to come, and what it leads to."""

    def __init__(
        self,
        home: Home,
        city: str,
        services: Mapping[str, Any] | None = None,
        methods: Methods | None = None,
        release: Release | None = None,
    ) -> None:
        self.received = Received(home, city)
        with self.received.reading() as session:
            self._loaded, self.trial = _serving(session), trial_of(session)
        self.city = ServedCity(home, city, release or Releases(home, city).require(), services, methods)
        self.answers, self.first_pages = Answers(self.city), FirstPages()
        checkins = self.city.newest("checkins")
        self._released, self._listed = checkins.table(), checkins.optional_table(PLACES)
        self._events = events.table() if (events := self.city.served("events")) else events_table([])
        self._catalog = self.city.require("poi_catalog").table() if self.city.methods else None
        self._is_bounded = not self.city.methods or self.city.facts("trajectories").get(
            "bounds_people", False
        )
        self._gather()

    def has_new_release(self) -> bool:
        """As of the last time that it caught up."""
        return bool(self._seen.serving != self._loaded)

    def gathered_again(self) -> Self:
        """A copy with all that has changed since. It reads no artifact, as those may be being rewritten."""
        other = copy.copy(self)
        other._gather()
        return other

    def has_unseen(self) -> bool:
        """Whether a process on this machine has received more. Only `unseen` tells of those on others."""
        return self.received.stamps.signal() != self._seen.signal

    def unseen(self) -> Unseen:
        return self._after(self._seen, self.forgotten)

    def withdrawn(self) -> Unseen | None:
        """For when the record cannot be read: the users, check-ins and places that its copy takes out, if any."""
        (forgotten, corrections), catalog = from_copy(self.received), self.present.catalog
        made = [
            Correction("deletion", key, (first, last))
            for key, first, last in corrections.deletions
            if (first, last) not in self._deleted.get(key, ())
        ]
        made += [
            Correction("place", poi_id, {"private": True})
            for poi_id, fields in corrections.places.items()
            if fields.get("private") and poi_id in catalog and not catalog.is_private(poi_id)
        ]
        if not made and forgotten.hashes <= self.forgotten.hashes:
            return None
        # As if of another record, so that all is read again once it can be.
        seen = self._seen._replace(record=Seen().record)
        return Unseen(seen, [], Corrections(tuple(made)), self.forgotten.joined(forgotten), {}, False)

    def takes_out_or_corrects(self, unseen: Unseen) -> bool:
        return bool(unseen.corrections.made) or unseen.forgotten.hashes != self.forgotten.hashes

    def expect_place(self, poi_id: str, fields: Mapping[str, Any]) -> None:
        """Does most of the work of taking this correction in. Others may read and change `present` meanwhile."""
        corrections = Corrections((Correction("place", poi_id, fields),))
        self._expected = corrections.places, self.present.relisting(corrections.put_in, [poi_id])

    def take_in(self, unseen: Unseen) -> None:
        """For what needs no gathering. Nothing may read `present` meanwhile."""
        if places := unseen.corrections.places:
            expected, self._expected = self._expected, None
            if expected and expected[0] == places and expected[1].before is self.present.catalog:
                self.present.relist(expected[1])
            else:
                self.present.relist(self.present.relisting(unseen.corrections.put_in, list(places)))
        if unseen.corrections.changes_events:
            self._set_events(unseen.corrections.events(self.sent_events))
        # These check-ins are still in the record, so they came after any deletion that covers them.
        if deletions := unseen.corrections.deletions:
            if any(key not in self._users for key, *_ in deletions):
                unhashed = {*self.present.user_ids, *self.standings}.difference(self._users.values())
                self._users |= {person(user_id): user_id for user_id in unhashed}
            spans = [(self._users[key], first, last) for key, first, last in deletions if key in self._users]
            self.present.delete(spans)
            for user_id in (user_id for user_id, first, _ in spans if first == EVER):
                self.standings.pop(user_id, None)
        if unseen.forgotten.hashes != self.forgotten.hashes:
            gone = filter(unseen.forgotten.__contains__, self.present.user_ids)
            self.present.delete([(user_id, EVER, -EVER) for user_id in gone])
            for user_id in list(filter(unseen.forgotten.__contains__, self.standings)):
                del self.standings[user_id]
        for guest, account in unseen.corrections.merges:
            self.present.merge(guest, account)
            self.standings.pop(guest, None)
        if unseen.checkins:
            self.present.add(unseen.checkins)
        self._mark_seen(unseen)

    def caught_up(self) -> Self:
        if (unseen := self.unseen()).needs_gathering:
            return self.gathered_again()
        self.take_in(unseen)
        return self

    def _set_events(self, sent: SentEvents) -> None:
        self.present.set_events(with_sent_events(self._events, sent))
        self.sent_events = sent

    def _mark_seen(self, unseen: Unseen) -> None:
        self._seen, self.forgotten = unseen.seen, unseen.forgotten
        apply_changes(self.standings, unseen.feedback)
        for key, first, last in unseen.corrections.deletions:
            self._deleted.setdefault(key, set()).add((first, last))
        self._latest_received = max([self._latest_received, *(checkin.time for checkin in unseen.checkins)])

    def to_store(self, sent: Sequence[Sent]) -> list[Sent]:
        return [
            one
            for one in sent
            if one.checkin.user_id not in self.forgotten and not self.present.has(one.checkin)
        ]

    def receipt(self, sent: Sequence[Sent], stored: set[Identity]) -> Receipt:
        """Takes these check-ins out of `stored`, so that no other receipt counts them too."""
        own = stored & {one.checkin[:3] for one in sent}
        stored -= own
        skipped = sum(one.checkin.user_id in self.forgotten for one in sent)
        return Receipt(len(own), len(sent) - len(own) - skipped, skipped)

    def add_feedback(self, batches: Sequence[Sequence[Report]]) -> list[Receipt]:
        """Stores them in one commit. They count once it has caught up."""
        kept = [[one for one in batch if one.user_id not in self.forgotten] for batch in batches]
        are_new = iter(self.received.add_feedback([one for batch in kept for one in batch]))
        counts = [sum(islice(are_new, len(batch))) for batch in kept]
        return [
            Receipt(count, len(own) - count, len(batch) - len(own))
            for batch, own, count in zip(batches, kept, counts, strict=True)
        ]

    def merging(self, user_id: str, guest: str) -> Callable[[], Merged]:
        """What stores the merge. It reads nothing of `present`, so any thread may call it."""
        user_id, guest = known_id(user_id, self.present), known_id(guest, self.present)
        return partial(merge, self.received, user_id, guest, len(self.present.checkins(guest)))

    @property
    def places_version(self) -> str:
        """It changes with each correction, and when check-ins make a place public."""
        return f"{self._seen.last_correction}.{np.count_nonzero(self.present.public)}"

    @property
    def is_live(self) -> bool:
        """Whether a question with no time means now."""
        return not self.city.methods or self._latest_received > time.time() - LIVE_WITHIN

    def _after(self, seen: Seen, forgotten: Forgotten) -> Unseen:
        signal, corrections = self.received.stamps.signal(), Corrections((), seen.last_correction)
        with self.received.reading() as session:
            if session.head is None:
                raise UnknownCity(f"{self.city.city} has been deleted.", "city")
            record, revision, serving = (
                (session.head.id, self.received.restores),
                session.head.revision,
                seen.serving,
            )
            if (record, revision) != (seen.record, seen.revision):
                corrections = corrections_after(session, seen.last_correction)
                forgotten, serving = Forgotten.of(session), _serving(session)
            checkins, last = checkins_after(session, seen.last_checkin)
            changes, last_feedback = changes_after(session, seen.last_feedback)
        kept = [checkin for checkin in checkins if checkin.user_id not in forgotten]
        needs_gathering = (
            record != seen.record
            # Whether a place that is no longer marked is a home takes its check-ins to tell.
            or any(
                fields.get("private") is False and self.present.catalog.is_private(poi_id)
                for poi_id, fields in corrections.places.items()
            )
            or len(kept) > MOST_ADDED_SINGLY
            or not self._can_merge_in_place(corrections)
        )
        now = Seen(signal, record, revision, last, corrections.last, last_feedback, serving)
        feedback = {user_id: own for user_id, own in changes.items() if user_id not in forgotten}
        return Unseen(now, kept, corrections, forgotten, feedback, needs_gathering)

    def _can_merge_in_place(self, corrections: Corrections) -> bool:
        """Not if a guest's own place must be matched with the account's, or its deletions may cover their rows."""
        deleted_now = {key for key, *_ in corrections.deletions}
        return not any(
            self.present.has_split_place(guest)
            or (key := person(account)) in self._deleted
            or key in deleted_now
            for guest, account in corrections.merges
        )

    def _gather(self) -> None:
        unseen, self._latest_received = self._after(Seen(), Forgotten(self.city.city)), 0
        self.standings, self._deleted = {}, {}
        self._mark_seen(unseen)
        self._users, self._expected = {}, None
        released, listed = unseen.corrections.applied(self._released, self._listed)
        rows = self.forgotten.left_out_of(with_received(released, checkin_table(unseen.checkins), listed))
        catalog = listed_catalog(listed) if self._catalog is None else self._catalog
        self.present = Present(catalog, listed, rows, self.city.settings.protocol, self._is_bounded)
        self._set_events(unseen.corrections.events())
        self.start = usual_start(seconds(rows["time"]))


def _serving(session: Session) -> Any:
    entries = map(session.get, (ERASURES, TRIAL, PROMOTED_METHOD))
    return session.head and session.head.id, stored_as_served(session), *entries
