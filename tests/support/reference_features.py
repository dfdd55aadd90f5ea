"""Every feature, written again in plain Python from a list of check-ins, with no index and no scratch space."""

from collections import Counter, defaultdict, namedtuple
from math import cos, dist, exp, log, log1p, pi, sin, sqrt

HOUR, DAY = 3600, 86400
Visit = namedtuple("Visit", "place time local")
Row = namedtuple("Row", "user place time local origin seconds is_first")
BY_CATEGORY = ("visits", "recent_50", "hour", "hour_day_type", "after_category", "gap", "today", "ends_day")


def bell(distance, width):
    return (1 + (distance / width) ** 2) ** -2


def day(local):
    return (local - 4 * HOUR) // DAY


def weekend(local):
    return (day(local) + 3) % 7 >= 5


def apart(a, b):
    return min((a - b) % DAY, (b - a) % DAY) / HOUR


def log_minutes(seconds):
    return log1p(seconds / 60)


def alike(seconds, others, width):
    return bell(log_minutes(seconds) - log_minutes(others), width)


def faded_mean(values, rate, prior=0.0, prior_weight=0.0):
    weights = [rate**back for back in range(len(values))][::-1]
    return (sum(w * v for w, v in zip(weights, values, strict=True)) + prior) / (sum(weights) + prior_weight)


def crowd_rows(timeline, query):
    """The check-ins that the query may see, oldest first."""
    rows, latest, seen = [], {}, set()
    visits = timeline.visits
    for user, *visit in zip(
        timeline.rows["user_id"], *map(list, (visits.place, visits.time, visits.local)), strict=True
    ):
        place, time, local = map(int, visit)
        if time < query.crowd_until:
            before = latest.get(user)
            origin, seconds = (before.place, time - before.time) if before else (None, 100 * 365 * DAY)
            latest[user] = Row(user, place, time, local, origin, seconds, (user, place) not in seen)
            rows.append(latest[user])
            seen.add((user, place))
    return rows


