"""The commands that answer for users."""

from pathlib import Path
from typing import Annotated

import typer

from poi_dagster.cli.commands.options import AsJson, City, given, option
from poi_dagster.errors import PoiError

app = typer.Typer()


@app.command()
def recommend(
    city: City,
    user: Annotated[str | None, option("A known user.", "ID")] = None,
    history: Annotated[
        Path | None, option("One person's check-ins. With --user, those that the city lacks.", "FILE")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every known user.")] = False,
    at: Annotated[
        str | None, option("When the next check-in comes, if you know. May be `now`.", "TIME")
    ] = None,
    after: Annotated[
        str | None,
        option("The first check-in after this. May be `now`. Default: the user's latest.", "TIME"),
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="Only places that the user has not been to.")] = False,
    category: Annotated[list[str] | None, option("Only this category. Repeatable.", "C")] = None,
    near: Annotated[str | None, option("With --within: only places around here.", "LAT,LON")] = None,
    within: Annotated[float | None, option("How far from --near.", "KM")] = None,
    among: Annotated[Path | None, option("Only the place ids that this file lists.", "FILE")] = None,
    exclude: Annotated[list[str] | None, option("Never this place. Repeatable.", "ID")] = None,
    k: Annotated[int, typer.Option("-k", help="How many places.")] = 10,
    method: Annotated[str | None, option("Default: the best on validation for the question.", "M")] = None,
    as_json: AsJson = False,
) -> None:
    """Say where a user will go next, when, and why."""
    if everyone == (user is not None or history is not None):
        raise PoiError("Say who it is for: with --user, --history or both, or else with --all.")
    from poi_dagster.cli.recommend import position, print_recommendations
    from poi_dagster.serving import NextPlaces

    asking = given(at=at, after=after, k=k, new=new, category=category, among=among, exclude=exclude)
    asking |= given(near=None if near is None else position(near), within_km=within)
    places = NextPlaces(city, method)
    if user is not None:
        table = places.for_user(user, history=history, explain=True, **asking)
    else:
        table = places.for_history(history, explain=True, **asking) if history else places.for_all(**asking)
    print_recommendations(table, as_json)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any but this machine's own needs POI_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[
        int, typer.Option(min=1, help="Processes. Each uses a core, and loads every city.")
    ] = 1,
    tiles: Annotated[
        str | None, option("Map tiles for the page, with {z}, {x} and {y}. Default: none.", "URL")
    ] = None,
) -> None:
    """Serve every released city over HTTP, take in check-ins, and show a page to try it on."""
    from poi_dagster.cli import serve

    serve.serve(host, port, workers, tiles)


@app.command()
def explain(
    city: City,
    method: Annotated[str, option("Any that the city has.", "M")],
    query: Annotated[int, option("A query_id of the predictions.", "ID")],
) -> None:
    """Print one query's prompts, texts, sets and answer."""
    from poi_dagster.cli.explain import print_explanation

    print_explanation(city, method, query)
