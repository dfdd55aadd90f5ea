"""After any mix of check-ins, corrections, runs, rollbacks and forgets, nothing is left of those who were forgotten."""

import random
from dataclasses import dataclass

import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from tests.support.commands import poi, poi_json
from tests.support.service import assert_queries_are_whole, files_with

STEPS = (
    ["check in"] * 10
    + ["correct"] * 6
    + ["delete"] * 3
    + ["forget"] * 3
    + ["run", "run", "refresh", "rollback"]
)


@dataclass
class Person:
    """Each has a place that only they know. No word of one person's is part of another's."""

    number: int

    def __post_init__(self):
        self.id, self.place, self.times = f"person-{self.number}-x", f"no-{self.number}-x", []
        self.details = {
            "name": f"Flat {self.number} x",
            "address": f"{self.number} Elm Street",
            "latitude": float(f"64.1{self.number}2345"),
            "longitude": -21.9,
        }

    @property
    def traces(self):
        return [
            self.id,
            self.place,
            self.details["name"],
            self.details["address"],
            str(self.details["latitude"]),
        ]


class Story:
    def __init__(self, seed):
        self.dice, self.places = random.Random(seed), NextPlaces("village")
        self.people, self.forgotten = [Person(number) for number in range(5)], []
        for person in self.people:
            self.check_in(person)

    def check_in(self, person):
        """At their own place and at a public one, at any time in the city's weeks."""
        time = pd.Timestamp("2024-01-10", tz="UTC") + pd.Timedelta(minutes=self.dice.randrange(90_000))
        person.times.append(later := time + pd.Timedelta(hours=2))
        self.places.add_checkins(
            [
                {"user_id": person.id, "poi_id": person.place, "time": time, **person.details},
                {"user_id": person.id, "poi_id": "place-1", "time": later},
            ]
        )

    def correct(self, person):
        marks = [{"private": True}, {"closed": True}, {"private": True, **person.details}]
        self.places.put_place(person.place, **self.dice.choice(marks))

    def delete(self, person):
        if person.times:
            self.places.delete_checkin(person.id, person.times.pop())

    def forget(self, person):
        poi("forget", "village", person.id, *self.dice.choice([[], ["--history"]]))
        self.people.remove(person)
        self.forgotten.append(person)

    def run(self, _):
        poi("run", "village", "--methods", "frequent,habit")

    def refresh(self, _):
        poi("refresh", "village")

    def rollback(self, _):
        poi("rollback", "village", "--to", self.dice.choice(poi_json("releases", "village"))["release"])

    def assert_no_trace(self, home):
        answers = self.places.for_all(k=100).to_csv()
        for person in self.forgotten:
            assert not [text for text in person.traces if text in answers]
            assert not {text: files for text in person.traces if (files := files_with(home, text))}
            with pytest.raises(PoiError, match="no place"):
                self.places.add_checkins([{"user_id": "stranger", "poi_id": person.place, "time": "now"}])
        for person in self.people:
            assert person.id in answers


def test_no_trace_of_a_forgotten_user_or_of_a_place_that_only_they_knew(village):
    story = Story(seed=1)
    for step in story.dice.sample(STEPS, len(STEPS)):
        getattr(story, step.replace(" ", "_"))(story.dice.choice(story.people))
        if step == "forget":
            story.assert_no_trace(village)
    for last in (story.rollback, story.run):
        last(None)
    story.assert_no_trace(village)
    assert_queries_are_whole("village")