class Reference:
    def __init__(self, timeline, query):
        self.query, self.catalog, self.now, self.clock = query, query.catalog, query.as_of, query.local_now
        columns = query.history.place, query.history.time, query.history.local
        self.past = [Visit(*map(int, visit)) for visit in zip(*columns, strict=True)][-1000:]
        self.last, self.second_last = self.past[-1], self.past[-2:][0]
        self.waited = self.now - self.last.time
        self.rows = crowd_rows(timeline, query)
        self.trips = [row for row in self.rows if row.seconds <= DAY]
        self.own = list(dict.fromkeys(visit.place for visit in reversed(self.past)))
        self.sums, self.total = defaultdict(Counter), Counter()
        for j, visit in enumerate(self.past):
            weights = self.weights(j)
            self.sums[visit.place].update(weights)
            self.total.update(weights)
        self.favourites = sorted(self.own, key=lambda place: -self.liking(self.sums[place]))[:48]
        self.peers = self.find_peers()
        self.votes, self.shared = self.count_votes(), self.of_query()

    def of(self, place):
        sums, row = self.sums[place], {}
        for name, total in self.total.items():
            row[f"{name}_sum"] = log1p(4 * sums[name])
            row[f"{name}_share"] = sqrt(sums[name] / (total + 0.02))
        for name in BY_CATEGORY:
            of_kind = sum(self.sums[own][name] for own in self.own if self.kind(own) == self.kind(place))
            row[f"category_{name}"] = sqrt(of_kind / (self.total[name] + 0.02))
        row |= {name: log1p(4 * votes[place]) for name, votes in self.votes.items()}
        return row | self.own_visits(place) | self.space(place) | self.crowd(place) | self.shared

    def km(self, a, b):
        return dist(self.catalog.points[a], self.catalog.points[b])

    def kind(self, place):
        return self.catalog.categories[place]

    def visits_to(self, place):
        return [row for row in self.rows if row.place == place]

    def trips_from(self, place):
        return [row for row in self.trips if row.origin == place]

    def by_others(self, rows):
        return [row for row in rows if row.user != self.query.user_id]

    def latest(self, place, before=None):
        """The index of the user's latest visit to the place, or None."""
        return max((j for j, visit in enumerate(self.past[:before]) if visit.place == place), default=None)

    @staticmethod
    def liking(sums):
        return sums["recent_50"] + 0.3 * sums["recent_200"] + 3 * sums["all_alike"]

    def weights(self, j):
        past, now, clock, last = self.past, self.now, self.clock, self.last
        visit, before, following = past[j], past[max(j - 1, 0)], past[min(j + 1, len(past) - 1)]
        back, age = len(past) - 1 - j, (now - visit.time) / DAY
        came_after, pause = visit.time - before.time, following.time - visit.time
        w = {f"recent_{span}": exp(-back / span) for span in (3, 12, 50, 200)}
        w |= {f"day_{span}": exp(-age / span) for span in (1, 7, 30)}
        recent = w["recent_50"]

        if self.query.time_given:
            i, known_clock, known_gap = j, clock, self.waited
        else:
            i, known_clock, known_gap = max(j - 1, 0), last.local, last.time - self.second_last.time
        hour = bell(apart(past[i].local, known_clock), 3)
        weekday = day(past[i].local) % 7 == day(known_clock) % 7
        day_type = weekend(past[i].local) == weekend(known_clock)
        gap = alike(past[i].time - past[i - 1].time, known_gap, 1.2) if i else 0
        follows = j > 0 and came_after < 3 * DAY
        from_here = j > 0 and before.place == last.place
        from_kind = j > 0 and self.kind(before.place) == self.kind(last.place)
        after, nearby = follows and from_here, follows * bell(self.km(before.place, last.place), 1)

        here, there, again = (self.latest(v.place, j) for v in (last, self.second_last, visit))
        lag = None if here is None else visit.time - past[here].time
        lately = [(j - k, past[k]) for k in range(max(j - 4, 0), j) if visit.time - past[k].time < 16 * HOUR]
        that_day = [v for v in past[:j] if day(v.local) == day(visit.local)]
        also_today = sum(now - past[self.latest(v.place)].time < 16 * HOUR for v in that_day)
        times = [v.time for v in past[j:]] + [now]
        ahead = (visit.local - clock) % DAY
        day_fit = 0.2 + (weekend(visit.local) == weekend(clock + ahead))
        since_final, since_origin = (now - past[self.latest(v.place)].time for v in (visit, before))
        return w | {
            "visits": 1,
            "hour": hour,
            "hour_close": bell(apart(past[i].local, known_clock), 0.8),
            "hour_recent": hour * recent,
            "weekday": weekday,
            "weekday_hour": weekday * hour,
            "day_type": day_type,
            "hour_day_type": hour * day_type,
            "gap": gap,
            "gap_hour": gap * hour,
            "after": after,
            "after_recent": after * recent,
            "after_hour": after * hour,
            "after_gap": after * gap,
            "after_pair": after and j > 1 and past[j - 2].place == self.second_last.place,
            "after_category": follows and from_kind,
            "after_nearby": nearby * gap,
            "all_alike": (0.1 + hour) * (0.1 + gap) * (0.1 + nearby) * (0.5 + day_type) * (0.2 + recent),
            "soon_after": 1 / (j - here) if lag is not None and lag < 12 * HOUR else 0,
            "before": back > 0 and following.place == last.place and pause < DAY,
            "same_context": sum(
                (earlier.place == current.place) / (steps * rank)
                for steps, earlier in lately
                for rank, current in enumerate(past[::-1][:4], start=1)
            ),
            "days": all(earlier.place != visit.place for _, earlier in lately),
            "ends_day": pause > 6 * HOUR,
            "ends_trajectory": pause > DAY,
            "after_same_gap": from_here and alike(came_after, self.waited, 0.35),
            "same_lag": lag is not None and alike(lag, self.waited, 0.6),
            "same_lag_before": there is not None
            and alike(visit.time - past[there].time, now - self.second_last.time, 0.5),
            "same_interval": again is not None and alike(visit.time - past[again].time, since_final, 0.4),
            "after_earlier": j > 0 and not from_here and since_origin < 6 * HOUR,
            "minute": bell(apart(visit.local, clock), 0.25),
            "today": day(visit.local) == day(clock),
            "in_trajectory": all(times[k + 1] - times[k] <= DAY for k in range(back + 1)),
            "opens_day": not that_day,
            "same_day_so_far": also_today**2 / (len(that_day) + 1) * bell(apart(visit.local, clock), 4),
            "outwaited": (came_after > self.waited) * recent,
            "after_outwaited": (came_after > self.waited) * from_here * w["recent_200"],
            "spans_now": (0 < ahead <= came_after) * day_fit * recent,
            "coming_hours": bell(ahead / HOUR, 4) * day_fit * recent,
            "coming_week": bell((visit.local - clock) % (7 * DAY) / HOUR, 24) * w["recent_200"],
            "after_break": (came_after > 6 * HOUR) * w["recent_12"],
            "after_category_hour": from_kind * bell(apart(before.local, last.local), 3) * recent,
            "opens_next_day": (came_after > 6 * HOUR and weekend(visit.local) == weekend(clock + DAY))
            * recent,
        }

    def find_peers(self):
        likeness = Counter()
        for place in self.favourites[:30]:
            visits = self.visits_to(place)
            for user in dict.fromkeys(row.user for row in self.by_others(visits[-40:])):
                likeness[user] += 1 / sqrt(1 + len({row.user for row in visits}))
        return likeness

    def count_votes(self):
        here, votes = self.last.place, defaultdict(Counter)
        for row in self.by_others(self.trips_from(here)[-300:]):
            votes["trips"][row.place] += 1
            like = alike(row.seconds, self.waited, 1.5) if self.query.time_given else row.is_first
            votes["trips_alike"][row.place] += like
        for row in self.by_others(self.visits_to(here)[-200:]):
            votes["trips_reverse"][row.origin] += row.seconds < 12 * HOUR
        for name, origins, count in (
            ("trips_earlier", [visit.place for visit in self.past[-4:-1]], 100),
            ("trips_nearby", self.catalog.neighbours(self.catalog.places)[here, :12], 40),
            ("trips_own_places", self.favourites[:12], 40),
        ):
            for origin in origins:
                trips = self.trips_from(origin)[-count:]
                for row in self.by_others(trips):
                    votes[name][row.place] += 1 / sqrt(len(trips))
        for user, likeness in self.peers.most_common(20):
            for row in [row for row in self.rows if row.user == user][-100:]:
                votes["peers"][row.place] += likeness**2 * (1 if row.is_first else 0.2)
                votes["peers_now"][row.place] += likeness * bell((self.now - row.time) / HOUR, 3)
        votes["trending"] = Counter(row.place for row in self.rows[-300:])
        names = ("trips", "trips_alike", "trips_reverse", "trips_earlier", "trips_nearby", "trips_own_places")
        return {name: votes[name] for name in (*names, "peers", "peers_now", "trending")}

    def own_visits(self, place):
        visits = [visit for visit in self.past if visit.place == place]
        if not visits:
            never = {"since_visit": 15, "since_first": 15, "visits_since": 7, "places_since": 6}
            return never | {"is_new": 1, "is_last": 0, "overdue": 0, "hour_miss": log(49)}
        since, span = log_minutes(self.now - visits[-1].time), visits[-1].time - visits[0].time
        return {
            "is_new": 0,
            "is_last": place == self.last.place,
            "since_visit": since,
            "visits_since": log(len(self.past) - self.latest(place)),
            "places_since": log(1 + self.own.index(place)),
            "since_first": log_minutes(self.now - visits[0].time),
            "overdue": since - log_minutes(span // (len(visits) - 1)) if len(visits) > 1 else 0,
            "hour_miss": log1p(4 * min(apart(visit.local, self.clock) for visit in visits)),
        }

    def space(self, place):
        others = {own: self.km(place, own) for own in self.favourites if own != place}
        kind, hop = self.kind(place), self.km(place, self.last.place)
        trips = [row for row in self.trips if self.kind(row.origin) == self.kind(self.last.place)][-300:]

        def within(width, weight, prior=0.0):
            near = sum(self.sums[own][weight] * bell(km, width) for own, km in others.items())
            return log(1e-3 + near / (self.total[weight] + prior))

        return {
            "km_last": log(0.03 + hop),
            "km_before_last": log(0.03 + self.km(place, self.second_last.place)),
            "km_favourite": log(0.03 + self.km(place, self.favourites[0])),
            "speed": log1p(hop / (self.waited / HOUR + 0.03)),
            "km_own": log(0.03 + min([100, *others.values()])),
            "own_within_300m": within(0.3, "recent_200"),
            "own_within_2km": within(2, "recent_200"),
            "own_near_at_hour": within(0.8, "hour", 0.02),
            "same_category": kind == self.kind(self.last.place),
            "category_trips": log(
                (sum(self.kind(row.place) == kind for row in trips) + 0.5) / (len(trips) + 20)
            ),
            "category_places": log1p(sum(self.kind(own) == kind for own in self.own)),
        }

    def crowd(self, place):
        every, until = self.visits_to(place), self.query.crowd_until
        rows, clock = every[-40:], self.clock + (0 if self.query.time_given else 2 * HOUR)

        def lately(moment, seconds):
            return log1p(4 * sum(bell(moment - row.time, seconds) for row in self.by_others(rows)))

        def share(value, prior, prior_weight=2):
            return (sum(map(value, rows)) + prior) / (len(rows) + prior_weight)

        return {
            "crowd_visits": log1p(len(every)),
            "crowd_visitors": log1p(len({row.user for row in every})),
            "crowd_since": log_minutes(until - every[-1].time) if every else 15,
            "crowd_age": log_minutes(until - every[0].time) if every else 0,
            "crowd_hours": lately(self.now, 3 * HOUR),
            "crowd_week": lately(until, 7 * DAY),
            "crowd_month": lately(until, 45 * DAY),
            "crowd_hour_fit": log(share(lambda row: bell(apart(row.local, clock), 2.5), 0.3)),
            "crowd_day_fit": log(share(lambda row: weekend(row.local) == weekend(clock), 1)),
            "crowd_newcomers": share(lambda row: row.is_first, 0.5, 1),
            "crowd_gap_fit": log(
                share(lambda row: abs(log_minutes(row.seconds) - log_minutes(self.waited)) <= 0.8, 0.4)
            ),
            "crowd_repeats": share(lambda row: row.origin == place, 0.1),
        }

    def of_query(self):
        past, here, angle = self.past, self.last.place, 2 * pi * (self.clock % DAY) / DAY
        places = [visit.place for visit in past]
        quick = [j > 0 and visit.time - past[j - 1].time < 3 * HOUR for j, visit in enumerate(past)]
        quick_here = [is_quick for origin, is_quick in zip(places, quick[1:], strict=False) if origin == here]
        return {
            "history": log(len(past)),
            "variety": len(self.own) / len(past),
            "exploring": faded_mean([place not in places[:j] for j, place in enumerate(places)], 0.97),
            "repeating": faded_mean(
                [j > 0 and place == places[j - 1] for j, place in enumerate(places)], 0.97
            ),
            "visits_today": log1p(sum(day(visit.local) == day(self.clock) for visit in past)),
            "last_visits": log(places.count(here)),
            "quick_follows": faded_mean(quick, 0.97),
            "quick_follows_here": faded_mean(quick_here, 0.9, faded_mean(quick, 0.97), 1),
            "time_given": self.query.time_given,
            "gap_now": log_minutes(self.waited),
            "gap_before": log_minutes(self.last.time - self.second_last.time),
            "hour_sin": sin(angle),
            "hour_cos": cos(angle),
            "weekend": weekend(self.clock),
            "staleness": log1p((self.now - self.query.crowd_until) / DAY),
            "last_trips": log1p(len(self.trips_from(here))),
            "km_last_hop": log(0.03 + self.km(here, self.second_last.place)),
            "km_last_favourite": log(0.03 + self.km(here, self.favourites[0])),
        }
