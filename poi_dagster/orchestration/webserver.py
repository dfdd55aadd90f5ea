"""Dagster's webserver, with one more page: each city's report, which the UI links to."""

from typing import Any

import dagster_webserver.app
from dagster_webserver.cli import main
from dagster_webserver.webserver import DagsterWebserver
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from poi_dagster.errors import PoiError
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.report import report_html


def report(request: Request) -> Response:
    try:
        return HTMLResponse(report_html(ServedCity.open(request.path_params["city"])))
    except PoiError as error:
        return PlainTextResponse(str(error), 404)


class WithReports(DagsterWebserver):
    def build_routes(self) -> list[Any]:
        return [Route("/reports/{city}", report), *super().build_routes()]


if __name__ == "__main__":
    # Dagster's command takes no server class, so ours is put where it looks for its own.
    dagster_webserver.app.DagsterWebserver = WithReports  # type: ignore[misc]
    main()
