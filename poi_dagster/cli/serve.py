"""Starts the HTTP service."""

import ipaddress
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from poi_dagster.cli.main import prepare_process
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.serving.http.app import create_app
from poi_dagster.serving.http.guard import COUNTS_VARIABLE, KEY_VARIABLE
from poi_dagster.serving.http.pages import tile_server
from poi_dagster.store.opening import open_home

SHORTEST_KEY = 16
_TILES_VARIABLE = "POI_SERVE_TILES"
"""Carries the option to the workers."""


def serve(host: str, port: int, workers: int, tiles: str | None) -> None:
    if not _key() and not _is_loopback(host):
        raise PoiError(
            f"Others could reach --host {host}, and read where people have been; set {KEY_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 24`."
        )
    if 0 < len(_key()) < SHORTEST_KEY:
        log.warning("%s has fewer than %d characters, so it could be guessed.", KEY_VARIABLE, SHORTEST_KEY)
    # Each of these gives its mistakes one line here, and a traceback in a worker.
    open_home()
    tile_server(tiles)
    _check_free(host, port)
    log.info(
        "The service is starting at http://%s:%d. Ctrl-C stops it.",
        f"[{host}]" if ":" in host else host,
        port,
    )
    with tempfile.TemporaryDirectory(prefix="poi-metrics-") as counts:
        os.environ |= {_TILES_VARIABLE: tiles or ""} | ({COUNTS_VARIABLE: counts} if workers > 1 else {})
        config = uvicorn.Config(
            f"{__name__}:worker",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            # A line for each request would name users, since an id can be part of a path.
            access_log=False,
            log_level="warning",
            ws="none",
            lifespan="on",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=120,
        )
        with suppress(KeyboardInterrupt):
            if workers == 1:
                uvicorn.Server(config).run()
            else:
                own = cast(socket.socket, _OwnSocket(host, port))
                Multiprocess(config, [own if sys.platform == "linux" else config.bind_socket()]).run()


@dataclass(frozen=True)
class _OwnSocket:
    """Arrives in each worker as a socket of its own, and Linux shares the connections out among those.

    On one socket, the worker that wakes first takes all that are waiting, and so an app's whole pool of connections.
    """

    host: str
    port: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _bound, (self.host, self.port)


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that no connection waits for a worker that is still loading."""
    own = socket.socket(_family(host))
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        own.setsockopt(socket.SOL_SOCKET, option, 1)
    own.bind((host, port))
    return own


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def worker() -> ASGIApp:
    prepare_process()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    # One answer's matrices are too small to share out, and idle threads would spin.
    threadpool_limits(1, "blas")
    # The event loop would wait 5 ms for a busy thread each time that it needs the interpreter, many times an answer.
    sys.setswitchinterval(0.0002)
    return create_app(open_home(), _key(), os.environ[_TILES_VARIABLE] or None)


def _stop_with_parent() -> None:
    """A worker whose parent was killed would keep the port, and refuse the restart."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=_family(host)).close()
    except OSError as error:
        raise PoiError(
            f"{host}:{port} cannot be used ({error.strerror}); try another --port or --host."
        ) from None
