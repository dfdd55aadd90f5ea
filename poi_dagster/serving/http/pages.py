"""The page's files: ours from the folder `page`, and Leaflet's from its installed package."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI
from starlette.responses import Response
from xstatic.pkg import leaflet

from poi_dagster.errors import PoiError

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_TILES = re.compile(r"(https?://[\w.-]+(?::\d+)?)/\S*")
_OURS = Path(__file__).with_name("page")
PAGE_FILES = {
    "/": _OURS / "index.html",
    **{f"/page/{file.name}": file for file in _OURS.iterdir() if file.suffix in (".css", ".js")},
    **{f"/page/{name}": Path(leaflet.BASE_DIR, name) for name in ("leaflet.css", "leaflet.js")},
}
"""By the path that serves each. They hold nothing of a city."""


def add_page(app: FastAPI, tiles: str | None) -> None:
    policy = (
        f"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        f"img-src data: {tile_server(tiles)}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    for path, file in PAGE_FILES.items():
        app.get(path, include_in_schema=False)(_sender(file, {"Content-Security-Policy": policy}))


def tile_server(tiles: str | None) -> str:
    """The one other site that the page may fetch from."""
    server = _TILES.fullmatch(tiles or "")
    if tiles and not (server and all(part in tiles for part in ("{z}", "{x}", "{y}"))):
        raise PoiError(
            f"--tiles '{tiles}' is not like https://tiles.example.com/{{z}}/{{x}}/{{y}}.png; correct it."
        )
    return server[1] if server else ""


def _sender(file: Path, headers: dict[str, str]) -> Callable[[], Awaitable[Response]]:
    async def send() -> Response:
        return Response(file.read_bytes(), 200, headers, _MEDIA_TYPES[file.suffix])

    return send
