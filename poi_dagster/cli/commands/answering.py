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
        option(
            "The first check-in after this. May be `now`. Default: now in a live city, else the user's latest.",
            "TIME",
        ),
    ] = None,
    position: Annotated[
        str | None,
        typer.Option("--from", help="Where the user is now.", metavar="LAT,LON", show_default=False),
    ] = None,
    likes: Annotated[
        list[str] | None, option("A category that the user likes. Repeatable.", "CATEGORY")
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="Only places that the user has not been to.")] = False,
    new_share: Annotated[
        float | None, option("At least this share of the list is new, from 0 to 1.", "X")
    ] = None,
    elsewhere: Annotated[bool, typer.Option("--elsewhere", help="Not the place where the user is.")] = False,
    category: Annotated[
        list[str] | None, option("Only categories with these words. Repeatable.", "C")
    ] = None,
    exclude_category: Annotated[list[str] | None, option("Never those. Repeatable.", "C")] = None,
    near: Annotated[str | None, option("With --within: only places around here.", "LAT,LON")] = None,
    within: Annotated[float | None, option("How far from --near.", "KM")] = None,
    among: Annotated[Path | None, option("Only the place ids that this file lists.", "FILE")] = None,
    exclude: Annotated[list[str] | None, option("Never this place. Repeatable.", "ID")] = None,
    k: Annotated[int, typer.Option("-k", help="How many places.")] = 10,
    method: Annotated[str | None, option("Default: the best on validation for the question.", "M")] = None,
    out: Annotated[Path | None, option("Write a .csv, .parquet or .jsonl file.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Say where a user will go next, when, and why."""
    is_for_one = user is not None or history is not None
    if everyone == is_for_one and (everyone or not (position or likes)):
        raise PoiError(
            "Say who it is for: with --user, --history or both; for a newcomer with --from or --likes; or with --all."
        )
    from poi_dagster.cli.recommend import parse_position, print_recommendations, write_recommendations
    from poi_dagster.serving import NextPlaces

    asking = given(at=at, after=after, k=k, new=new, new_share=new_share, elsewhere=elsewhere, likes=likes)
    asking |= given(category=category, exclude_category=exclude_category, among=among, exclude=exclude)
    asking |= given(
        position=parse_position(position, "--from"), near=parse_position(near, "--near"), within_km=within
    )
    places = NextPlaces(city, method)
    if everyone and out:
        return write_recommendations(places.in_batches(**asking), city, out)
    if everyone:
        table = places.for_all(**asking)
    elif user is not None:
        table = places.for_user(user, history=history, explain=not out, **asking)
    elif history is not None:
        table = places.for_history(history, explain=not out, **asking)
    else:
        table = places.for_newcomer(**asking)
    return write_recommendations([table], city, out) if out else print_recommendations(table, as_json)


@app.command()
def categories(city: City, as_json: AsJson = False) -> None:
    """List the categories of the places that anyone may be offered."""
    from poi_dagster.cli.results import print_json
    from poi_dagster.evaluation.tables import plain_text
    from poi_dagster.serving import NextPlaces

    table = NextPlaces(city).categories()
    if as_json:
        print_json(table)
    else:
        print(plain_text(table) if len(table) else f"No public place of {city} has a category.")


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
