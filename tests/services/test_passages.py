"""The search of evidence by meaning, in a real Chroma."""

from datetime import datetime, timedelta

import pytest

from poi_dagster.data.geo import to_points
from poi_dagster.services.evidence.passages import PASSAGE_CHARACTERS, Passages
from poi_dagster.services.evidence.source import Source
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.services import MINILM

NOW, HERE = datetime(2024, 2, 10), to_points([48.85], [2.35])


def event(title, in_days=5, known_for_days=1, latitude=48.9):
    start, published = NOW + timedelta(in_days), NOW - timedelta(known_for_days)
    when = {"start": start, "end": start + timedelta(hours=3), "published": published}
    return Source(kind="archive", title=title, origin="us", latitude=latitude, longitude=2.35, **when)


def page(text, published=NOW):
    return Source(kind="web", title="", origin="https://town.example/", text=text, published=published)


@pytest.fixture
def passages():
    return Passages(VectorStore().text_index(MINILM))


@pytest.mark.slow
def test_a_theme_finds_what_shares_no_word_with_it(passages):
    sources = [
        event("Yankees against the Red Sox"),
        event("Jazz quartet"),
        page("Parking is free.\nTaste our espresso."),
    ]
    found = [
        passages.search(theme, sources, NOW, HERE, 1)[0].text
        for theme in ("baseball", "live music", "coffee")
    ]
    assert found == ["Yankees against the Red Sox", "Jazz quartet", "Taste our espresso."]


def test_a_search_keeps_to_its_place_its_date_and_its_own_pages(quick_embedder, passages):
    wanted = [event("Fair"), page("A fair")]
    others = [event("Fair", in_days=12), event("Far fair", latitude=49.5), event("Past fair", in_days=-2)]
    others += [event("Late fair", in_days=40), event("Secret fair", known_for_days=-1)]
    others += [page("Undated fair", None), page("Later fair", NOW + timedelta(1))]
    passages.search("fair", [page("Another search's fair")], NOW, HERE, 9)
    assert {found.source for found in passages.search("fair", others + wanted, NOW, HERE, 9)} == set(wanted)


def test_a_long_paragraph_is_cut_between_sentences(quick_embedder, passages):
    text = "The town is old and has a wall. " * 20 + "The harbour fair is on Friday. " + "It may rain. " * 30
    (found,) = passages.search("harbour fair", [page(text)], NOW, HERE, 9)
    assert "The harbour fair is on Friday." in found.text and len(found.text) <= PASSAGE_CHARACTERS
    assert found.text.endswith(".")
