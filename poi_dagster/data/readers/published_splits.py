"""The splits that the papers score on, from their authors' own files. docs/protocols.md names the sources."""

import json
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pandas as pd

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.data.protocols import SPLITS, apply_protocol
from poi_dagster.data.readers import downloads
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.data.readers.downloads import Download, benchmark_file, fetch, unless_damaged
from poi_dagster.data.readers.positions import POSITION
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading

Parts = dict[str, pd.DataFrame]
"""By split."""

GETNEXT = Download(
    "getnext-nyc.zip", ("https://github.com/songyangme/GETNext/raw/master/dataset/NYC.zip",), None
)
LLM4POI = Download(
    "llm4poi-datasets.zip",
    (
        "https://www.dropbox.com/scl/fi/teo5pn8t296joue5c8pim/datasets.zip?rlkey=xvcgtdd9vlycep3nw3k17lfae&dl=1",
    ),
    None,
)
MASSIVE_STEPS = "https://huggingface.co/datasets/CRUISEResearchGroup/Massive-STEPS-{city}/resolve/main/{file}"
CHECKINS = {
    "nyc": (83_228, 10_339, 10_374),
    "tky": (326_258, 38_653, 38_237),
    "ca": (190_627, 18_299, 12_791),
}
"""In train, validation and test."""
TRAILS = {
    "bandung": (38_732, 5_534, 11_067),
    "beijing": (400, 58, 115),
    "istanbul": (151_487, 21_641, 43_283),
    "jakarta": (96_176, 13_740, 27_480),
    "kuwait-city": (64_160, 9_166, 18_332),
    "melbourne": (5_504, 787, 1_573),
    "moscow": (27_639, 3_949, 7_897),
    "new-york": (64_428, 9_204, 18_409),
    "palembang": (3_289, 470, 940),
    "petaling-jaya": (126_287, 18_041, 36_082),
    "sao-paulo": (62_782, 8_969, 17_938),
    "shanghai": (2_544, 364, 728),
    "sydney": (7_103, 1_015, 2_030),
    "tangerang": (11_188, 1_599, 3_197),
    "tokyo": (3_836, 549, 1_097),
}
"""The same, for Massive-STEPS."""
CUT_MARGIN = 0.002
"""For a split that is cut here. The authors' sort leaves check-ins of one second in no fixed order."""


def published_split(built_in: str, folder: Path) -> Path:
    """A folder with a file for each split. It is made in `folder`, unless it is there."""
    files = {split: folder / built_in / f"{split}.csv" for split in SPLITS}
    if not all(file.exists() for file in files.values()):
        data_set, _, city = built_in.partition("-")
        makers = {"nyc": _new_york, "tky": _tokyo, "ca": _california}
        parts = _massive_steps(city, folder) if data_set == "steps" else makers[data_set](folder)
        (folder / built_in).mkdir(exist_ok=True)
        for split, file in files.items():
            with replacing(file) as draft:
                parts[split].to_csv(draft, index=False)
    return folder / built_in


def _new_york(folder: Path) -> Parts:
    names = dict(zip(("NYC_train.csv", "NYC_val.csv", "NYC_test.csv"), SPLITS, strict=True))
    with unless_damaged(archive := fetch(GETNEXT, folder)):
        found = {name: _cells(file) for name, file in _members(archive, names)}
        parts = {split: found[name] for name, split in names.items()}
    for split, count in zip(SPLITS, CHECKINS["nyc"], strict=True):
        _check(archive, len(parts[split]), count, f"{split} check-ins")
    return parts


def _tokyo(folder: Path) -> Parts:
    rows = read_checkins(benchmark_file("tky", folder), Reading()).table
    # Its authors go by the local clock here, and by UTC in California.
    return _cut(rows, rows["local_time"].dt.tz_localize("UTC"), "tky", folder / downloads.FOURSQUARE.name)


