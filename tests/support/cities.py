"""Small synthetic cities, as files and as objects."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import yaml

from poi_dagster.cli.running import command_graph
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import Question
from poi_dagster.data.readers.demo import simulate
from poi_dagster.data.timeline import Timeline, query_table
from poi_dagster.methods.backbones import ids_of
from poi_dagster.methods.baselines.sequential import SEQUENTIAL
from poi_dagster.methods.registry import BUILT_IN_NAMES, all_methods
from poi_dagster.services import default_services
from poi_dagster.settings.schema import merged
from poi_dagster.store.current import Current
from poi_dagster.store.opening import open_home
from poi_dagster.store.splits import splits_of
from tests.support.commands import poi

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the research data is not beside the project"
)
FEW_STEPS = {"samples": 320, "epochs": 1, "batch_size": 16, "checkpoints": 2, "validation_samples": 32}
TINY = {
    "scoring": {"validation_queries": 80, "test_queries": 80},
    "ranker": {"samples": 600, "members": 1, "own_candidates": 20, "new_candidates": 10},
    "backbone": {"training": FEW_STEPS},
    "sid": {"history": 16, "training": FEW_STEPS},
    "aware": {"training": FEW_STEPS},
    "comapoi": {"initial_candidates": 20, "set_size": 8, "predictor_inputs": "auto", "training": FEW_STEPS},
}
TOWNS = {
    "town": ["--protocol", "temporal"],
    "town-llm4poi": ["--protocol", "llm4poi"],
    "town-last30": ["--protocol", "last30"],
}
OPTIONS = TOWNS | {"village": ["--methods", "frequent,habit"]}
EVERY_METHOD = list(BUILT_IN_NAMES)
SMALL_SEQUENTIAL = {
    method.name: {"dimensions": 16, "epochs": 3, "learning_rate": 0.05}
    | ({"batch_size": 64} if method.name == "fpmc" else {"history": 8})
    for method in SEQUENTIAL
}
METHODS = [name for name in EVERY_METHOD if name not in SMALL_SEQUENTIAL]
"""The default ones."""
FILE_COLUMNS = ["user_id", "poi_id", "time", "latitude", "longitude", "category"]


@cache
def simulated(seed=0):
    return simulate(users=30, places=90, days=70, seed=seed)


def write_checkins(file, checkins=None):
    (simulated().checkins if checkins is None else checkins)[FILE_COLUMNS].to_csv(file, index=False)
    return file


def write_config(folder, changes=None):
    (folder / "config.yaml").write_text(yaml.safe_dump(merged(TINY, changes or {})))
    return folder / "config.yaml"


def build_town(home, city, *options):
    """Its files are inside the home, so that a copy of the home stands alone."""
    home.mkdir(exist_ok=True)
    simulated().events.to_csv(home / "events.csv", index=False)
    files = ["--checkins", write_checkins(home / "checkins.csv"), "--events", home / "events.csv"]
    poi("run", city, *files, "--config", write_config(home), *OPTIONS.get(city, ()), *options, home=home)


def build_with_sequential(home, city):
    home.mkdir(exist_ok=True)
    files = [
        "--checkins",
        write_checkins(home / "checkins.csv"),
        "--config",
        write_config(home, SMALL_SEQUENTIAL),
    ]
    poi("run", city, *files, *TOWNS[city], "--methods", ",".join(["popular", *SMALL_SEQUENTIAL]), home=home)


class CurrentCity(Current):
    """What a city's sources and settings now come to, whether or not it is served."""

    def __getattr__(self, name):
        return self.once(ids_of) if name == "ids" else getattr(self.once(splits_of), name)

    def recommender(self, method):
        return self.once(all_methods()[method].load)

    def stale(self, methods=None):
        """What a run of these methods may have to build."""
        graph = command_graph()
        return graph.stale(
            self, graph.for_methods(methods or [m for m in graph.methods if graph.methods[m].is_default])
        )

    @property
    def scored_methods(self):
        return self.release(all_methods()).methods


def opened(home, city="town", changes=None):
    home = open_home(home)
    choices, code = merged(home.choices(city), changes or {}), command_graph().code_versions
    return CurrentCity.of(home, city, choices, code_versions=code, services=default_services())


def several_towns(*names):
    """One table, in which each is a city of its own people and places, a degree north of the last."""
    return pd.concat(
        simulated(seed)
        .checkins[FILE_COLUMNS]
        .assign(
            town=name,
            user_id=lambda rows, name=name: f"{name.lower()} " + rows["user_id"],
            poi_id=lambda rows, name=name: f"{name.lower()} " + rows["poi_id"],
            latitude=lambda rows, seed=seed: rows["latitude"] - 16 + seed,
            longitude=lambda rows: rows["longitude"] + 30,
        )
        for seed, name in enumerate(names)
    ).reset_index(drop=True)


def examples_of(checkins=None, protocol="temporal", history="all", events=None, listed=None):
    rows, _ = apply_protocol(simulated().checkins if checkins is None else checkins, protocol)
    calendar = None if events is None else Calendar(events)
    timeline = Timeline(rows, Catalog(catalog_table(rows, protocol, listed)), protocol, history, calendar)
    queries = query_table(rows, protocol, history)
    return {split: timeline.examples(queries, split) for split in ("train", "validation", "test")}


def checkins_from(*visits):
    """From (user, place, hours since a Monday's midnight). Place "a" is at 64.10 N, "b" at 64.11 N, and so on."""
    table = pd.DataFrame(visits, columns=["user_id", "poi_id", "hours"]).sort_values("hours", kind="stable")
    local = pd.Timestamp("2024-01-08") + pd.to_timedelta(table.pop("hours"), unit="h")
    return table.assign(
        time=local.dt.tz_localize("UTC"),
        local_time=local,
        category="kind of " + table["poi_id"],
        latitude=[64.1 + 0.01 * (ord(name[0]) - ord("a")) for name in table["poi_id"]],
        longitude=-21.9,
        name="",
        address="",
    ).reset_index(drop=True)


def last_query(*visits, time_given=True):
    """The query whose answer is the last of the visits. It allows every place."""
    rows = checkins_from(*visits).assign(split="train", trajectory_id="")
    timeline = Timeline(rows, Catalog(catalog_table(rows, "llm4poi")), "llm4poi", "all")
    return timeline.query(len(rows) - 1, 2**40, Question.of(time_given))
