"""The plain reference for the features of rhythm and loyalty."""

from itertools import groupby, pairwise
from math import log, log1p, sqrt
from statistics import fmean, pvariance

from tests.support.reference_discovery import DiscoveryReference, hour
from tests.support.reference_features import DAY, HOUR, apart, bell, day, log_minutes


def share_sooner(trips, seconds):
    leads = (log_minutes(seconds) - log_minutes(trip.seconds) for trip in trips[-100:])
    return (1 + sum(min(max(0.5 + 2 * lead, 0), 1) for lead in leads)) / (len(trips[-100:]) + 2)


class RhythmsReference(DiscoveryReference):
    def of(self, place):
        return super().of(place) | self.routine(place) | self.of_kind(place) | self.guests(place)

    def fame(self, place):
        return log1p(len({row.user for row in self.visits_to(place)}))

    def of_query(self):
        last = self.last.place
        here, alike = self.trips_from(last), [t for t in self.trips if self.kind(t.origin) == self.kind(last)]
        return super().of_query() | {
            "moves_on": (len(here) + 0.5) / (len(self.visits_to(last)) + 1),
            "short_stays": share_sooner(here, HOUR),
            "shorter_stays": share_sooner(here, self.waited),
            "category_short_stays": share_sooner(alike, HOUR),
            "category_shorter_stays": share_sooner(alike, self.waited),
            "usual_fame": fmean(map(self.fame, self.favourites[:16])),
        }

    def routine(self, place):
        past = self.past[-300:]
        own = [visit for visit in past if visit.place == place]
        days = [[visit.place for visit in one] for _, one in groupby(past, lambda visit: day(visit.local))]
        intervals = [log_minutes(b.time - a.time) - 9 for a, b in pairwise(own)][-12:]
        ago = [(day(self.clock) - day(visit.local), apart(visit.local, self.clock)) for visit in own]
        return {
            "active_days": sqrt(sum(place in places for places in days[-10:])),
            "usual_interval": fmean(intervals or [0]),
            "irregularity": sqrt(pvariance(intervals) + 1 / len(intervals)) if intervals else 0,
            "weekly": log1p(4 * sum(bell(h, 4) * bell(d, 30) for d, h in ago if d and d % 7 == 0)),
            "last_hour_miss": log1p(ago[-1][1] if own else 12),
        }

    def of_kind(self, place):
        own = [visit.time for visit in self.past[-300:] if self.kind(visit.place) == self.kind(place)]
        rows = [row for row in self.rows[-2048:] if self.kind(row.place) == self.kind(place)]
        count = len(rows) + 3
        return {
            "since_category": log_minutes(self.now - own[-1]) if own else 15,
            "category_firsts": (sum(row.is_first for row in rows) + 1.5) / count,
            "category_quick": (sum(row.seconds < HOUR for row in rows) + 0.6) / count,
            "category_likely_hours": log((sum(self.hours[hour(row.local)] for row in rows) + 3) / count),
        }

    def guests(self, place):
        rows, city = self.visits_to(place)[-32:], self.rows[-2048:] or [self.last]
        others = self.by_others(rows)
        hops = [log(0.1 + self.km(row.origin, place)) for row in others if row.origin is not None]
        off_week = [min(age % (7 * DAY), -age % (7 * DAY)) for age in (self.now - row.time for row in rows)]
        lately = [(row.user, self.now - row.time) for row in others if self.now - row.time < 6 * HOUR]
        spots = [city[spot * len(city) // 64].place for spot in range(64)]
        return {
            "own_part": (len(rows) - len(others)) / (len(rows) + 1),
            "others_return": (sum(not row.is_first for row in others) + 0.6) / (len(others) + 2),
            "others_quick": (sum(row.seconds < HOUR for row in others) + 0.5) / (len(others) + 2),
            "others_km": sum(hops) / (len(hops) + 1),
            "crowd_week_hour": log((sum(bell(off, 4 * HOUR) for off in off_week) + 0.2) / (len(rows) + 4)),
            "crowd_weekday": log((sum(bell(off, DAY) for off in off_week) + 0.8) / (len(rows) + 4)),
            "others_just_now": log1p(4 * sum(bell(age, 900) for _, age in lately)),
            "companions_just_now": log1p(4 * sum(self.closeness[u] * bell(age, 1800) for u, age in lately)),
            "busy_area": log(0.03 + sum(bell(self.km(spot, place), 0.7) for spot in spots)),
            "fame_miss": abs(self.fame(place) - self.shared["usual_fame"]),
            "metres_last": log(0.003 + min(self.km(place, self.last.place), 0.3)),
        }