def _california(folder: Path) -> Parts:
    """Gowalla's check-ins at the places that have a category, inside the authors' outlines of the two states."""
    import shapely  # slow to import

    readers: dict[str, Any] = {
        "loc-gowalla_totalCheckins.txt": lambda file: downloads.around_california(file)[0],
        "gowalla_spots_subset1.csv": lambda file: _cells(file, usecols=["id", "spot_categories"]),
        "us_state_polygon_json.json": json.load,
    }
    with unless_damaged(archive := fetch(LLM4POI, folder)):
        found = {name: readers[name](file) for name, file in _members(archive, readers)}
        rows, places, states = (found[name] for name in readers)
        rows = rows.merge(places.rename(columns={"id": "poi_id", "spot_categories": "category"}))
        outlines = {state["properties"]["name"].lower(): state["geometry"] for state in states["features"]}
        points = rows[["longitude", "latitude"]].to_numpy(float)
        california, nevada = (
            shapely.intersects_xy(shapely.Polygon(outlines[name]["coordinates"][0]), points)
            for name in ("california", "nevada")
        )
    rows = read_checkins(rows[california | nevada], Reading()).table
    return _cut(rows, rows["time"], "ca", archive)


def _cut(rows: pd.DataFrame, clock: pd.Series, data_set: str, source: Path) -> Parts:
    """The authors of TKY and CA give raw files and a program, whose steps are those of the protocol."""
    minutes = (rows["local_time"] - rows["time"].dt.tz_localize(None)) // pd.Timedelta(minutes=1)
    rows = rows.assign(utc_time=rows["time"], utc_offset=minutes, time=clock)
    rows = apply_protocol(rows.sort_values("time", kind="stable"), "llm4poi", data_set)[0]
    columns = ["user_id", "trajectory_id", "utc_time", "utc_offset", "poi_id", "category", *POSITION]
    parts = {split: rows.loc[rows["split"] == split, columns] for split in SPLITS}
    for split, count in zip(SPLITS, CHECKINS[data_set], strict=True):
        _check(source, len(parts[split]), count, f"{split} check-ins", CUT_MARGIN)
    return parts


def _massive_steps(city: str, folder: Path) -> Parts:
    parts = {}
    for split, count in zip(SPLITS, TRAILS[city], strict=True):
        name = f"{city.replace('-', '_')}_checkins_{split}.csv"
        file = fetch(Download(name, (MASSIVE_STEPS.format(city=city.title(), file=name),), None), folder)
        with unless_damaged(file):
            rows = parts[split] = _cells(file)
            _check(file, rows["trail_id"].nunique(), count, "trails")
            # As in the authors' benchmarks. To leave these rows out would change the queries.
            if (is_lacking := rows["latitude"] == "").any():
                towns = rows.loc[is_lacking, ["venue_city_latitude", "venue_city_longitude"]]
                rows.loc[is_lacking, POSITION] = towns.to_numpy()
                log.warning(
                    "%s: %s check-ins have no position, and get their town's.", name, f"{is_lacking.sum():,}"
                )
    return parts


def _check(file: Path, found: int, expected: int, what: str, margin: float = 0) -> None:
    difference = f"{file} gives {found:,} {what}, and the published split has {expected:,}"
    if abs(found - expected) > margin * expected:
        raise PoiError(f"{difference}; delete it and run again, or give your own copy with --checkins.")
    if found != expected:
        log.warning("%s.", difference)


def _members(archive: Path | IO[bytes], names: Collection[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """The files of these names, in whatever folder, and also in the archives that it holds."""
    with zipfile.ZipFile(archive) as files:
        for path in map(PurePosixPath, files.namelist()):
            if path.name in names or path.suffix == ".zip":
                with files.open(str(path)) as file:
                    if path.name in names:
                        yield path.name, file
                    elif zipfile.is_zipfile(file):
                        yield from _members(file, names)


def _cells(file: Path | IO[bytes], **options: Any) -> pd.DataFrame:
    return pd.read_csv(file, dtype=str, keep_default_na=False, **options)
