"""Who answers for each user while a trial runs."""

from collections.abc import Sequence
from typing import NamedTuple

from poi_dagster.errors import PoiError
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.trials import Side

TAKEN_OVER = ("checkins", "events")


class Answering(NamedTuple):
    live: LiveCity
    method: str | None


def release_of(side: Side, served: ServedCity) -> Release:
    """The side's models, with the check-ins and events of the release in service if that is a later one."""
    own, later = Releases(served.home, served.city).require(side.release), served.release
    if own.number > later.number:
        return own
    if own.artifacts == later.artifacts:
        return later
    if own.settings.source != later.settings.source:
        return own
    taken = {key: ref for key in TAKEN_OVER if (ref := later.newest(key))}
    return own.model_copy(update={"refreshed": own.refreshed | taken})


def live_side(side: Side, live: LiveCity) -> LiveCity:
    """`live` itself if it has the side's models. Others count on another catalog, and so need a city of their own."""
    served = live.city
    if (release := release_of(side, served)) is served.release:
        return live
    return LiveCity(served.home, served.city, served.services, served.known_methods, release)


class Sides:
    """For a caller that keeps a `LiveCity`. Each side is loaded when it is first asked, and then kept up to date.

    A caller who names a `method` takes no part in a trial, and nor does someone with no id.
    """

    def __init__(self, method: str | None) -> None:
        self._method = method
        self._served: ServedCity | None = None
        self._loaded: dict[int, LiveCity] = {}

    def of_user(self, live: LiveCity, user_id: str) -> Answering:
        if self._method or not live.trial or not user_id:
            return Answering(live, self._method)
        return self._answering(live, live.trial.sides[live.trial.side_of(user_id)])

    def split(self, live: LiveCity, user_ids: Sequence[str]) -> list[tuple[Answering, Sequence[str]]]:
        """The same for many. There is at least one part."""
        if self._method or not live.trial or not user_ids:
            return [(Answering(live, self._method), user_ids)]
        parts: tuple[list[str], list[str]] = [], []
        for user_id in user_ids:
            parts[live.trial.side_of(user_id)].append(user_id)
        each = zip(live.trial.sides, parts, strict=True)
        return [(self._answering(live, side), users) for side, users in each if users]

    def _answering(self, live: LiveCity, side: Side) -> Answering:
        if live.city is not self._served:
            self._served, self._loaded = live.city, {}
        try:
            own = self._loaded.get(side.release) or live_side(side, live)
            own = self._loaded[side.release] = live if own.city is live.city else own.caught_up()
            if side.method:
                own.answers.recommender(side.method)
        except PoiError as error:
            raise cannot_answer(side, live, error) from error
        return Answering(own, side.method)


def cannot_answer(side: Side, live: LiveCity, cause: PoiError) -> PoiError:
    way_out = f" `poi trial {live.city.city} --stop` ends the trial." if live.trial else ""
    return PoiError(f"The trial's {side} cannot answer. {cause}{way_out}")
