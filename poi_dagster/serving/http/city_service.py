"""One city behind the service: who may read and change it, and when.

A light method answers on the event loop, a few requests at a time, and a few check-ins are added there too, so the two
never overlap. What takes longer runs in a thread, so that other cities are answered meanwhile: the database, a slow
method, a large or late batch, a correction, and loading a release.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from poi_dagster.data.checkin import Identity, Sent
from poi_dagster.data.feedback import Report
from poi_dagster.data.present import QUICK_CHECKINS
from poi_dagster.data.recommender import MAX_K
from poi_dagster.errors import PoiError, StoreUnavailable
from poi_dagster.serving.answers import Row
from poi_dagster.serving.completing import to_keep, to_report
from poi_dagster.serving.http import asking
from poi_dagster.serving.http.offline import offline_services
from poi_dagster.serving.http.schemas import MAX_BODY_BYTES, Ask
from poi_dagster.serving.incoming import NewCheckin, NewFeedback
from poi_dagster.serving.live import LiveCity, Receipt, Unseen
from poi_dagster.store.home import Home
from poi_dagster.store.received.merging import Merged

T = TypeVar("T")
MAX_SLOW_REQUESTS, LEAST_FREE_BYTES, SECONDS_BETWEEN_TRIALS = 8, 2**20, 1
ANSWERED_AT_A_TIME = 32
"""Other requests are let in after this many answers."""
TURNS_TO_ARRIVE = 4
"""Within this many turns of the event loop, a request gets from its socket to the queue."""
SECONDS_BETWEEN_COMMITS = 0.015
"""While answers are waiting too. A commit costs as much as five of them, however few check-ins it has."""


class Overloaded(PoiError):
    def __init__(self) -> None:
        super().__init__("Too many requests are waiting; try again in a moment.")


class _Batch(NamedTuple):
    """Check-ins or feedback."""

    sent: list[Sent]
    reports: list[Report]
    outcome: asyncio.Future[Receipt]


def loaded(home: Home, city: str, methods: set[str]) -> tuple[LiveCity, set[str]]:
    """The release in service, and which of its methods are ready: the defaults, and these."""
    live = LiveCity(home, city, offline_services())
    return live, asking.warm_up(live, methods)


class CityService:
    """`live` and `ready` are what `loaded` gives."""

    def __init__(self, live: LiveCity, ready: set[str]) -> None:
        self.live, self.ready = live, ready
        self._waiting: list[_Batch] = []
        self._storing: asyncio.Task[None] | None = None
        self._next_commit = 0.0
        self._correcting_place = asyncio.Lock()
        """Each correction of a place is prepared from the catalog that the last one left."""
        self._changing = asyncio.Lock()
        """Held while check-ins are stored and added, and while `live` is replaced."""
        self._in_thread = asyncio.Lock()
        """Held while a thread reads or changes `live`, which nothing else may change meanwhile."""
        self._is_readable = asyncio.Event()
        """Clear while a thread changes `live`."""
        self._is_readable.set()
        self.has_failed = False
        """Whether a write has, and no trial has shown since that a full batch could be stored."""
        self._next_trial = 0.0
        self._answering: asyncio.Task[None] | None = None
        self._asked: list[tuple[Ask, asyncio.Future[list[Row]]]] = []
        self._batch_begins = asyncio.Event()
        """A commit waits for it, so that its thread runs while the batch is in compiled code."""
        self._slow_turn, self._slow_count = asyncio.Lock(), 0

    async def current(self) -> LiveCity:
        """With all that has been acknowledged on this machine. It may be read until the caller next awaits."""
        if self.live.has_unseen():
            async with self._changing:
                if self.live.has_unseen():
                    with suppress(StoreUnavailable):  # The regular catching up reports it.
                        await self._take_in_unseen()
        return await self._readable()

    async def _readable(self) -> LiveCity:
        while not self._is_readable.is_set():
            await self._is_readable.wait()
        return self.live

    async def recommend(self, ask: Ask) -> list[Row]:
        live, method = self.live, asking.method_for(self.live, ask)
        if method in self.ready and not live.answers.recommender(method).is_slow:
            # A later page may have to read the record.
            return await (self._answered_soon if ask.page.starts_a_list else self._answered_in_thread)(ask)
        if self._slow_count >= MAX_SLOW_REQUESTS:
            raise Overloaded
        self._slow_count += 1
        try:
            # Slow requests queue here, so that a check-in waits for one of them at most.
            async with self._slow_turn:
                await asyncio.to_thread(live.answers.recommender, method)
                return await self._answered_in_thread(ask)
        finally:
            self._slow_count -= 1

    async def _answered_in_thread(self, ask: Ask) -> list[Row]:
        await self.current()
        async with self._in_thread:
            live, ready = self.live, self.ready
            rows = await asyncio.to_thread(asking.answer, live, ask)
            ready.add(asking.method_for(live, ask))
            return rows

    async def _answered_soon(self, ask: Ask) -> list[Row]:
        """Requests that wait together are answered together, which takes less time for each."""
        self._asked.append((ask, outcome := asyncio.get_running_loop().create_future()))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        return await outcome

    async def _answer_all(self) -> None:
        while self._asked:
            await self._gather()
            some, self._asked = self._asked[:ANSWERED_AT_A_TIME], self._asked[ANSWERED_AT_A_TIME:]
            self._batch_begins.set()
            self._batch_begins.clear()
            try:
                await self.current()
                await asyncio.sleep(0)  # The writes hand their commit to its thread.
                outcomes = asking.answer_together(await self._readable(), [ask for ask, _ in some])
            except Exception as error:  # Each request raises it.
                outcomes = [error] * len(some)
            for (_, future), outcome in zip(some, outcomes, strict=True):
                _settle(future, outcome)
            await asyncio.sleep(0)

    async def _gather(self) -> None:
        """Lets in requests for as long as more keep coming. Each batch costs as much as one more answer."""
        count = 0
        while count < len(self._asked) < ANSWERED_AT_A_TIME:
            count = len(self._asked)
            for _ in range(TURNS_TO_ARRIVE):
                await asyncio.sleep(0)

    async def add(self, checkins: Sequence[NewCheckin]) -> tuple[Receipt, list[str]]:
        """Returns once they are on disk and count in the answers. Requests that wait together share one commit."""
        # Another worker may know more of a place that is not public here.
        present = (await self._readable()).present
        places = [present.catalog.place_of(checkin.poi_id) for checkin in checkins]
        is_familiar = min(places, default=0) >= 0 and present.public[places].all()
        live = self.live if is_familiar else await self.current()
        if len(checkins) <= QUICK_CHECKINS:
            sent, notes = to_keep(checkins, live.present, live.start)
        else:
            async with self._in_thread:
                sent, notes = await asyncio.to_thread(to_keep, checkins, self.live.present, self.live.start)
        return await self._stored_soon(sent, []), notes

    async def add_feedback(self, feedback: Sequence[NewFeedback]) -> tuple[Receipt, list[str]]:
        """As `add`."""
        live = await self.current()
        if len(feedback) <= MAX_K:
            reports, notes = to_report(feedback, live.present, live.start, live.standings)
        else:
            async with self._in_thread:
                live = self.live
                reports, notes = await asyncio.to_thread(
                    to_report, feedback, live.present, live.start, live.standings
                )
        return await self._stored_soon([], reports), notes

    async def _stored_soon(self, sent: list[Sent], reports: list[Report]) -> Receipt:
        self._waiting.append(batch := _Batch(sent, reports, asyncio.get_running_loop().create_future()))
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store_all())
        return await batch.outcome

    async def _store_all(self) -> None:
        while self._waiting:
            if self._asked:
                await asyncio.sleep(self._next_commit - time.monotonic())
            if self._asked:
                await self._batch_begins.wait()
            async with self._changing:
                self._next_commit = time.monotonic() + SECONDS_BETWEEN_COMMITS
                batches, self._waiting = self._waiting, []
                await self._store(batches)

    async def put_place(self, poi_id: str, fields: dict[str, Any]) -> LiveCity:
        """As `correct`. Most of the work is done before it is stored, since until then no request need wait for it."""
        async with self._correcting_place:
            await asyncio.to_thread(self.live.expect_place, poi_id, fields)
            return await self.correct(self.live.received.put_place, poi_id, fields)

    async def merge(self, user_id: str, guest: str) -> Merged:
        """As `correct`."""
        merged = await self._written((await self.catch_up()).merging(user_id, guest))
        await self.catch_up()
        return merged

    async def correct(self, write: Callable[..., object], *arguments: Any) -> LiveCity:
        """Returns once the correction is on disk and counts in the answers."""
        await self._written(write, *arguments)
        return await self.catch_up()

    async def catch_up(self) -> LiveCity:
        """Takes in what other machines have received."""
        async with self._changing:
            await self._take_in_unseen()
        return await self.current()

    async def check_writing(self) -> None:
        """Raises if a check-in could not be stored now. It tries only after a write has failed."""
        home = self.live.city.home
        if not home.is_read_only and shutil.disk_usage(home.path).free < LEAST_FREE_BYTES:
            raise PoiError("The disk is full; free some space (see `poi prune`).")
        if self.has_failed and time.monotonic() >= self._next_trial:
            self._next_trial = time.monotonic() + SECONDS_BETWEEN_TRIALS
            await asyncio.to_thread(self.live.received.try_writing, MAX_BODY_BYTES)
            self.has_failed = False

    async def replace(self, live: LiveCity, ready: set[str]) -> None:
        """With another release, as `loaded` gave it."""
        async with self._changing:
            self.live, self.ready = await asyncio.to_thread(live.caught_up), ready

    async def _written(self, write: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.to_thread(write, *arguments)
        except StoreUnavailable:
            self.has_failed = True
            raise

    async def _store(self, batches: list[_Batch]) -> None:
        sent, stored = [one for batch in batches for one in batch.sent], set[Identity]()
        reports, receipts = [batch.reports for batch in batches if batch.reports], list[Receipt]()

        def store_and_read(live: LiveCity, new: list[Sent]) -> Unseen:
            stored.update(live.received.add(new))
            if reports and not receipts:
                receipts.extend(live.add_feedback(reports))
            return live.unseen()

        try:
            while True:
                new = self.live.to_store(sent)
                unseen = await (self._written if new or reports else asyncio.to_thread)(
                    store_and_read, self.live, new
                )
                await self._take_in(unseen)
                # What looked like a duplicate may have been deleted meanwhile, and is then to be kept.
                if not (unseen.needs_gathering or unseen.corrections.made) or not (
                    sent := list(set(sent) - set(new))
                ):
                    break
            for batch in batches:
                _settle(
                    batch.outcome, receipts.pop(0) if batch.reports else self.live.receipt(batch.sent, stored)
                )
        except Exception as error:  # Each request raises it.
            for batch in batches:
                _settle(batch.outcome, error)

    async def _take_in_unseen(self) -> None:
        try:
            await self._take_in(await asyncio.to_thread(self.live.unseen))
        except StoreUnavailable:
            # The answers go on from memory, and must not name someone who was forgotten just before.
            if withdrawn := await asyncio.to_thread(self.live.withdrawn):
                await self._take_in(withdrawn)
            raise

    async def _take_in(self, unseen: Unseen) -> None:
        live, only_adds = self.live, not self.live.takes_out_or_corrects(unseen)
        if unseen.needs_gathering:
            self.live = await asyncio.to_thread(live.gathered_again)
        elif only_adds and not unseen.checkins:
            live.take_in(unseen)
        else:
            async with self._in_thread:
                if only_adds and live.present.is_quick_to_add(unseen.checkins):
                    live.take_in(unseen)
                    return
                self._is_readable.clear()
                try:
                    await asyncio.to_thread(live.take_in, unseen)
                finally:
                    self._is_readable.set()


def _settle(future: asyncio.Future[T], outcome: T | Exception) -> None:
    if future.done():  # Its request was cancelled.
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
