"""The `poi` command's arguments. Each command imports what it needs when it runs, so `--help` is instant."""

import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from poi_dagster.checkins.questions import Question
from poi_dagster.errors import DISK_IS_FULL, PoiError, is_disk_full
from poi_dagster.progress import log

app = typer.Typer(
    help="Next-place recommendation. Everything is kept under POI_HOME (default: .poi).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
City = Annotated[str, typer.Argument(metavar="CITY")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AskedQuestion = Annotated[
    Question | None,
    typer.Option(help="Default: the protocol's own. A slow method is scored now.", show_default=False),
]


def _option(help_text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


@app.command()
def run(
    city: City = "demo",
    checkins: Annotated[
        str | None, _option("A file, a folder, or a database URL that ends in ?table=NAME.", "SOURCE")
    ] = None,
    places: Annotated[
        str | None, _option("Names, addresses, categories or positions by place id.", "SOURCE")
    ] = None,
    events: Annotated[str | None, _option("Dated events, as a table or iCalendar.", "SOURCE")] = None,
    column: Annotated[
        list[str] | None, _option("A header or a 1-based position. Repeatable.", "NAME=SOURCE")
    ] = None,
    places_column: Annotated[list[str] | None, _option("The same, for --places.", "NAME=SOURCE")] = None,
    events_column: Annotated[list[str] | None, _option("The same, for --events.", "NAME=SOURCE")] = None,
    encoding: Annotated[
        str | None, _option("Of text that is not Unicode. Default: detected.", "NAME")
    ] = None,
    time_format: Annotated[str | None, _option("In strptime codes.", "FORMAT")] = None,
    events_time_format: Annotated[str | None, _option("Default: --time-format.", "FORMAT")] = None,
    timezone: Annotated[
        str | None, _option("The zone of time stamps that carry none. `local` overrules a false one.", "ZONE")
    ] = None,
    protocol: Annotated[
        Literal["temporal", "llm4poi", "last30"] | None, _option("How to clean and split.")
    ] = None,
    history: Annotated[Literal["all", "train"] | None, _option("What a query sees.")] = None,
    methods: Annotated[str | None, _option("Default: every method.", "A,B,...")] = None,
    preset: Annotated[Literal["quick", "cpu", "pretrained", "paper"] | None, _option("Default: cpu.")] = None,
    config: Annotated[Path | None, _option("A YAML file of settings.", "FILE")] = None,
    seed: Annotated[int | None, _option("Default: 0.", "N")] = None,
    like: Annotated[str | None, _option("Start from that city's source and settings.", "CITY")] = None,
    trained_on: Annotated[
        str | None,
        _option("Score with one city's models, or start from the ranker of several or of a file.", "A,B,..."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be built, and its cost.")
    ] = False,
) -> None:
    """Build all that is missing or stale, then print the leaderboard. A city remembers all but --methods."""
    from poi_dagster.settings.city import merged
    from poi_dagster.store.registration import read_config

    source = _given(checkins=checkins, places=places, events=events, columns=_columns(column))
    source |= _given(
        places_columns=_columns(places_column, "--places-column"),
        events_columns=_columns(events_column, "--events-column"),
    )
    reading = _given(
        encoding=encoding, time_format=time_format, events_time_format=events_time_format, timezone=timezone
    )
    source |= {name: value or None for name, value in reading.items()}
    options = _given(protocol=protocol, history=history, preset=preset, seed=seed, trained_on=trained_on)
    changes = merged(read_config(config) if config else {}, options | {"source": source})
    if dry_run:
        from poi_dagster.cli.dry_run import print_plan

        print_plan(city, changes, like, methods)
    else:
        from poi_dagster.cli.run import run_city

        run_city(city, changes, like, methods)


@app.command()
def ui(port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 3000) -> None:
    """Start the Dagster web UI and daemon."""
    from poi_dagster.orchestration.instance import serve_ui

    serve_ui(port)


@app.command()
def metrics(
    city: City,
    as_json: AsJson = False,
    compare: Annotated[str | None, _option("Print method A minus method B, paired by query.", "A,B")] = None,
    question: AskedQuestion = None,
) -> None:
    """Print a city's results."""
    from poi_dagster.cli.results import print_metrics

    print_metrics(city, as_json, compare, question)


@app.command()
def recommend(
    city: City,
    user: Annotated[str | None, _option("A known user.", "ID")] = None,
    history: Annotated[
        Path | None, _option("One person's check-ins. With --user, those that the city lacks.", "FILE")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every known user.")] = False,
    at: Annotated[
        str | None, _option("When the next check-in comes, if you know. May be `now`.", "TIME")
    ] = None,
    after: Annotated[
        str | None,
        _option("The first check-in after this. May be `now`. Default: the user's latest.", "TIME"),
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="Only places that the user has not been to.")] = False,
    category: Annotated[list[str] | None, _option("Only this category. Repeatable.", "C")] = None,
    near: Annotated[str | None, _option("With --within: only places around here.", "LAT,LON")] = None,
    within: Annotated[float | None, _option("How far from --near.", "KM")] = None,
    among: Annotated[Path | None, _option("Only the place ids that this file lists.", "FILE")] = None,
    exclude: Annotated[list[str] | None, _option("Never this place. Repeatable.", "ID")] = None,
    k: Annotated[int, typer.Option("-k", help="How many places.")] = 10,
    method: Annotated[str | None, _option("Default: the best on validation for the question.", "M")] = None,
    as_json: AsJson = False,
) -> None:
    """Say where a user will go next, when, and why."""
    if everyone == (user is not None or history is not None):
        raise PoiError("Say who it is for: with --user, --history or both, or else with --all.")
    from poi_dagster.cli.recommend import position, print_recommendations
    from poi_dagster.serving import NextPlaces

    asking = _given(at=at, after=after, k=k, new=new, category=category, among=among, exclude=exclude)
    asking |= _given(near=None if near is None else position(near), within_km=within)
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
        str | None, _option("Map tiles for the page, with {z}, {x} and {y}. Default: none.", "URL")
    ] = None,
) -> None:
    """Serve every released city over HTTP, take in check-ins, and show a page to try it on."""
    from poi_dagster.cli import serve

    serve.serve(host, port, workers, tiles)


@app.command()
def forget(city: City, user: Annotated[str, typer.Argument(metavar="USER")]) -> None:
    """Remove a user from the answers and from every stored file, and skip their check-ins from now on."""
    from poi_dagster.cli.forget import forget_user

    forget_user(city, user)


@app.command()
def explain(
    city: City,
    method: Annotated[str, _option("Any that the city has.", "M")],
    query: Annotated[int, _option("A query_id of the predictions.", "ID")],
) -> None:
    """Print one query's prompts, texts, sets and answer."""
    from poi_dagster.cli.explain import print_explanation

    print_explanation(city, method, query)


@app.command()
def refresh(city: City) -> None:
    """Take in new check-ins and events for `poi recommend`, without retraining."""
    from poi_dagster.cli.run import refresh_city

    refresh_city(city)


@app.command()
def export(city: City, asset: str, file: Path, question: AskedQuestion = None) -> None:
    """Write an asset's table as .csv, .parquet, .md or .tex; rrf_samples also as chat .jsonl.

    ASSET may also be `benchmark`, written to a folder, or `ranker_model`, written to a .safetensors file.
    """
    from poi_dagster.cli.export import export_asset

    export_asset(city, asset, file, question)


@app.command()
def ablate(
    city: City,
    method: Literal["aware", "comapoi"],
    row: Annotated[str | None, _option("Only this row of the table.", "NAME")] = None,
) -> None:
    """Run a paper's ablation table. Each row retrains the method."""
    from poi_dagster.cli.run import ablate_city

    ablate_city(city, method, row)


@app.command()
def score(
    city: City,
    file: Path,
    question: Annotated[
        Question | None, _option("Default: the file's `question` column, or the protocol's own.")
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take the file's entry off the leaderboard.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put a file with query_id, rank and poi_id on the leaderboard, under the file's name."""
    from poi_dagster.cli.score import remove_entry, score_file

    remove_entry(city, file, question) if remove else score_file(city, file, question, as_json)


@app.command()
def compare(
    cities: Annotated[list[str], typer.Argument(metavar="CITY...")],
    seeds: Annotated[
        str | None, _option("Build each city with these seeds too, and show the deviation.", "0,1,2")
    ] = None,
    methods: Annotated[str | None, _option("Default: all that the cities have.", "A,B,...")] = None,
    question: Annotated[Question | None, _option("Default: each that has been scored.")] = None,
    metric: Annotated[
        list[str] | None, _option("Repeatable. Default: hr@1, and hr@10 for `new`.", "M")
    ] = None,
    out: Annotated[Path | None, _option("Also write it as .csv, .md or .tex.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Print one table of test results over cities, their variants and seeds."""
    from poi_dagster.cli.compare import compare_cities

    compare_cities(cities, seeds, methods, question, metric or [], out, as_json)


@app.command()
def report(
    city: City,
    out: Annotated[Path | None, _option("Default: in POI_HOME/reports.", "FILE")] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Add case studies, which show single users' visits.")
    ] = False,
) -> None:
    """Write one HTML file, and print its path."""
    from poi_dagster.cli.export import export_report

    export_report(city, out, cases)


@app.command()
def cities(as_json: AsJson = False) -> None:
    """List the cities, with what each serves and the disk that it takes."""
    from poi_dagster.cli.cities import print_cities

    print_cities(as_json)


@app.command()
def releases(city: City, as_json: AsJson = False) -> None:
    """List a city's releases, newest first. A star marks the one in service."""
    from poi_dagster.cli.cities import print_releases

    print_releases(city, as_json)


@app.command()
def rollback(
    city: City, to: Annotated[int | None, _option("Default: the one before.", "RELEASE")] = None
) -> None:
    """Serve an earlier release again."""
    from poi_dagster.cli.cities import roll_back

    roll_back(city, to)


@app.command()
def prune(
    city: Annotated[str | None, typer.Argument(metavar="[CITY]")] = None,
    keep: Annotated[int, typer.Option(min=1, help="Releases to keep, the one in service included.")] = 2,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove old releases, and trained work that neither a release nor the next run needs."""
    from poi_dagster.cli import cities

    cities.prune(city, keep, dry_run)


@app.command()
def delete(city: City, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Remove a city, with its models, results, runs and received check-ins. Its source files stay."""
    from poi_dagster.cli import cities

    cities.delete(city, yes)


@app.command()
def doctor(
    city: Annotated[str | None, typer.Argument(metavar="[CITY]")] = None,
    config: Annotated[Path | None, _option("Check with these settings, which are not saved.", "FILE")] = None,
    user: Annotated[
        str | None, _option("Instead, have the chat model write this user's texts.", "ID")
    ] = None,
) -> None:
    """Check the install, models, device, endpoint and disk."""
    from poi_dagster.cli.doctor import examine, try_on_user
    from poi_dagster.store.registration import read_config

    changes = read_config(config) if config else {}
    if user is None:
        examine(city, changes)
    else:
        try_on_user(city or "demo", user, changes)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _columns(pairs: list[str] | None, option: str = "--column") -> dict[str, str] | None:
    if bad := [pair for pair in pairs or () if "=" not in pair]:
        raise PoiError(f"{option} '{bad[0]}' is not NAME=SOURCE; write it like {option} category=HEADER.")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


@cache
def show_progress() -> None:
    progress = logging.StreamHandler(sys.stderr)
    progress.setLevel(logging.INFO)
    log.addHandler(progress)
    log.setLevel(logging.DEBUG)
    log.propagate = False


def main() -> None:
    show_progress()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app()
    except PoiError as error:
        sys.exit(f"Error: {' '.join(str(error).splitlines())}")
    except Exception as error:
        if is_disk_full(error):
            sys.exit(f"Error: {DISK_IS_FULL}")
        if isinstance(error, OSError):
            sys.exit(f"Error: {error}")
        raise
