"""The plain reference for the features that the rough score `visitors` adds."""

from collections import Counter
from functools import cached_property
from math import log, log1p, sqrt

import numpy as np

from tests.support.reference_features import DAY, HOUR, Reference, alike, apart, bell, log_minutes


def hour(local):
    return local % DAY // HOUR


class DiscoveryReference(Reference):
    def of(self, place):
        return super().of(place) | self.against_city(place) | self.near_own(place) | self.visitors(place)

    def made_by(self, user):
        return [row for row in self.rows if row.user == user]

    def count_votes(self):
        covisits, companions, companions_now = Counter(), Counter(), Counter()
        closeness = self.closeness = Counter()
        for back, own in enumerate(self.past[::-1][:4], start=1):
            visits = self.visits_to(own.place)[-25:]
            for visit in self.by_others(visits):
                theirs = self.made_by(visit.user)
                earlier = [row for row in theirs if row.time < visit.time]
                for row in earlier[-4:] + theirs[len(earlier) :][:6]:
                    covisits[row.place] += 1 / (back * sqrt(len(visits) + 1))
        for own in self.past[-50:]:
            latest = [row for row in self.visits_to(own.place) if row.time < own.time + 1200][-8:]
            present = [row for row in self.by_others(latest) if row.time >= own.time - 1200]
            for row in present:
                weight = (1 + 2 * bell(self.now - row.time, 12 * HOUR)) / len(present)
                # In 32 bits, so that the same companions tie for tenth place.
                closeness[row.user] = float(np.float32(closeness[row.user] + weight))
        for user, close in closeness.most_common(10):
            for row in self.made_by(user)[-40:]:
                companions[row.place] += min(close, 5) ** 2 / 10 * (1 if row.is_first else 0.3)
                companions_now[row.place] += min(close, 5) ** 2 * 0.4 * bell(self.now - row.time, 1.5 * HOUR)
        return super().count_votes() | {
            "covisits": covisits,
            "discovered": Counter(row.place for row in self.rows[-1500:] if row.is_first),
            "companions": companions,
            "companions_now": companions_now,
        }

    def of_query(self):
        count = len(self.city) + 1
        return super().of_query() | {
            "city_exploring": sum(row.is_first for row in self.city) / count,
            "city_pace": log_minutes((self.query.crowd_until - self.city[0].time) / count / 4)
            if self.city
            else 0,
        }

    def ring(self, a, b):
        return min(int(2.5 * log1p(self.km(a, b) / 0.04)), 19)

    @cached_property
    def city(self):
        return self.rows[-1500:][::4]

    @cached_property
    def city_rings(self):
        return [(self.ring(row.place, self.last.place), 1) for row in self.city]

    @cached_property
    def moves(self):
        """The user's last 100, as (visit, its weight, its ring, whether it was to a new place)."""
        moves = []
        for j in range(1, len(self.past))[-100:]:
            before, visit = self.past[j - 1 : j + 1]
            if self.query.time_given:
                weight = 0.1 + alike(visit.time - before.time, self.waited, 1.5)
            else:
                weight = 0.1 + bell(apart(before.local, self.last.local), 3)
                weight *= 1 if visit.time - before.time > self.waited else 0.1
            moves.append(
                (visit, weight, self.ring(before.place, visit.place), self.latest(visit.place, j) is None)
            )
        return moves

    @cached_property
    def hours(self):
        middles = [(number + 0.5) * HOUR for number in range(24)]
        if self.query.time_given:
            weights = [bell(apart(middle, self.clock), 2) for middle in middles]
        else:
            weights = [0.1 + 0.3 * bell(apart(middle, self.clock + HOUR), 3) for middle in middles]
            for visit, weight, *_ in self.moves:
                weights[hour(visit.local)] += weight
        return [24 * weight / sum(weights) for weight in weights]

    def against_city(self, place):
        ring, count = self.ring(place, self.last.place), len(self.city) + 1

        def as_far(weighted):
            around = ((ring, 1), (max(ring - 1, 0), 0.5), (min(ring + 1, 19), 0.5))
            total = sum(weight * share for at, weight in weighted for near, share in around if at == near)
            return total / (1 + sum(weight for _, weight in weighted))

        of_kind = [row for row in self.city if self.kind(row.place) == self.kind(place)]
        at_hours = sum(self.hours[hour(row.local)] for row in of_kind)
        return {
            "city_nearer": log(
                0.002 + sum((at < ring) + 0.5 * (at == ring) for at, _ in self.city_rings) / count
            ),
            "city_as_far": log(0.002 + as_far(self.city_rings)),
            "hops_as_far": log(0.03 + as_far([(at, weight) for _, weight, at, _ in self.moves])),
            "first_hops_as_far": log(
                0.03 + as_far([(at, weight) for _, weight, at, new in self.moves if new])
            ),
            "category_in_city": log(0.001 + len(of_kind) / count),
            "category_hour_fit": log((0.003 + at_hours / count) / (0.003 + len(of_kind) / count)),
        }

    def near_own(self, place):
        others = {own: self.km(place, own) for own in self.favourites if own != place}

        def within(width, weight):
            near = sum(self.sums[own][weight] * bell(km, width) for own, km in others.items())
            return log(1e-3 + near / self.total[weight])

        return {
            "own_near_lately": within(0.7, "recent_12"),
            "own_near_alike": within(0.7, "all_alike"),
            "own_within_100m": within(0.1, "recent_50"),
            "own_places_near": log(0.02 + sum(bell(km, 0.7) for km in others.values())),
        }

    def visitors(self, place):
        every, until, here = self.visits_to(place), self.query.crowd_until, self.last.place
        rows = every[-40:]
        firsts, count = [row for row in rows if row.is_first], len(rows) + 2
        origins = [row.origin for row in rows if row.origin is not None]
        return {
            "newcomers_month": log1p(sum(row.is_first and until - row.time <= 30 * DAY for row in every)),
            "newcomers_season": log1p(sum(row.is_first and until - row.time <= 120 * DAY for row in every)),
            "crowd_pace": log_minutes((until - rows[0].time) / len(rows) if rows else 3e7),
            "newcomers_days": log1p(4 * sum(bell(until - row.time, 2 * DAY) for row in firsts)),
            "newcomers_alike": log(0.01 + sum(self.peers[row.user] for row in firsts) / count),
            "crowd_from_nearby": log(
                (0.1 + sum(bell(self.km(origin, here), 1) for origin in origins)) / count
            ),
            "crowd_from_category": log((0.2 + sum(self.kind(o) == self.kind(here) for o in origins)) / count),
            "crowd_likely_hours": log((2 + sum(self.hours[hour(row.local)] for row in rows)) / count),
        }
