import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.data.recommender import top
from poi_dagster.data.timeline import Timeline
from poi_dagster.lm.sampling import sampling_of
from poi_dagster.methods.comapoi import tools
from poi_dagster.methods.comapoi.agents import ChatAgents, repaired
from poi_dagster.methods.comapoi.method import retriever_of
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.rrf import AgentSamples
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import AgentState
from poi_dagster.methods.comapoi.teacher import teach
from poi_dagster.methods.comapoi.wording import note_facts, profiler_task
from poi_dagster.services.chat.model import Chat
from poi_dagster.settings.services import Llm
from tests.support.cities import last_query, opened
from tests.support.commands import poi
from tests.support.servers import calling_model, completion, obliging_model, tool_calls


@pytest.fixture(scope="module")
def city(built_home):
    return opened(built_home("town-last30"), "town-last30")


@pytest.fixture
def chat(server, tmp_path):
    return Chat(Llm(model="m", url=server.url, concurrency=1), DiskCache(tmp_path), Tally())


def relabelled(examples, rows):
    """The same queries in a city where those rows name other places."""
    timeline = examples.timeline
    table = timeline.rows.copy()
    table.loc[rows, "poi_id"] = timeline.catalog.poi_ids[(timeline.visits.place[rows] + 1) % 50]
    return replace(examples, timeline=Timeline(table, timeline.catalog, "last30", "all"))


def test_the_four_tools_count():
    query = last_query(("u", "a", 8), ("u", "a", 9), ("u", "b", 139), ("u", "a", 140))
    text = tools.facts(query.history, query.catalog)
    for fact in ("3 check-ins at 2 places", "kind of a (2); kind of b (1)", "morning (2); evening (1); 1 on"):
        assert fact in text
    assert "By area: " in text
    assert (len(tools.long_history(query)), len(tools.current_trajectory(query))) == (2, 1)


def test_the_profiler_calls_its_tools_and_is_given_those_that_it_skips(server, chat):
    query = last_query(("u", "a", 8), ("u", "a", 9), ("u", "b", 139), ("u", "a", 140))
    server.answer = calling_model
    assert chat.calls_tools()
    server.script(tool_calls(("count_times", {}), ("count_places", {})), completion("An early riser."))
    table = Profiler("llm", chat_writer(chat), chat.tally).table([query], "long_term")
    *_, times, places, closing = (message["content"] for message in server.requests[-1].messages)
    assert times.startswith("By time: morning (2)") and places.startswith("2 check-ins at 1 place")
    assert closing.startswith("By category: kind of a (2).\nBy area: ") and "By time" not in closing
    stored = Profiler("llm", lambda queries, horizon: [], chat.tally)
    stored.remember(table)
    (note,) = stored.notes([query], "long_term")
    assert note.text == "An early riser." and "count_areas (run for it): By area" in note.transcript


def test_a_chat_model_is_not_asked_to_describe_no_checkins(server, chat):
    (note,) = Profiler("llm", chat_writer(chat), chat.tally).notes(
        [last_query(("u", "a", 8), ("u", "b", 9))], "long_term"
    )
    assert (note.text, note.writer, server.requests, chat.tally.counts()) == (
        "No check-ins.",
        "rules",
        [],
        {},
    )


def test_retrieval_unites_each_current_places_neighbours():
    query = last_query(
        *(("v", place, 0) for place in "abcdef"), ("u", "f", 1), *(("u", p, 50) for p in "abc")
    )
    state = Retriever(np.array([[0, 2, 4], [1, 3, 2], *[[5, 5, 5]] * 4]), count=4, own_count=9)(query)
    assert (state.initial.tolist(), state.pool.tolist()) == ([1, 0, 3, 2], [1, 0, 3, 2, 5])


def test_no_held_out_label_reaches_a_teacher(city, server, chat, tmp_path):
    server.answer, settings, retriever = obliging_model, city.settings.comapoi, retriever_of(city)
    train = city.examples("train").take(slice(-6, None))
    other = relabelled(train, train.timeline.rows.query("split != 'train'").index)
    pd.testing.assert_frame_equal(
        *(teach(examples, retriever, settings, None) for examples in (train, other))
    )
    teach(train, retriever, settings, chat)
    asked = len(server.requests)
    teach(other, retriever, settings, chat)
    assert len(server.requests) == asked == chat.tally.counts()["llm_cached"]
    with pytest.raises(ValueError, match="train labels only"):
        teach(city.examples("validation"), retriever, settings, None)


def test_the_best_aligned_offer_is_kept(city, server, chat):
    train = city.examples("train").take(slice(-1, None))
    category, lists = city.catalog.categories[train.targets[0]], {"by_profile": [], "by_pattern": []}
    proposals = [("vague", f"{category} next"), (f"likes {category}", "vague"), ("vague", "vague")]
    server.script(
        *(completion({"profile": profile, "pattern": pattern} | lists) for profile, pattern in proposals)
    )
    rrf_samples = teach(train, retriever_of(city), city.settings.comapoi, chat)
    assert rrf_samples["text"].tolist() == [f"likes {category}", f"{category} next"]
    asked = server.requests[-1].json["response_format"]["json_schema"]["schema"]["properties"]
    candidates = {*retriever_of(city)(train[0]).pool.tolist(), train.targets[0]}
    assert (
        set(asked["by_profile"]["items"]["enum"]) == set(asked["by_pattern"]["items"]["enum"]) == candidates
    )


