"""The authors' files are imitated on a local server, with synthetic check-ins."""

import io
import json
import zipfile
from dataclasses import replace
from typing import get_args

import pandas as pd
import pytest

from poi_dagster.data.protocols import SPLITS, apply_protocol
from poi_dagster.data.readers import downloads, published_splits
from poi_dagster.data.readers.city_sources import read_city
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.source import MassiveSteps, Source
from poi_dagster.store.home import Home
from tests.support.cities import simulated
from tests.support.commands import poi
from tests.support.inputs import INPUTS
from tests.support.servers import Response

CHECKINS = simulated().checkins.sort_values("time", kind="stable")


@pytest.fixture(autouse=True)
def local(server, monkeypatch):
    for module, name in (
        (published_splits, "GETNEXT"),
        (published_splits, "LLM4POI"),
        (downloads, "FOURSQUARE"),
    ):
        monkeypatch.setattr(module, name, replace(getattr(module, name), urls=(server.url,), sha256=None))
    path = published_splits.MASSIVE_STEPS.removeprefix("https://huggingface.co")
    assert path.startswith("/")
    monkeypatch.setattr(published_splits, "MASSIVE_STEPS", server.url + path)


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def counts_of(rows):
    return tuple(rows["split"].value_counts()[list(SPLITS)])


def read(built_in, home):
    return read_city(Source(built_in=built_in), home).checkins


@pytest.fixture
def getnext(monkeypatch):
    rows = apply_protocol(CHECKINS, "llm4poi")[0]
    monkeypatch.setitem(published_splits.CHECKINS, "nyc", counts_of(rows))
    table = rows.rename(columns={"poi_id": "POI_id", "category": "POI_catname", "time": "UTC_time"})
    columns = ["user_id", "POI_id", "POI_catname", "latitude", "longitude", "UTC_time", "trajectory_id"]
    return {
        f"NYC/NYC_{word}.csv": table.loc[table["split"] == split, columns].to_csv(index=False)
        for word, split in zip(("train", "val", "test"), SPLITS, strict=True)
    }


def test_one_command_scores_the_published_nyc_split_beside_the_papers(server, getnext):
    server.script(Response(zipped(getnext | {"NYC/graph_A.csv": "0", "__MACOSX/NYC/._NYC_val.csv": "x"})))
    printed = poi("run", "nyc-published", "--methods", "frequent")
    assert "llm4poi" in printed and "AWARE (published)" in printed
    assert counts_of(read("nyc-published", Home().path)) == published_splits.CHECKINS["nyc"]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (
            "a row short",
            r"getnext-nyc\.zip gives \d+ test check-ins, and the published split has \d+; delete it",
        ),
        ("a file short", r"getnext-nyc\.zip is damaged \(it lacks 'NYC_test\.csv'\); delete it"),
        ("a web page", r"getnext-nyc\.zip is damaged \(File is not a zip file\); delete it"),
    ],
)
def test_a_wrong_download_is_refused_and_fetched_again_once_deleted(server, getnext, tmp_path, fault, cause):
    *_, (name, text) = getnext.items()
    wrong = {
        "a row short": zipped(getnext | {name: text.rsplit("\n", 2)[0]}),
        "a file short": zipped({other: text for other, text in getnext.items() if other != name}),
        "a web page": "<html>Sign in</html>",
    }
    server.script(Response(wrong[fault]), Response(zipped(getnext)))
    with pytest.raises(PoiError, match=cause):
        read("nyc-published", tmp_path)
    (tmp_path / "downloads" / "getnext-nyc.zip").unlink()
    assert counts_of(read("nyc-published", tmp_path)) == published_splits.CHECKINS["nyc"]


def test_tokyo_is_cut_by_the_local_clock(server, monkeypatch, tmp_path, caplog):
    rows = CHECKINS.assign(
        offset=[-600 if user.endswith(tuple("13579")) else 540 for user in CHECKINS["user_id"]]
    )
    local = rows.assign(time=rows["time"] + pd.to_timedelta(rows["offset"], unit="min"))
    expected = apply_protocol(local.sort_values("time", kind="stable"), "llm4poi", "tky")[0]
    lines = rows.assign(time=rows["time"].dt.strftime("%a %b %d %H:%M:%S +0000 %Y"), code="4b")[
        ["user_id", "poi_id", "code", "category", "latitude", "longitude", "offset", "time"]
    ].to_csv(sep="\t", header=False, index=False)
    server.script(Response(zipped({"dataset_tsmc2014/dataset_TSMC2014_TKY.txt": lines})))
    train, *others = counts_of(expected)
    monkeypatch.setitem(published_splits.CHECKINS, "tky", (train + 50, *others))
    with pytest.raises(PoiError, match=f"gives {train:,} train check-ins"):
        read("tky-published", tmp_path)
    monkeypatch.setitem(published_splits.CHECKINS, "tky", (train + 1, *others))
    found = read("tky-published", tmp_path)
    assert f"the published split has {train + 1:,}" in caplog.text

    def by_user(table):
        return table.groupby(["user_id", "split"]).size().to_dict()

    assert by_user(found) == by_user(expected) != by_user(apply_protocol(rows, "llm4poi", "tky")[0])
    assert set(found["time"]) <= set(rows["time"])
    assert set(found["local_time"]) == set(expected["time"].dt.tz_localize(None))


