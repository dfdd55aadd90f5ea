"""The report, as a browser lays it out."""

from itertools import combinations

import numpy as np
import pytest

from poi_dagster.evaluation.charts import label_spots
from poi_dagster.evaluation.metrics import SLICE_NAMES
from poi_dagster.evaluation.tables import SLICE_MEANINGS
from tests.support.browser import browser_page
from tests.support.commands import poi

CELLS = """tables => tables.filter(table => table.checkVisibility()).flatMap(table => {
    const [header, ...rows] = [...table.rows].map(row => [...row.cells].map(cell => cell.textContent));
    return rows.flatMap(row => row.slice(1).map((cell, at) => [row[0], header[at + 1], cell]));
})"""


@pytest.fixture(scope="module")
def page(built_home, tmp_path_factory):
    file = tmp_path_factory.mktemp("report") / "report.html"
    poi("report", "town", "--out", file, "--cases", home=built_home("town"))
    with browser_page() as page:
        page.goto(file.as_uri())
        yield page


def test_a_phone_shows_every_cell_beside_its_names_with_no_scrolling_and_no_shrunk_chart(page):
    page.set_viewport_size({"width": 1280, "height": 700})
    on_a_laptop = page.eval_on_selector_all("table", CELLS)
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    assert len(on_a_laptop) > 300 and sorted(page.eval_on_selector_all("table", CELLS)) == sorted(on_a_laptop)
    too_wide = "all => all.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)"
    assert not page.eval_on_selector_all(".scroll, html", too_wide)
    assert min(page.eval_on_selector_all("img", "all => all.map(i => i.width / i.naturalWidth)")) > 0.9


def test_every_chart_has_a_title_and_every_slice_a_meaning(page):
    titles = page.locator("figure:has(img) figcaption").all_inner_texts()
    assert len(titles) == page.locator("img").count() and all(titles)
    assert titles[0] == "Each method's HR@1 for the question next"
    shown = {text.partition(" (n=")[0] for text in page.locator("th", has_text="(n=").all_text_contents()}
    assert "long history" in shown and shown == set(page.locator("#slices dt").all_inner_texts())
    assert list(SLICE_MEANINGS) == SLICE_NAMES


@pytest.mark.parametrize("middle", [0, 0.83])
@pytest.mark.parametrize("spread", [0, 0.02, 0.1])
def test_rank_numbers_cover_neither_each_other_nor_a_place(middle, spread):
    points, size = middle - spread * np.random.default_rng(0).random((5, 2)), 0.13
    spots = label_spots(points, points[0], size, 1)
    assert all(np.hypot(*(a - b)) > size for a, b in combinations(spots, 2))
    assert np.linalg.norm(spots[:, None] - points, axis=2).min() > size
    assert np.abs(spots).max() < 1 - size / 2
