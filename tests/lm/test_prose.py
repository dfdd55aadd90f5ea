"""Packs, shared caches and written text give what one prompt at a time gives."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, processors

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.lm import prose, sid, writing
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.network import bucketed
from poi_dagster.lm.packing import QUESTION_WEIGHT, Packer
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.sampling import sampling_of, train_queries
from poi_dagster.lm.tokens import INDEX, SCALES_FILE
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.aware.context import LATEST_LINES
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.training import Generator, Hardware
from tests.support.cities import examples_of
from tests.support.models import recorded_on_a_cpu, untrained

PROSE = {"prompt": "prose", "history": 200, "max_tokens": 4096}
TEXT = Hotspot("They like coffee.", "rules", [], [])


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return folder / "base", untrained(folder)("prose").ids


@pytest.fixture(scope="module")
def decoder(base):
    return AdapterDecoders(*base, Hardware(device="cpu"))(None)


@pytest.fixture(scope="module")
def one_user():
    """A user's first twelve train queries, so query `n` sees `n + 1` check-ins."""
    train = examples_of()["train"]
    return train.take(np.flatnonzero([query.user_id == "user-1" for query in train])[:12])


@pytest.mark.parametrize("question", ["at-time", "next"])
def test_a_pack_teaches_each_check_in_as_its_own_prompt_would(decoder, one_user, question):
    """The context is made from the whole history, so a line that could see it would score differently."""
    examples, parts = one_user.asking(question), (decoder.vocabulary, decoder.ids)
    aware = AwarePrompter(Aware(**PROSE), *parts, lambda query: TEXT)
    plain = sid.HistoryPrompter(Generator(**PROSE), *parts)
    asked = examples.take(np.array([7, 11]))
    (pack,) = Packer(*parts, plain.settings)(sid.next_place_samples(asked, aware), teach_history=True)

    def alone(prompter, queries, places):
        pairs = zip(queries, places, strict=True)
        return -sum(decoder.score([prompter(query)], [np.array([place])])[0][0] for query, place in pairs)

    # The longer prompt has twelve check-ins, of which the latest follow the context and are not taught.
    first, taught = examples[0].history, 12 - LATEST_LINES
    empty = replace(examples[0], history=first[:0], as_of=int(first.time[0]), local_now=int(first.local[0]))
    expected = QUESTION_WEIGHT * alone(aware, asked, asked.targets)
    for timed in {True, question == "at-time"}:
        lines = [
            replace(empty, time_given=timed),
            *one_user.asking("at-time" if timed else "next")[: taught - 1],
        ]
        expected += alone(plain, lines, [first.place[0], *examples.targets[: taught - 1]])
    with torch.no_grad():
        assert decoder.network([pack], decoder.trie).item() == pytest.approx(expected, rel=1e-5)


def test_agents_answer_from_what_they_kept_and_a_killed_run_goes_on(decoder, one_user, tmp_path, monkeypatch):
    monkeypatch.setattr("poi_dagster.methods.comapoi.agents.AT_A_TIME", 2)
    prompts = AgentPrompts(Comapoi(**PROSE, set_size=3), decoder.vocabulary, decoder.ids)
    places, asked = np.arange(6, dtype=np.int32), []
    states = [AgentState(query, places, places) for query in one_user[:4]]

    def decoder_of(agent):
        asked.append(agent)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return decoder

    def answers(agents):
        sets = [[found[horizon].tolist() for horizon in HORIZONS] for found in agents.forecast(states)]
        return sets, [ranked.tolist() for ranked, _ in agents.predict(states, 20)]

    def remembering(version):
        return AdapterAgents(prompts, decoder_of, True, DiskCache(tmp_path), version)

    with pytest.raises(KeyboardInterrupt):
        answers(remembering("one"))
    expected = answers(AdapterAgents(prompts, lambda agent: decoder, True))
    assert answers(remembering("one")) == answers(remembering("one")) == expected
    assert asked == ["forecaster"] * 3 + ["predictor"] * 2
    remembering("another").forecast(states[:1])
    assert len(asked) == 6
    assert DiskCache(tmp_path).forget("user-1") == 9


def test_prompts_that_share_a_cache_are_answered_as_they_are_alone(decoder, one_user, monkeypatch):
    prompter = sid.HistoryPrompter(Generator(**PROSE), decoder.vocabulary, decoder.ids)
    prompts, read, hidden = (
        [prompter(query) for query in one_user.asking("at-time")],
        [],
        decoder.network.hidden,
    )
    alone = [decoder.search([prompt], 20)[0] for prompt in prompts]
    monkeypatch.setattr(
        decoder.network,
        "hidden",
        lambda tokens, **more: read.append(tokens.numel()) or hidden(tokens, **more),
    )
    for (places, scores), (own_places, own_scores) in zip(decoder.search(prompts, 20), alone, strict=True):
        assert places.tolist() == own_places.tolist()
        assert scores == pytest.approx(own_scores, abs=1e-4)
    assert read[0] == len(prompts[-1].tokens) and max(read[1:]) <= 20 * len(prompts)


