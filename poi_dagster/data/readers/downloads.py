"""Downloads the benchmark cities."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

import pandas as pd
import pooch
import reverse_geocode

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError


@dataclass(frozen=True)
class Download:
    name: str
    urls: tuple[str, ...]
    sha256: str | None
    rows: int | None = None
    """Checked where nobody publishes a hash."""


FOURSQUARE = Download(
    "dataset_tsmc2014.zip",
    (
        "http://www-public.imtbs-tsp.eu/~zhang_da/pub/dataset_tsmc2014.zip",
        "https://huggingface.co/datasets/Davidham3/FourSquare_NYC_TKY/resolve/main/dataset_tsmc2014.zip",
    ),
    "cbe3fdab373d24b09b5fc53509c8958c77ff72b6c1a68589ce337d4f9a80235b",
)
GOWALLA = Download(
    "loc-gowalla_totalCheckins.txt.gz",
    ("https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz",),
    sha256=None,
    rows=6_442_890,
)


def benchmark_file(data_set: str, folder: Path) -> Path:
    """The check-ins of `nyc`, `tky` or `ca`, fetched into `folder` unless they are there."""
    if data_set == "ca":
        return _california(folder)
    member = f"dataset_tsmc2014/dataset_TSMC2014_{data_set.upper()}.txt"
    return Path(pooch.Unzip([member])(str(fetch(FOURSQUARE, folder)), "update", None)[0])


def fetch(download: Download, folder: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    causes, downloader = [], pooch.HTTPDownloader(timeout=30)
    for url in download.urls:
        if not (folder / download.name).exists():
            log.info("Downloading %s", url)
        try:
            return Path(pooch.retrieve(url, download.sha256, download.name, folder, downloader=downloader))
        except OSError as error:
            causes.append(type(error).__name__)
        except ValueError:
            causes.append("wrong SHA-256")
    raise PoiError(
        f"{download.name} could not be downloaded ({', '.join(causes)}); fetch it from {download.urls[0]} "
        f"into {folder}, under that name, or give your own copy with --checkins."
    )


@contextmanager
def unless_damaged(file: Path) -> Iterator[None]:
    """Around the reading of a download that has no hash."""
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, BadZipFile, zlib.error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise PoiError(f"{file} is damaged ({cause}); delete it and run again.") from error


def around_california(gowalla: Path | IO[bytes]) -> tuple[pd.DataFrame, int]:
    """The rows of SNAP's file in a box around California and Nevada, and how many it has in all."""
    rows, parts, columns = 0, [], ["user_id", "time", "latitude", "longitude", "poi_id"]
    for chunk in pd.read_csv(gowalla, sep="\t", names=columns, dtype=str, chunksize=500_000):
        rows += len(chunk)
        latitudes, longitudes = chunk["latitude"].astype(float), chunk["longitude"].astype(float)
        parts.append(chunk[latitudes.between(32, 42.1) & longitudes.between(-125, -114)])
    return pd.concat(parts), rows


def _california(folder: Path) -> Path:
    """Gowalla covers the world; the benchmark is its part in California and Nevada."""
    cut = folder / "gowalla-ca.tsv"
    if cut.exists():
        return cut
    with unless_damaged(source := fetch(GOWALLA, folder)):
        table, rows = around_california(source)
    # A margin, in case the published count leaves out a few malformed rows.
    if GOWALLA.rows and abs(rows - GOWALLA.rows) > GOWALLA.rows // 10_000:
        raise PoiError(f"{source} has {rows:,} rows, not about {GOWALLA.rows:,}; delete it and run again.")
    towns = reverse_geocode.search(table[["latitude", "longitude"]].to_numpy(float))
    with replacing(cut) as draft:
        table[pd.Index([town.get("state") for town in towns]).isin(["California", "Nevada"])].to_csv(
            draft, sep="\t", header=False, index=False
        )
    return cut
