"""Prompts that list places in words, and the pointer that reads them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from poi_dagster.data.events.calendar import Calendar
from poi_dagster.errors import PoiError
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.evidence import FOR_NEW_MODELS
from poi_dagster.lm.lines import what_it_is
from poi_dagster.lm.models import add_lora, keep_first_layers, load_network
from poi_dagster.lm.samples import NOT_LISTED, Sample
from poi_dagster.lm.tokens import BLANK
from poi_dagster.methods.aware.mentions import places_named
from poi_dagster.methods.aware.prompt import AwarePrompter, with_reading_lessons
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot
from poi_dagster.methods.comapoi.analysis import profile_quality
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Note
from poi_dagster.methods.comapoi.wording import short_note
from poi_dagster.settings.training import Hardware, Training
from tests.support.cities import examples_of, last_query, simulated
from tests.support.models import untrained


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """SmolLM2's first layer, untuned."""
    folder = tmp_path_factory.mktemp("model")
    return folder / "base", untrained(folder, "HuggingFaceTB/SmolLM2-135M-Instruct", layers=1)("lines").ids


@pytest.fixture(scope="module")
def decoder(base):
    return AdapterDecoders(*base, Hardware(device="cpu"))(None)


@pytest.fixture(scope="module")
def train():
    return examples_of()["train"].asking("at-time")


def aware(decoder, text="", **settings):
    hotspot = text if callable(text) else lambda query: Hotspot(text, "rules", [], [])
    return AwarePrompter(
        Aware(prompt="lines", history=2, **settings), decoder.vocabulary, decoder.ids, hotspot
    )


def test_no_two_facts_share_a_word():
    words = [word for one in FOR_NEW_MODELS.bins.values() for word in one["words"]]
    assert len(words) == len(set(words))
    assert all(len(one["words"]) == len(one["cuts"]) + 1 for one in FOR_NEW_MODELS.bins.values())


def test_the_text_and_the_question_come_before_a_line_for_each_place(decoder, train):
    query = train[len(train) - 1]
    prompt = aware(decoder, "A fair is on.")(query)
    text, *_, latest, question = (lines := decoder.vocabulary.show(prompt.tokens).splitlines())[:4]
    places = prompt.listed[prompt.listed != NOT_LISTED]
    assert text == "User: A fair is on." and question.startswith("Visit ") and lines[-1] == "Answer"
    assert what_it_is(query.catalog, query.history.place[-1]) in latest
    for line, place in zip(lines[4:-1], places, strict=True):
        assert line.startswith(f" {what_it_is(query.catalog, place)}<")
        assert (" never" in line) == (place not in query.history.place)


@pytest.mark.parametrize("prior", ["frequency", "transition", "periodic"])
def test_a_prior_that_is_left_out_has_no_word_in_a_line(decoder, train, prior):
    facts, query = FOR_NEW_MODELS.groups_in_words[prior], train[len(train) - 1]
    words = {word for fact in facts for word in FOR_NEW_MODELS.bins[fact]["words"]}
    for priors, count in (([prior], len(facts)), ([], 0)):
        line = decoder.vocabulary.show(aware(decoder, priors=priors)(query).tokens).splitlines()[-2]
        assert len(words.intersection(line.split())) == count


def test_with_no_time_a_line_gives_the_distance_where_it_would_give_the_speed(decoder, train):
    timed = train[len(train) - 1]
    for query, fact in ((timed, "speed"), (train.asking("next")[len(train) - 1], "km_last")):
        words = decoder.vocabulary.show(aware(decoder)(query).tokens).split()
        assert len(set(words) & set(FOR_NEW_MODELS.bins[fact]["words"])) > 1


def test_a_long_text_is_cut_and_no_line_is(decoder, train):
    short, long = (aware(decoder, text, max_tokens=512)(train[500]) for text in ("", "word " * 900))
    assert (
        len(long.tokens) == 512
        and long.listed[-len(short.listed) + 2 :].tolist() == short.listed[2:].tolist()
    )


@pytest.mark.parametrize(("kind", "word"), [("Gym", "Gym"), ("Gym", "gym"), ("Gym", "fitness")])
def test_a_text_raises_the_places_that_it_describes_more_than_the_others(decoder, train, kind, word):
    query = next(query for query in train[-200:] if kind in query.catalog.categories[query.history.place])
    prompts = [aware(decoder, f"Off to the {said}.")(query) for said in (word, "moon")]
    places = prompts[0].listed[prompts[0].listed != NOT_LISTED]
    told, untold = decoder.score(prompts, [places, places])
    is_meant = query.catalog.categories[places] == kind
    assert (told - untold)[is_meant].min() > np.median(told - untold) + 0.3


def test_a_prompt_scores_the_same_in_any_batch_and_in_training(decoder, train):
    texts = ["", "A bar.", "They like the park by the harbour."]
    prompts = [aware(decoder, text)(train[row]) for text, row in zip(texts, (5, 300, 900), strict=True)]
    places = [np.arange(8, dtype=np.int32)] * 3
    alone = [decoder.score([prompt], places[:1])[0] for prompt in prompts]
    assert np.array(decoder.score(prompts, places)) == pytest.approx(np.array(alone), abs=1e-4)
    with torch.no_grad():
        losses = decoder.network([Sample(p, places[0][[i]]) for p in prompts for i in range(8)], decoder.trie)
    assert -losses.numpy() == pytest.approx(np.ravel(alone), abs=1e-4)