@pytest.mark.parametrize("replays", [False, True])
def test_a_batch_writes_what_transformers_writes_and_each_text_stops_at_its_end(
    decoder, monkeypatch, replays
):
    vocabulary, lm = decoder.vocabulary, decoder.network.lm
    monkeypatch.setattr(decoder.network, "replays_steps", replays)
    monkeypatch.setattr(writing, "_run_and_record", recorded_on_a_cpu)
    prompts = [
        Prompt(vocabulary.opening([text])[:, None]) for text in ("Bar", "A park at noon is", "has the id")
    ]

    def generated(prompt):
        ids = torch.tensor(prompt.tokens.T, dtype=torch.long)
        ours = list(range(vocabulary.offset, vocabulary.size))
        return lm.generate(ids, max_new_tokens=12, do_sample=False, suppress_tokens=ours)[
            0, ids.shape[1] :
        ].tolist()

    whole = [generated(prompt) for prompt in prompts]
    monkeypatch.setattr(vocabulary, "end", whole[1][3])
    cut = [tokens[: (*tokens, vocabulary.end).index(vocabulary.end)] for tokens in whole]
    assert len(cut[1]) <= 3 < max(map(len, cut))
    assert decoder.write(prompts, 12) == [
        vocabulary.decode(tokens).strip().partition("\n")[0] for tokens in cut
    ]


def test_a_profiler_that_repeats_itself_is_stopped_and_the_rules_write_its_note(
    decoder, one_user, monkeypatch
):
    steps, head = [], decoder.network.lm.get_output_embeddings()
    always = torch.eye(decoder.vocabulary.size)[decoder.vocabulary.encode([" has"])[0]]
    monkeypatch.setattr(
        head, "forward", lambda hidden: steps.append(1) or always.expand(*hidden.shape[:2], -1)
    )
    prompts, counts = AgentPrompts(Comapoi(prompt="prose"), decoder.vocabulary, decoder.ids), Tally()
    profiler = Profiler("adapter", AdapterAgents(prompts, lambda agent: decoder, True).write, counts)
    assert profiler.notes(one_user[:1], "long_term")[0].writer == "rules"
    assert len(steps) <= 20 and counts.counts() == {"unfinished_notes": 1}


def test_a_long_prompt_loses_its_oldest_lines_and_keeps_its_context(decoder):
    query = max(examples_of()["test"], key=lambda query: len(query.history))
    settings = Aware(**PROSE | {"max_tokens": 1400})
    prompt = AwarePrompter(settings, decoder.vocabulary, decoder.ids, lambda query: TEXT)(query)
    shown = prompt.visits[:, 2].tolist()
    assert len(prompt.tokens) <= 1400 and 0 < len(shown) < len(query.history)
    assert shown == query.history.place[:-LATEST_LINES][-len(shown) :].tolist()
    assert all(
        part in decoder.vocabulary.show(prompt.tokens) for part in (TEXT.text, "Most visits", "Times next")
    )


def test_the_paper_presets_tuning_asks_the_end_of_every_train_trajectory():
    train = examples_of(None, "llm4poi", "train")["train"]
    trajectories = train.timeline.rows["trajectory_id"]
    for purpose in ("backbone", "sid", "aware"):
        drawn = train_queries(train, sampling_of(resolve({"preset": "paper"}), purpose), 0)
        assert set(trajectories.iloc[train.rows].drop_duplicates(keep="last").index) <= set(drawn.rows)
        assert len(drawn) < len(train) / 2


def test_lengths_fall_into_few_buckets_that_fill_cudnns_tiles():
    sizes = {length: bucketed(length) for length in range(1, 8193)}
    assert len(set(sizes.values())) <= 32 and not any(size % 128 for size in sizes.values())
    assert all(length <= size <= max(length * 1.125, length + 127) for length, size in sizes.items())


def test_a_prompt_opens_with_the_models_bos_token(base, tmp_path):
    tokenizer = Tokenizer.from_file(str(base[0] / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("<|end|> $A", special_tokens=[("<|end|>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    bare, marked = (
        prose.fitted(Vocabulary(f), "A", [], [], ["b"], 512).tokens[:, 0] for f in (base[0], tmp_path)
    )
    assert marked.tolist() == [0, *bare]


def test_tokens_are_found_by_name_and_a_changed_meaning_is_refused(base, tmp_path):
    stored = json.loads((base[0] / "tokenizer.json").read_text("utf-8"))
    names = {token["content"]: token for token in stored["added_tokens"]}
    names["<a_1>"]["content"], names["<ask>"]["content"], names["<visit>"]["content"] = (
        "<ask>",
        "<a_1>",
        "<gone>",
    )
    (tmp_path / "tokenizer.json").write_text(json.dumps(stored))
    (tmp_path / SCALES_FILE).write_text(json.dumps({"clock": [0, 12, 24]}))
    before, after = Vocabulary(base[0]), Vocabulary(tmp_path)
    swapped = np.array([INDEX["<a_1>"], INDEX["<ask>"]])
    assert after.own(swapped).tolist() == before.own(swapped[::-1]).tolist()
    for name in ("<visit>", "<clock_3>"):
        with pytest.raises(PoiError, match=f"no token {name}"):
            after.own(np.array([INDEX[name]]))