@pytest.mark.parametrize("style", ["compact", "lines", "prose"])
def test_a_train_label_changes_answers_and_not_the_profilers_or_forecasters_prompts(city, style):
    method, train = city.recommender("comapoi"), city.examples("train").take(slice(-1, None))
    settings = method.settings.model_copy(update={"prompt": style})
    everything = Retriever(
        np.tile(np.arange(city.catalog.fitted_count), (city.catalog.fitted_count, 1)), 999, 100
    )
    method = replace(method, settings=settings, retriever=everything)
    prompts = AgentPrompts(settings, method.agents.prompts.vocabulary, city.ids)

    def samples(examples):
        agent_samples = AgentSamples(method, prompts, teach(examples, everything, settings, None))
        return [*agent_samples.profiler(examples), *agent_samples.forecaster(examples)]

    before, after = samples(train), samples(relabelled(train, train.rows))
    assert [s.prompt.tokens.tolist() for s in before] == [s.prompt.tokens.tolist() for s in after]
    assert len(before) == 3 and before[-1].places[0] != after[-1].places[0]


def test_the_teachers_lists_reach_the_predictor_shuffled(city):
    method, train = (
        city.recommender("comapoi"),
        city.train_examples(sampling_of(city.settings, "comapoi")),
    )
    agent_samples = AgentSamples(method, method.agents.prompts, city.table("rrf_samples"))
    history, spots = city.settings.comapoi.history, []
    for sample in agent_samples.predictor(train, "teacher"):
        listed = sample.prompt.listed[history:-1].tolist()
        spots += [listed.index(sample.places[0]) / (len(listed) - 1)] if sample.places[0] in listed else []
    assert len(spots) > 200 and np.mean(spots) == pytest.approx(0.5, abs=0.08)


def test_shuffling_a_candidate_list_barely_moves_the_predictor(city, monkeypatch):
    method, examples = city.recommender("comapoi"), city.examples("train").take(slice(-300, None))
    states = method.states(list(examples))

    def hit_rate():
        scored = zip(states, method.agents.predict(states, 5), examples.targets, strict=True)
        return np.mean([target in top(state.query, scores, 5)[0] for state, scores, target in scored])

    usual = hit_rate()
    monkeypatch.setattr(
        AgentState, "shuffled", lambda self, places: np.random.default_rng(1).permutation(places)
    )
    assert usual > 0.3 and hit_rate() == pytest.approx(usual, abs=0.04)


def test_a_chat_models_ids_are_repaired_and_counted():
    tally = Tally()
    assert repaired([4, 99, 4, -1, 2], np.arange(9), np.array([2, 7, 8]), 3, tally).tolist() == [4, 2, 7]
    assert tally.counts() == {"ids_invented": 2, "ids_missing": 1, "ids_repeated": 1}


def test_a_chat_predictor_may_go_outside_the_sets_and_explains_itself(city, server, chat):
    (state,) = city.recommender("comapoi").states(city.examples("test")[:1])
    outside = int(np.setdiff1d(np.arange(50), state.merged)[0])
    server.script(completion({"places": [outside], "reason": "A change is due."}))
    agents = ChatAgents(Comapoi(), chat)
    assert agents.predict([state], 20)[0][0][0] == outside
    assert agents.explain(state) == "A change is due."


def test_samples_export_as_chats(city, tmp_path):
    poi("export", "town-last30", "rrf_samples", tmp_path / "rrf.jsonl", home=city.home.path)
    records = [json.loads(line) for line in (tmp_path / "rrf.jsonl").read_text("utf-8").splitlines()]
    assert {record["agent"] for record in records} == {"profiler", "forecaster", "predictor"}
    assert {tuple(m["role"] for m in record["messages"]) for record in records} == {("user", "assistant")}


def test_a_pattern_gives_the_order_of_the_stops():
    one, other = (
        note_facts(last_query(*(("u", place, hour) for hour, place in enumerate(route))), "short_term")
        for route in ("abcd", "bacd")
    )
    assert (
        one.startswith("In order: kind of a (night), then kind of b (night), then kind of c") and one != other
    )


def test_a_profilers_target_comes_from_the_answer_and_can_be_written_whole(city):
    method, train = city.recommender("comapoi"), city.examples("train").take(slice(-40, None))
    prompts = AgentPrompts(Comapoi(prompt="prose"), method.agents.prompts.vocabulary, city.ids)
    rrf_samples = teach(train, method.retriever, prompts.settings, None)
    for row in rrf_samples.itertuples():
        index = train.ids.tolist().index(row.query_id)
        assert city.catalog.categories[train.targets[index]] in row.text
        assert row.text[:20] not in profiler_task(train[index], row.horizon).text()
    answers = [sample.text for sample in AgentSamples(method, prompts, rrf_samples).profiler(train)]
    assert len(answers) == 80
    assert all(len(text) <= prompts.note_tokens and text[-1] == prompts.vocabulary.end for text in answers)
