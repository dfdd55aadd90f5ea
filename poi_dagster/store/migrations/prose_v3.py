"""Prose as `POI_HOME` format 3 wrote it: a line had its date and area, and a prior's count followed its id."""

from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Query
from poi_dagster.data.visits import WEEKDAYS, moment, weekday_of
from poi_dagster.data.words import plain
from poi_dagster.lm import prose
from poi_dagster.lm.prompts import Prompts
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.sid import HistoryPrompter
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.context import event_lines
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.comapoi.prompts import AgentPrompts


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
    return pieces + event_lines(query, hotspot, ids)


def _asking(wait: int | None, local: int) -> str:
    return f" {prose.wait_word(wait)}, {moment(local)}:"
