"""Counts that others have measured on the research data."""

from functools import cache

import pytest

from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.methods.baselines.counting import Frequent
from poi_dagster.settings.source import Reading
from tests.support.cities import SHARED, examples_of, needs_real_data

pytestmark = needs_real_data


@cache
def read(name):
    return read_checkins(SHARED / name, Reading()).table


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("nyc/checkins.tsv.gz", 147_938),
        ("nyc-split", 105_233),
        ("ca/checkins.csv", 48_104),
        ("tky/format-sample.csv", 3_000),
    ],
)
def test_every_file_loads_whole_with_no_option(name, rows):
    assert len(read(name)) == rows


@pytest.mark.parametrize(("history", "hits"), [("train", 325), ("all", 351)])
def test_visit_counts_on_the_papers_split(history, hits):
    examples = examples_of(read("nyc-split"), "llm4poi", history)
    test = examples["test"]
    firsts = [ranking.poi_ids[0] for ranking in Frequent().recommend(test, 1)]
    assert (len(examples["validation"]), len(test)) == (1490, 1452)
    assert (test.timeline.catalog.poi_ids[test.targets] == firsts).sum() == hits


def test_cleaning_the_raw_file():
    cleaned = apply_protocol(read("nyc/checkins.tsv.gz"), "llm4poi", "nyc")[1].steps[-2]
    assert (cleaned["checkins"], cleaned["users"], cleaned["places"]) == (105_526, 1_075, 5_121)
    assert (apply_protocol(read("nyc/checkins.tsv.gz"), "last30")[0]["split"] == "test").sum() == 1_023
