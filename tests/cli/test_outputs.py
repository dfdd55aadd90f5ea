"""Exports and the report. A user's text stays text in each."""

import re

import pandas as pd
import pytest

from poi_dagster.cli.export import TABLES
from poi_dagster.errors import PoiError
from poi_dagster.evaluation import tables
from tests.support.browser import browser_page
from tests.support.cities import simulated, write_checkins
from tests.support.commands import poi, poi_json

PROMISED = {
    "checkins": "user_id poi_id time local_time category latitude longitude",
    "predictions": "method split query_id user_id time true_poi_id rank poi_id score",
    "hotspot_texts": "user_id as_of text writer sources",
    "candidate_sets": "split query_id stage rank poi_id",
}
HOSTILE = '=1+1 <img id="injected" src=x> | **bold** \\input{x} \x1b[2J'

DAILY = ("recommendations", "live_metrics", "received_feedback")
"""Jobs of their own build them, and their tests export them."""


@pytest.mark.parametrize("asset", sorted(set(TABLES) - {"ablations", "received_checkins", *DAILY}))
def test_every_table_exports(built_home, tmp_path, asset):
    for name in ("table.csv", "table.parquet"):
        poi("export", "town", asset, tmp_path / name, home=built_home("town"))
    table = pd.read_parquet(tmp_path / "table.parquet")
    assert len(table) == len(pd.read_csv(tmp_path / "table.csv")) > 0
    assert set(PROMISED.get(asset, "").split()) <= set(table)
    if asset == "predictions":
        assert set(table.groupby(["method", "query_id"]).size()) == {20}
    if asset == "candidate_sets":
        assert set(table["stage"]) == {"initial", "long_term", "short_term"}


def test_metrics_and_differences_as_json(built_home):
    metrics = pd.DataFrame(poi_json("metrics", "town", home=built_home("town")))
    assert {"all", "easy", "hard", "revisit", "new_place", "long_history"} <= set(metrics["slice"])
    bounded = metrics.dropna(subset="ci_low")
    assert len(bounded) and bounded["value"].between(bounded["ci_low"], bounded["ci_high"]).all()
    where = "split == 'test' and slice == 'all' and metric == 'hr@1'"
    value = metrics.query(where).set_index("method")["value"]
    paired = pd.DataFrame(poi_json("metrics", "town", "--compare", "ranker,popular", home=built_home("town")))
    assert paired.query(where)["value"].item() == pytest.approx(value["ranker"] - value["popular"])


def test_an_export_never_overwrites_a_source(town):
    with pytest.raises(PoiError, match="is a source of town"):
        poi("export", "town", "leaderboard", town / "checkins.csv")


def test_markdown_and_latex_escape():
    table = pd.DataFrame({"place": ["a|b\n<i>*", r"5% \x_{1}"]})
    assert tables.markdown(table).splitlines()[2].strip("| ") == r"a\|b \<i\>\*"
    assert r"5\% \textbackslash{}x\_\{1\} \\" in " ".join(tables.latex(table).split())


@pytest.mark.slow
def test_a_hostile_name_stays_text(tmp_path):
    file = write_checkins(tmp_path / "odd.csv", simulated().checkins.assign(category=HOSTILE))
    poi("run", "odd", "--checkins", file, "--methods", "habit")
    poi("export", "odd", "poi_catalog", tmp_path / "places.csv")
    assert set(pd.read_csv(tmp_path / "places.csv")["category"]) == {f"'{HOSTILE}"}
    assert "\x1b" not in poi("recommend", "odd", "--user", "user-1")
    with browser_page() as page:
        page.goto(f"file://{poi('report', 'odd', '--cases').strip()}")
        assert '<img id="injected"' in page.inner_text("body") and not page.query_selector("#injected")


def test_the_report_shows_no_single_users_visits_unless_asked(built_home, tmp_path):
    poi("report", "town", "--out", tmp_path / "report.html", home=built_home("town"))
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "Leaderboard" in text and not re.search(r"Case studies|user-\d|place-\d", text)


def test_the_report_opens_offline_with_every_part(built_home, tmp_path):
    poi("report", "town", "--out", tmp_path / "report.html", "--cases", home=built_home("town"))
    with browser_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h2").all_inner_texts() == [
            *("Leaderboard", "Data", "Slices", "Distance error", "CoMaPOI's candidate sets"),
            *("What each part adds to the ranker", "Cost", "Case studies"),
        ]
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 4 and all(widths)
        assert "Hotspot text (writer: rules)" in page.inner_text("body")
    assert all(url.startswith(("file:", "data:")) for url in fetched)