def test_california_has_the_places_with_a_category_inside_the_two_outlines(server, monkeypatch, tmp_path):
    rows = CHECKINS.assign(
        latitude=(CHECKINS["latitude"] - 28).round(5), longitude=(CHECKINS["longitude"] - 96).round(5)
    )
    west, east = rows["longitude"].quantile([0.5, 0.9]) + 1e-6
    spots = rows.drop_duplicates("poi_id")[1:]
    expected = apply_protocol(
        rows[rows["poi_id"].isin(spots["poi_id"]) & (rows["longitude"] < east)], "llm4poi", "ca"
    )[0]
    monkeypatch.setitem(published_splits.CHECKINS, "ca", counts_of(expected))
    states = [
        {
            "properties": {"name": name},
            "geometry": {"coordinates": [[[a, 30], [b, 30], [b, 40], [a, 40], [a, 30]]]},
        }
        for name, a, b in (("California", -125, west), ("Nevada", west, east), ("Arizona", east, -110))
    ]
    categories = "[{'url': '/categories/1', 'name': '" + spots["category"] + "'}]"
    raw = {
        "raw/loc-gowalla_totalCheckins.txt": rows[
            ["user_id", "time", "latitude", "longitude", "poi_id"]
        ].to_csv(sep="\t", header=False, index=False, date_format="%Y-%m-%dT%H:%M:%SZ"),
        "raw/gowalla_spots_subset1.csv": pd.DataFrame(
            {"id": spots["poi_id"], "lat": 0, "spot_categories": categories}
        ).to_csv(index=False),
        "raw/us_state_polygon_json.json": json.dumps({"features": states}),
    }
    server.script(Response(zipped({"__MACOSX/ca/._raw.zip": "x", "datasets/ca/raw.zip": zipped(raw)})))
    found, columns = (
        read("ca-published", tmp_path),
        ["user_id", "poi_id", "category", "split", "trajectory_id"],
    )
    assert sorted(found[columns].to_numpy().tolist()) == sorted(expected[columns].to_numpy().tolist())


def test_massive_steps_keeps_every_trail_and_gives_a_place_with_no_position_its_towns(
    server, monkeypatch, tmp_path, caplog
):
    files = {split: pd.read_csv(INPUTS / f"layouts/trails/town_checkins_{split}.csv") for split in SPLITS}
    for table in files.values():
        table.loc[table["venue_id"] == 1, ["latitude", "longitude"]] = None
    path = "/datasets/CRUISEResearchGroup/Massive-STEPS-Sao-Paulo/resolve/main/sao_paulo_checkins_{}.csv"
    served = {path.format(split): table.to_csv(index=False) for split, table in files.items()}
    server.answer = lambda request: Response(served[request.path])
    with pytest.raises(PoiError, match="trails, and the published split has 62,782"):
        read("steps-sao-paulo", tmp_path)
    monkeypatch.setitem(
        published_splits.TRAILS, "sao-paulo", [one["trail_id"].nunique() for one in files.values()]
    )
    found = read("steps-sao-paulo", tmp_path)
    assert counts_of(found) == tuple(map(len, files.values()))
    assert set(found.query("poi_id == '1'")["latitude"]) == {40.65} and "get their town's" in caplog.text
    assert set(found.query("poi_id == '0'")["latitude"]) == {40.7101}


def test_each_city_of_massive_steps_has_counts_and_a_mistyped_one_is_told_the_others():
    assert [f"steps-{city}" for city in published_splits.TRAILS] == list(get_args(MassiveSteps))
    assert resolve(Home().choices("steps-tokyo")).protocol == "llm4poi"
    with pytest.raises(PoiError, match="steps-tokyo"):
        Home().choices("steps-tokio")
    with pytest.raises(PoiError, match=r"there are demo, nyc, tky, ca\)"):
        Home().choices("paris")
