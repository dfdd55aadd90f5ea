"""A source past a limit is refused before it is held in memory."""

import gzip
import json
import subprocess
import sys

import pytest

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.text import check_size
from poi_dagster.errors import PoiError
from tests.support.programs import program

RECORD = {"user": "u", "place": "p", "time": "2024-03-13 10:00", "lat": 48.86, "lon": 2.33}
READ = """
import sys
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.settings.source import Reading
read_checkins(sys.argv[1], Reading())
"""


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 2])
def test_json_lines_past_ten_million_rows_under_a_4_gb_cap(tmp_path, files):
    # Gzip members can be joined, so the rows are packed only once.
    line = json.dumps(RECORD).encode() + b"\n"
    for number in range(files):
        packed = gzip.compress(line * 10_000) * (1000 // files) + gzip.compress(line)
        (tmp_path / f"{number}.jsonl.gz").write_bytes(packed)
    source = tmp_path if files > 1 else tmp_path / "0.jsonl.gz"
    command = [program("prlimit"), "--as=4000000000", sys.executable, "-c", READ, source]
    assert (
        "more than 10,000,000 rows, the limit"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_arrays_records_are_counted_and_not_its_lines(tmp_path, monkeypatch, indent, is_wrapped):
    records = [{"type": "Feature", "geometry": {"type": "Point", "coordinates": [2.33, 48.86]}}] * 100
    file = tmp_path / "places.json"
    file.write_text(json.dumps({"features": records} if is_wrapped else records, indent=indent))
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    check_size([file], file)
    monkeypatch.setattr(limits, "MAX_ROWS", 99)
    with pytest.raises(PoiError, match="99 rows, the limit"):
        check_size([file], file)
