"""Downloads a page, from public addresses only."""

import ipaddress
import socket
import time
from collections.abc import Callable

import httpx

from poi_dagster.settings.services import Web

MAX_REDIRECTS = 5
AddressPolicy = Callable[[str], bool]


class FetchRefused(Exception):
    """The address, or what it serves, is outside our limits. Trying again would not help."""


class PageMissing(Exception):
    """The site says that there is no such page, or none for us."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        # These forms carry an IPv4 address inside, which is where the packets would go.
        if ip in ipaddress.ip_network("64:ff9b::/96"):
            return is_public(str(ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)))
        if inner := ip.ipv4_mapped or ip.sixtofour:
            return is_public(str(inner))
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


def fetch(address: str, settings: Web, allowed: AddressPolicy = is_public) -> bytes:
    deadline = time.monotonic() + settings.timeout_seconds
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise FetchRefused("not an address") from error
    for _ in range(MAX_REDIRECTS + 1):
        # We connect to the very address that was checked, so a second DNS answer cannot lead elsewhere.
        pinned = url.copy_with(host=_checked_address(url, allowed))
        # Uncompressed, since a small archive can unpack to any size.
        headers = {"Host": url.netloc.decode(), "User-Agent": "poi-dagster", "Accept-Encoding": "identity"}
        with (
            httpx.Client(trust_env=False, timeout=max(deadline - time.monotonic(), 0.01)) as client,
            client.stream("GET", pinned, headers=headers, extensions={"sni_hostname": url.host}) as response,
        ):
            if response.has_redirect_location:
                url = url.join(response.headers["location"])
                continue
            if response.is_client_error and response.status_code not in (408, 425, 429):
                raise PageMissing(f"HTTP {response.status_code}")
            response.raise_for_status()
            body = bytearray()
            for block in response.iter_raw():
                body += block
                if len(body) > settings.max_bytes or time.monotonic() > deadline:
                    raise FetchRefused("too large or too slow")
            if response.headers.get("content-encoding", "identity") != "identity" or body[:2] == b"\x1f\x8b":
                raise FetchRefused("compressed")
            return bytes(body)
    raise FetchRefused("too many redirects")


def _checked_address(url: httpx.URL, allowed: AddressPolicy) -> str:
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise FetchRefused("not a plain http(s) address")
    addresses = [str(found[4][0]) for found in socket.getaddrinfo(url.host, None, type=socket.SOCK_STREAM)]
    if not all(map(allowed, addresses)):
        raise FetchRefused("not a public address")
    return addresses[0]