def test_a_place_that_a_text_names_gets_a_line_unless_it_is_private(decoder, train):
    query, catalog = train[len(train) - 1], train.timeline.catalog
    hall = catalog.names.tolist().index("Harbour Hall")
    query = replace(query, history=query.history[query.history.place != hall])
    assert hall in aware(decoder, "Queues at HARBOUR hall!", new_candidates=1)(query).listed
    assert hall not in aware(decoder, "Queues at the harbour.", new_candidates=1)(query).listed
    assert not len(places_named(replace(query, crowd_until=0), "Harbour Hall"))


def test_an_event_is_named_while_it_is_on(decoder, train):
    row = int(np.flatnonzero(train.timeline.catalog.categories[train.targets] == "Arena")[-1])
    query = replace(train[row], events=Calendar(simulated().events))
    prompter = aware(decoder, lambda query: NO_HOTSPOT)
    assert prompter.listing(query).text.endswith(
        f"On now: Concert at {query.catalog.names[train.targets[row]]}."
    )
    assert train.targets[row] in prompter(query).listed
    assert "Concert" not in prompter.listing(replace(query, local_now=query.local_now - 8 * 3600)).text


def test_a_reading_lesson_names_its_answer_and_other_samples_are_untouched(decoder, train):
    train, prompter = train.take(slice(-80, None)), aware(decoder, lambda query: NO_HOTSPOT)
    lessons = 0
    for sample, query, target in zip(
        with_reading_lessons(train, prompter, 0), train, train.targets, strict=True
    ):
        text, (place,) = decoder.vocabulary.show(sample.prompt.tokens).partition("\n")[0], sample.places
        if text == "User":
            assert place == target and np.array_equal(sample.prompt.tokens, prompter(query).tokens)
        else:
            lessons += 1
            labels = filter(None, (query.catalog.names[place], query.catalog.categories[place]))
            assert any(label.lower() in text.lower() for label in labels) and place in sample.prompt.listed
    assert 10 <= lessons <= 30


def test_the_forecaster_reads_one_note_and_the_predictor_both_notes_and_sets(decoder, train):
    prompts, places = AgentPrompts(Comapoi(prompt="lines"), decoder.vocabulary, decoder.ids), np.arange(3)
    notes = {"long_term": Note("Likes parks.", "rules"), "short_term": Note("Is shopping.", "rules")}
    state = AgentState(train[900], places, places, notes, {"long_term": places[:2], "short_term": places[1:]})
    by_profile, by_pattern = (decoder.vocabulary.show(prompts.forecaster(state, h).tokens) for h in HORIZONS)
    assert "Likes parks." in by_profile and "Is shopping." not in by_profile and "Is shopping." in by_pattern
    shown = decoder.vocabulary.show((prompt := prompts.predictor(state)).tokens)
    marks = dict(
        zip(prompt.listed[-4:-1], (line.split()[-2:] for line in shown.splitlines()[-4:-1]), strict=True)
    )
    assert "Likes parks." in shown and "Is shopping." in shown
    assert marks == {0: ["habitual", "aside"], 1: ["habitual", "ahead"], 2: ["strange", "ahead"]}


def test_a_profile_is_true_if_it_names_only_what_its_user_has_visited():
    query = last_query(("v", "c", 0), ("u", "a", 8), ("u", "a", 9), ("u", "b", 139), ("u", "a", 140))
    own = short_note(query, "long_term")
    texts = [own, own, "They like kind of c.", "They like kind of a and kind of c.", "They go out."]
    assert own.startswith("Mostly kind of a;")
    assert profile_quality([query] * 5, texts) == {"true_share": 0.4, "commonest_share": 0.4}


def test_tuned_rows_are_looked_up_as_peft_would(base):
    network = load_network(base[0], dtype=torch.float32)
    add_lora(network, Training(), base[0])
    table = network.lm.get_input_embeddings()
    table.token_adapter.trainable_tokens_delta["default"].data.normal_()
    first = table.token_adapter.token_indices["default"][0]
    tokens = torch.tensor([[[5, BLANK], [first - 1, BLANK], [first, BLANK], [first + 9, BLANK]]])
    expected = network.lm.get_base_model().base_model(input_ids=tokens[..., 0]).last_hidden_state
    for given in (tokens, tokens[..., :1]):
        torch.testing.assert_close(network.hidden(given), expected)


@pytest.mark.parametrize(
    "config", [transformers.LlamaConfig, transformers.Qwen3Config, transformers.GPT2Config]
)
def test_a_model_keeps_its_first_layers(config, tmp_path):
    shape = config(
        vocab_size=64, hidden_size=32, num_hidden_layers=3, num_attention_heads=2, num_key_value_heads=2
    )
    shape.intermediate_size = 16
    lm, tokens = transformers.AutoModelForCausalLM.from_config(shape).eval(), torch.tensor([[1, 2, 3]])
    before = lm(tokens, output_hidden_states=True).hidden_states
    with pytest.raises(PoiError, match="layers is 4, but the model has only 3"):
        keep_first_layers(lm, 4)
    keep_first_layers(lm, 2)
    lm.save_pretrained(tmp_path)
    after = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(tokens, output_hidden_states=True)
    assert len(after.hidden_states) == 3 and torch.equal(after.hidden_states[1], before[1])
