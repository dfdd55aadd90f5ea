"""Downloads the benchmark cities."""

from dataclasses import dataclass
from pathlib import Path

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
    return Path(pooch.Unzip([member])(str(_fetch(FOURSQUARE, folder)), "update", None)[0])


def _fetch(download: Download, folder: Path) -> Path:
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
        f"into {folder}, or give your own copy with --checkins."
    )


def _california(folder: Path) -> Path:
    """Gowalla covers the world; the benchmark is its part in California and Nevada."""
    cut = folder / "gowalla-ca.tsv"
    if cut.exists():
        return cut
    source, rows, parts = _fetch(GOWALLA, folder), 0, []
    try:
        for chunk in pd.read_csv(source, sep="\t", header=None, dtype=str, chunksize=500_000):
            rows += len(chunk)
            parts.append(
                chunk[chunk[2].astype(float).between(32, 42.1) & chunk[3].astype(float).between(-125, -114)]
            )
    except (OSError, EOFError, ValueError, KeyError) as error:
        raise PoiError(f"{source} is damaged ({error}); delete it and run again.") from error
    # A margin, in case the published count leaves out a few malformed rows.
    if GOWALLA.rows and abs(rows - GOWALLA.rows) > GOWALLA.rows // 10_000:
        raise PoiError(f"{source} has {rows:,} rows, not about {GOWALLA.rows:,}; delete it and run again.")
    table = pd.concat(parts)
    states = [town.get("state") for town in reverse_geocode.search(table[[2, 3]].astype(float).to_numpy())]
    with replacing(cut) as draft:
        table[pd.Index(states).isin(["California", "Nevada"])].to_csv(
            draft, sep="\t", header=False, index=False
        )
    return cut
