import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import s3fs
from chromadb import Collection

from poi_dagster.errors import PoiError
from poi_dagster.services.vectors import VectorStore
from poi_dagster.store.home import Home
from tests.support.cities import write_checkins, write_config
from tests.support.commands import poi, poi_json, wait_for
from tests.support.programs import free_port, program, running
from tests.support.service import assert_queries_are_whole, files_with, recommended


def unit_vectors(count, seed):
    vectors = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def neighbours_are_exact(city, vectors):
    found = VectorStore().neighbours(Home().folder(city), vectors, 3)
    return (found[::50] == np.argsort(-vectors[::50] @ vectors.T, axis=1)[:, :3]).all()


@pytest.fixture(scope="module")
def chroma_server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("chroma"), free_port()
    command = [program("chroma"), "run", "--path", folder, "--host", "127.0.0.1", "--port", port]
    with running(command, folder / "log", f"http://127.0.0.1:{port}/api/v2/heartbeat"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    (tmp_path / "s3").mkdir()
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    options = [f"-{name}.port={port}" for name, port in ports.items()]
    options += [f"-{name}.port.grpc={free_port()}" for name in ports]
    command = [program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", *options]
    command += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-s3.port.iceberg=0"]
    endpoint = f"http://127.0.0.1:{ports['s3']}"
    environment = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_ENDPOINT_URL": endpoint}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with running(command, tmp_path / "log", endpoint, seconds_to_stop=0, cwd=tmp_path / "s3"):
        files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        files.mkdir("poi")
        wait_for(lambda: files.exists("poi"), "the bucket")
        yield files


@pytest.mark.slow
def test_a_catalog_above_chromas_batch_limit():
    assert neighbours_are_exact("big", unit_vectors(5500, 0))


@pytest.mark.slow
@pytest.mark.parametrize("embedded", [True, False])
def test_two_cities_at_once_and_a_rebuilt_catalog(embedded, request, monkeypatch):
    if not embedded:
        monkeypatch.setenv("POI_CHROMA_URL", request.getfixturevalue("chroma_server"))
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(neighbours_are_exact, "ab", [unit_vectors(300, 0), unit_vectors(300, 1)]))
    assert neighbours_are_exact("a", unit_vectors(120, 2))
    assert neighbours_are_exact("b", unit_vectors(300, 1))


def test_neighbours_are_the_same_whatever_the_index_misses(monkeypatch):
    vectors, query = unit_vectors(200, 3), Collection.query
    exact = VectorStore().neighbours(Home().folder("a"), vectors, 8)

    def careless(collection, batch, n_results, include):
        return {
            "ids": [ids[1::2] for ids in query(collection, batch, n_results=2 * n_results, include=[])["ids"]]
        }

    monkeypatch.setattr(Collection, "query", careless)
    assert (VectorStore().neighbours(Home().folder("a"), vectors, 8) == exact).all()
    assert (exact == np.argsort(-vectors @ vectors.T, axis=1)[:, :8]).all()


def test_a_chroma_server_that_fails_is_named(server, monkeypatch):
    monkeypatch.setenv("POI_CHROMA_URL", server.url)
    with pytest.raises(PoiError, match="Chroma server"):
        neighbours_are_exact("a", unit_vectors(5, 0))


def test_a_city_on_a_chroma_server_and_s3(chroma_server, bucket, built_home, own_home, tmp_path, monkeypatch):
    expected = recommended("town", "--user", "user-1", "--method", "comapoi", home=built_home("town"))
    monkeypatch.setenv("POI_CHROMA_URL", chroma_server)
    monkeypatch.setenv("POI_ARTIFACT_URL", "s3://poi/artifacts")
    files = ["--checkins", write_checkins(tmp_path / "checkins.csv"), "--config", write_config(tmp_path)]
    poi("run", "town", *files, "--methods", "comapoi")
    assert bucket.glob("poi/artifacts/town/comapoi_loras/*/forecaster/adapter_model.safetensors")
    assert not (own_home / "artifacts").exists() and not (own_home / "cities/town/chroma").exists()
    shutil.rmtree(tmp_path / "cache" / "poi-dagster")
    assert recommended("town", "--user", "user-1") == expected
    assert poi_json("cities")[0]["bytes"] >= bucket.du("poi/artifacts/town")
    poi("forget", "town", "user-29")
    bucket.get("poi/artifacts", str(tmp_path / "fetched"), recursive=True)
    assert files_with(tmp_path / "fetched", "user-28") and not files_with(tmp_path / "fetched", "user-29")
    assert not files_with(tmp_path / "cache", "user-29")
    assert_queries_are_whole("town")
    poi("delete", "town", "--yes")
    # The server may list an empty folder for a while.
    assert not bucket.du("poi/artifacts/town")
