"""Street addresses from a Nominatim server that the user names."""

import time

import httpx
import pandas as pd
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import tracked
from poi_dagster.errors import PoiError
from poi_dagster.settings.services import Geocoding

TRIES = 3


def with_street_addresses(catalog: pd.DataFrame, settings: Geocoding, cache: DiskCache) -> pd.DataFrame:
    """Fills in the addresses that are missing. Only positions are sent, in an order that tells nothing."""
    wanted = catalog[(catalog["address"] == "") & catalog["fitted"]].sort_values(["latitude", "longitude"])
    addresses = catalog["address"].copy()
    with httpx.Client(headers={"User-Agent": "poi-dagster"}, timeout=30) as client:
        places = zip(wanted.index, wanted["latitude"], wanted["longitude"], strict=True)
        for row, latitude, longitude in tracked(places, len(wanted), "street addresses"):
            request = {"lat": latitude, "lon": longitude, "format": "jsonv2", "zoom": 18}
            if (address := cache.get([settings.nominatim_url, request])) is None:
                address = _reverse(client, settings, request)
                cache.put([settings.nominatim_url, request], address)
            addresses[row] = address
    return catalog.assign(address=addresses)


def _reverse(client: httpx.Client, settings: Geocoding, request: dict[str, str | float]) -> str:
    def ask() -> str:
        # Nominatim's usage policy asks for a pause before every request.
        time.sleep(settings.pause_seconds)
        parts = client.get(f"{settings.nominatim_url}/reverse", params=request).raise_for_status().json()
        return " ".join(filter(None, map(parts.get("address", {}).get, ("house_number", "road"))))

    failures = httpx.HTTPError, ValueError
    retrying = Retrying(
        retry=retry_if_exception_type(failures),
        stop=stop_after_attempt(TRIES),
        wait=wait_exponential(multiplier=2 * settings.pause_seconds, exp_base=4),
        reraise=True,
    )
    try:
        return retrying(ask)
    except failures as error:
        raise PoiError(
            f"The Nominatim server {settings.nominatim_url} failed {TRIES} times ({type(error).__name__}); "
            "check it and run again: the addresses so far are cached."
        ) from None
