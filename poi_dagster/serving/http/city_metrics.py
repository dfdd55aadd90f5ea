"""What Prometheus is told of each city."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from poi_dagster.common.progress import left_to_rules
from poi_dagster.serving.answers import Row
from poi_dagster.serving.http.cities import Cities
from poi_dagster.serving.http.guard import COUNTS_VARIABLE
from poi_dagster.serving.http.schemas import Ask
from poi_dagster.store.trials import LETTERS

_BY_CITY = {
    "poi_release": "The release in service",
    "poi_checkins": "Check-ins that the answers draw on",
    "poi_checkins_folded": "Those that only continue a stay",
    "poi_texts_by_rules": "Texts that the rules wrote in place of a chat model",
    "poi_erasures_pending": "Forgotten users and pasts that are still in the files",
    "poi_live_metrics_timestamp_seconds": "When live_metrics was last built",
    "poi_live_release": "The release whose models it scored",
    "poi_release_built_timestamp_seconds": "When those models were built",
    "poi_latest_checkin_timestamp_seconds": "The latest check-in that it found, to the hour",
}
_BY_METRIC = {
    "value": ("poi_live_accuracy", "On the last days that live_metrics scored"),
    "ci_low": ("poi_live_accuracy_low", "The start of its 95% interval"),
    "ci_high": ("poi_live_accuracy_high", "The end of its 95% interval"),
    "n": ("poi_live_queries", "The queries of those days"),
    "test": ("poi_test_accuracy", "On that release's test split"),
}
_PASSED, _SHARE = "poi_check_passed", "poi_trial_share"
_BUCKETS = (0.0025, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
"""A generative method takes seconds."""


class TimedAnswers:
    """Counts and times answers by their city and by the method that gave them, and in a trial by their side."""

    def __init__(self, cities: Cities, registry: CollectorRegistry) -> None:
        own = None if os.environ.get(COUNTS_VARIABLE) else registry
        seconds = Histogram(
            "poi_answer_seconds", "Time to recommend", ["city", "method"], registry=own, buckets=_BUCKETS
        )
        by_side = Histogram(
            "poi_trial_answer_seconds",
            "The same in a trial",
            ["city", "side"],
            registry=own,
            buckets=_BUCKETS,
        )
        self._fallbacks = Counter(
            "poi_trial_fallbacks", "Requests whose side could not be loaded", ["city", "side"], registry=own
        )
        self._cities, self._seconds, self._by_side = cities, cache(seconds.labels), cache(by_side.labels)

    async def recommend(self, city: str, ask: Ask) -> list[Row]:
        started, service, trial = time.perf_counter(), self._cities[city], self._cities.trials.get(city)
        if not trial or (side := trial.side_of(ask, service.live)) is None:
            rows = await service.recommend(ask)
        elif trial.is_loaded[side]:
            rows = await trial.recommend(side, ask, service)
            self._by_side(city, LETTERS[side]).observe(time.perf_counter() - started)
        else:
            self._fallbacks.labels(city, LETTERS[side]).inc()
            rows = await service.recommend(ask)
        self._seconds(city, rows[0]["method"] if rows else "none").observe(time.perf_counter() - started)
        return rows


@dataclass(eq=False)
class CityGauges(Collector):
    cities: Cities

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {name: GaugeMetricFamily(name, about, labels=["city"]) for name, about in _BY_CITY.items()}
        for name, about in _BY_METRIC.values():
            gauges[name] = GaugeMetricFamily(name, about, labels=["city", "method", "metric"])
        gauges[_PASSED] = GaugeMetricFamily(
            _PASSED, "0 if live_metrics warns of it", labels=["city", "check"]
        )
        gauges[_SHARE] = GaugeMetricFamily(
            _SHARE, "Of the users, for each side of a trial", labels=["city", "side", "release", "method"]
        )
        for city in self.cities.served:
            for name, labels, value in self._of(city):
                gauges[name].add_metric([city, *labels], value)
        yield from gauges.values()
        yield GaugeMetricFamily(
            "poi_faults", "Releases and stores that cannot be read", len(self.cities.faults)
        )

    def _of(self, city: str) -> Iterator[tuple[str, list[str], float]]:
        live = self.cities.served[city].live
        yield "poi_release", [], live.city.release.number
        yield "poi_checkins", [], live.present.checkin_count
        yield "poi_checkins_folded", [], live.present.checkin_count - live.present.stay_count
        yield "poi_texts_by_rules", [], left_to_rules(live.city.tally.counts())
        yield "poi_erasures_pending", [], len(live.forgotten.pending)
        for side in live.trial.described() if live.trial else ():
            yield _SHARE, [side["side"], str(side["release"]), side["method"] or ""], side["share"]
        if not (manifest := self.cities.live_metrics.get(city)):
            return
        yield "poi_live_metrics_timestamp_seconds", [], manifest.built_at
        yield "poi_live_release", [], manifest.facts["release"]
        yield "poi_release_built_timestamp_seconds", [], manifest.facts["built_at"]
        yield "poi_latest_checkin_timestamp_seconds", [], manifest.facts["latest_checkin_at"]
        for check, faults in manifest.checks.items():
            yield _PASSED, [check], not faults
        for figure in manifest.facts["recent"]:
            for field, (name, _) in _BY_METRIC.items():
                if figure[field] is not None:
                    yield name, [figure["method"], figure["metric"]], figure[field]
