"""A stored model gets the prompts that it was trained on. The digests were taken with the releases' own code."""

import numpy as np
import pytest

from poi_dagster.common.files import digest
from poi_dagster.lm.prompts import WORDING_FILE, as_trained
from poi_dagster.lm.sid import HistoryPrompter
from poi_dagster.methods.aware.hotspots import subject_of
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Note
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.settings.training import Generator
from poi_dagster.store.migrations.prose import register
from tests.support.cities import examples_of, simulated
from tests.support.models import untrained

BRIEF = {"detail": "brief", "periodic": "hour", "facts_named": 2}
NOTES = {"long_term": Note("Likes parks.", "adapter"), "short_term": Note("In today's words.", "rules")}
STORED = [
    (1, "prose", {}, "288433e6b7572f9c81d6"),
    (2, "prose", {}, "3a3945eb8b3f31d1b1a4"),
    (2, "prose", BRIEF, "7271b11e14c448455ad3"),
    (2, "compact", {}, "64a910c420820756a231"),
    (3, "prose", {}, "079edc5d4c7ca41469cc"),
]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A model, and one query with and without the time, whose answer is at an event."""
    folder = tmp_path_factory.mktemp("model")
    city = simulated()
    train = examples_of(city.checkins.assign(name=""), "llm4poi", "all", city.events.assign(venue=""))[
        "train"
    ]
    catalog = train.timeline.catalog
    asked = train.take(np.flatnonzero(catalog.categories[train.targets] == "Arena")[-1:])
    return untrained(folder, catalog=catalog)("prose"), [asked[0], asked.asking("next")[0]]


@pytest.mark.parametrize(("wording", "style", "retired", "expected"), STORED)
def test_prompts_are_as_they_were(town, tmp_path, wording, style, retired, expected):
    (model, queries), prompts = town, []
    register()
    if wording > 1:
        (tmp_path / WORDING_FILE).write_text(str(wording))
    settings, parts = {"prompt": style, "history": 10, "retired": retired}, (model.vocabulary, model.ids)
    subject = subject_of(queries[0])
    sources = Archive(simulated().events.assign(venue="")).around(subject.now, subject.catalog.points, "IS")
    hotspot, places = Hotspot("They like coffee.", "rules", sources, ["Bar"]), np.arange(6, dtype=np.int32)
    sid = as_trained(HistoryPrompter, tmp_path)(Generator(**settings), *parts)
    aware = as_trained(AwarePrompter, tmp_path)(Aware(**settings), *parts, lambda query: hotspot)
    agents = as_trained(AgentPrompts, tmp_path)(Comapoi(**settings), *parts)
    for query in queries:
        state = AgentState(query, places, places, NOTES, dict.fromkeys(HORIZONS, places[:3]))
        prompts += [sid(query), aware(query), agents.predictor(state)]
        prompts += [agents.profiler(query, horizon) for horizon in HORIZONS]
        prompts += [agents.forecaster(state, horizon) for horizon in HORIZONS]
    assert digest([[model.vocabulary.show(p.tokens), p.listed.tolist()] for p in prompts]) == expected
