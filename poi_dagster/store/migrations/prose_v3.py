"""Prose as `POI_HOME` format 3 wrote it: a line had its date and area, and a prior's count followed its id."""

from collections.abc import Iterator
from datetime import datetime, time

from poi_dagster.data.events.calendar import ARRIVING
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.query import Query
from poi_dagster.data.visits import WEEKDAYS, clock, moment, weekday_of
from poi_dagster.data.words import plain
from poi_dagster.lm import prose
from poi_dagster.lm.prompts import Prompts
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.sid import HistoryPrompter
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.events import EVENTS_LISTED
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.services.evidence.source import Source


class DatedLines(Prompts):
    def lines(self, query: Query, start: int) -> list[prose.Line]:
        history, catalog, lines = query.history, query.catalog, []
        points = catalog.points[history.place[max(start - 1, 0) :]]
        hops = distance_km(points[1:], points[:-1])[::-1]
        for row in range(start, len(history)):
            place = int(history.place[row])
            hop = f", {prose.distance_word(hops[len(history) - 1 - row])}" if row else ""
            after = f" {prose.description(catalog, place)}{hop}\n"
            wait = history.time[row] - history.time[row - 1] if row else None
            lines.append(prose.Line([_asking(wait, history.local[row])], place, [self.ids.of(place), after]))
        return lines

    def question(self, query: Query) -> str:
        wait = query.waited if len(query.history) else None
        return _asking(wait, query.local_now) if query.time_given else prose.UNTIMED


class HistoryPrompterV3(DatedLines, HistoryPrompter):
    pass


class AwarePrompterV3(DatedLines, AwarePrompter):
    def context(self, query: Query, start: int) -> list[Piece]:
        return context(query, start, self.hotspot_of(query), self.settings, self.ids)


class AgentPromptsV3(DatedLines, AgentPrompts):
    pass


def context(query: Query, start: int, hotspot: Hotspot, settings: Aware, ids: SemanticIds) -> list[Piece]:
    pieces: list[Piece] = [f"Context: {hotspot.text}\n"] if hotspot.text else []
    for prior, title, ranked in (
        ("frequency", "Most visits", priors.frequent_places),
        ("transition", "Times next after the latest place", priors.transitions),
    ):
        if prior in settings.priors and (counted := ranked(query.history)[: settings.prior_places]):
            pieces.append(f"{title}:")
            for place, count in counted:
                pieces += [ids.of(place), f" {plain(query.catalog.label(place))} {count},"]
            pieces.append("\n")
    most = int(settings.same_weekday_share * settings.history) if "periodic" in settings.priors else 0
    if len(earlier := priors.same_weekday(query, most, start)):
        pieces.append(f"Earlier {WEEKDAYS[weekday_of(query.local_now)]}s:")
        for place, local in zip(earlier.place, earlier.local, strict=True):
            pieces += [f" {prose.hour_words(local)}", ids.of(place)]
        pieces.append("\n")
    return pieces + _event_lines(query, hotspot, ids)


def events_in(query: Query, hotspot: Hotspot) -> Iterator[tuple[Source, datetime, datetime, int]]:
    """A text's events, each with its start, its end, and the nearest place if one is within 300 m."""
    for source in hotspot.sources:
        if source.start and source.end and source.latitude is not None and source.longitude is not None:
            point = to_points(source.latitude, source.longitude)
            ((place,),) = query.catalog.nearest(point[None], 1)
            if distance_km(query.catalog.points[place], point) < 0.3:
                yield source, source.start, source.end, int(place)


def _event_lines(query: Query, hotspot: Hotspot, ids: SemanticIds) -> list[Piece]:
    now, lines = clock(query.local_now), []
    for source, start, end, place in events_in(query, hotspot):
        if start.date() <= (now + ARRIVING).date() and end > datetime.combine(now, time.min):
            state = "On now" if start - ARRIVING <= now <= end else "Not on now"
            lines.append((state, f"{state}: {plain(source.title, 60)} at", ids.of(place)))
    lines.sort(key=lambda line: line[0] != "On now")
    return [piece for _, words, venue in lines[:EVENTS_LISTED] for piece in (words, venue, "\n")]


def _asking(wait: int | None, local: int) -> str:
    return f" {prose.wait_word(wait)}, {moment(local)}:"
