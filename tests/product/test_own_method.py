"""The manual's own method, in a user's own file."""

import pytest

from poi_dagster.errors import PoiError
from tests.support.commands import poi, poi_json
from tests.support.manual import blocks


def test_it_joins_the_leaderboard_and_is_served(village, tmp_path, monkeypatch):
    (example,) = blocks("docs/extending.md", "python")[:1]
    assert len(example.splitlines()) <= 20
    (tmp_path / "nearest.py").write_text(example)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "nearest.py"))
    printed = poi("run", "village", "--methods", "nearest")
    assert "\nnearest " in printed and "\nhabit " in printed
    assert len(poi_json("recommend", "village", "--user", "user-1", "--method", "nearest")) == 10
    monkeypatch.delenv("POI_METHODS")
    assert "\nnearest " in poi("metrics", "village")
    with pytest.raises(PoiError, match="name its file in POI_METHODS"):
        poi("recommend", "village", "--user", "user-1", "--method", "nearest")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nothing_of_the_kind", "cannot be loaded.*nothing_of_the_kind"),
        ("x = 1", "defines no Method"),
        ("from poi_dagster.extending import Method\nm = Method('habit', lambda: None)", "two assets called"),
    ],
)
def test_a_mistake_in_it_is_named(tmp_path, monkeypatch, source, cause):
    (tmp_path / "mine.py").write_text(source)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "mine.py"))
    with pytest.raises(PoiError, match=cause):
        poi("run")
