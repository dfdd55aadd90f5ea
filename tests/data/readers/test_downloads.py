import gzip
import hashlib
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from poi_dagster.common.cache import DiskCache
from poi_dagster.data.readers import downloads
from poi_dagster.data.readers.addresses import with_street_addresses
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.errors import PoiError
from poi_dagster.settings.services import Geocoding
from poi_dagster.settings.source import Reading
from tests.support.cities import examples_of
from tests.support.servers import Response


@pytest.fixture
def archive(server, monkeypatch):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as files:
        for city in ("NYC", "TKY"):
            files.writestr(f"dataset_tsmc2014/dataset_TSMC2014_{city}.txt", city)
    urls, sha256 = (
        (f"{server.url}/first", f"{server.url}/mirror"),
        hashlib.sha256(packed.getvalue()).hexdigest(),
    )
    monkeypatch.setattr(downloads, "FOURSQUARE", replace(downloads.FOURSQUARE, urls=urls, sha256=sha256))
    return packed.getvalue()


def test_a_mirror_is_tried_and_one_download_serves_both_cities(server, archive, tmp_path):
    server.script(Response(status=503), Response(archive))
    assert [downloads.benchmark_file(city, tmp_path).read_text() for city in ("nyc", "tky")] == ["NYC", "TKY"]
    assert [request.path for request in server.requests] == ["/first", "/mirror"]


def test_a_wrong_file_is_not_kept(server, archive, tmp_path):
    server.script(Response(archive[:-1]))
    with pytest.raises(
        PoiError, match=r"dataset_tsmc2014\.zip could not be downloaded \(wrong SHA-256.*fetch it"
    ):
        downloads.benchmark_file("nyc", tmp_path)
    assert not list(tmp_path.glob("*.zip"))


def test_a_file_that_is_fetched_by_hand_as_advised_is_used(server, archive, tmp_path):
    server.script(Response(status=503))
    with pytest.raises(PoiError, match=f"fetch it from {server.url}/first into {re.escape(str(tmp_path))}"):
        downloads.benchmark_file("nyc", tmp_path)
    (tmp_path / "dataset_tsmc2014.zip").write_bytes(archive)
    assert downloads.benchmark_file("nyc", tmp_path).read_text() == "NYC"


@pytest.mark.parametrize("rows_before", [None, 2])
def test_a_bad_download_is_fetched_again_once_deleted(server, monkeypatch, tmp_path, rows_before):
    line = b"1\t2010-10-19T23:55:27Z\t34.05\t-118.24\tla\n"
    whole = gzip.compress(line)
    server.script(Response(gzip.compress(line * rows_before) if rows_before else whole[:-9]), Response(whole))
    monkeypatch.setattr(downloads, "GOWALLA", replace(downloads.GOWALLA, urls=(server.url,), rows=1))
    with pytest.raises(PoiError, match="delete it and run again") as error:
        downloads.benchmark_file("ca", tmp_path)
    Path(re.match(r".+\.gz", str(error.value))[0]).unlink()
    assert downloads.benchmark_file("ca", tmp_path).read_bytes() == line


def test_gowalla_is_counted_and_cut_to_two_states(server, monkeypatch, tmp_path):
    towns = {"la": "34.05\t-118.24", "reno": "39.53\t-119.81", "yuma": "32.69\t-114.62", "oslo": "59.9\t10.7"}
    lines = "".join(f"1\t2010-10-19T23:55:27Z\t{position}\t{name}\n" for name, position in towns.items())
    server.script(Response(gzip.compress(lines.encode())))
    monkeypatch.setattr(downloads, "GOWALLA", replace(downloads.GOWALLA, urls=(server.url,), rows=5))
    with pytest.raises(PoiError, match="has 4 rows"):
        downloads.benchmark_file("ca", tmp_path)
    monkeypatch.setattr(downloads, "GOWALLA", replace(downloads.GOWALLA, rows=4))
    table = read_checkins(downloads.benchmark_file("ca", tmp_path), Reading()).table
    assert table["poi_id"].tolist() == ["la", "reno"]


def test_street_addresses_are_retried_and_never_asked_for_twice(server, tmp_path):
    catalog, cache = examples_of()["train"].timeline.catalog.table.head(2), DiskCache(tmp_path)
    settings = Geocoding(nominatim_url=server.url, pause_seconds=0)
    found = Response({"address": {"house_number": "7", "road": "Laugavegur"}})
    server.script(Response(status=429), found, Response(status=500))
    with pytest.raises(PoiError, match="failed 3 times"):
        with_street_addresses(catalog, settings, cache)
    server.script(Response({"error": "Unable to geocode"}))
    assert sorted(with_street_addresses(catalog, settings, cache)["address"]) == ["", "7 Laugavegur"]
    assert len(server.requests) == 6
