"""Starts the HTTP service."""

import ipaddress
import os
import socket

import uvicorn
from threadpoolctl import threadpool_limits

from poi_dagster.errors import PoiError
from poi_dagster.progress import log
from poi_dagster.project import current_project, open_home
from poi_dagster.serving.http.app import create_app
from poi_dagster.serving.http.guard import KEY_VARIABLE

SHORTEST_KEY = 16


def serve(host: str, port: int, tiles: str | None) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if not key and not _is_loopback(host):
        raise PoiError(
            f"Others could reach --host {host}, and read where people have been; set {KEY_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 24`."
        )
    if key and len(key) < SHORTEST_KEY:
        log.warning("%s has fewer than %d characters, so it could be guessed.", KEY_VARIABLE, SHORTEST_KEY)
    current_project()  # A mistake in POI_METHODS gets its one line here.
    app, is_v6 = create_app(open_home(), key, tiles), ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        raise PoiError(
            f"{host}:{port} cannot be used ({error.strerror}); try another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"[{host}]" if is_v6 else host
    log.info("The service is starting at http://%s:%d. Ctrl-C stops it.", address, listener.getsockname()[1])
    # A line for each request would name users, since an id can be part of a path.
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="warning",
        ws="none",
        lifespan="on",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    # One answer's matrices are too small to share out, and idle threads would spin.
    with listener, threadpool_limits(1, "blas"):
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
