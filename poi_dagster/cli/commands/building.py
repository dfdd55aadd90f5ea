"""The commands that build."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from poi_dagster.cli.commands.options import City, given, option
from poi_dagster.errors import PoiError

app = typer.Typer()


@app.command()
def run(
    city: City = "demo",
    checkins: Annotated[
        str | None, option("A file, a folder, or a database URL that ends in ?table=NAME.", "SOURCE")
    ] = None,
    places: Annotated[
        str | None, option("Names, addresses, categories or positions by place id.", "SOURCE")
    ] = None,
    events: Annotated[str | None, option("Dated events, as a table or iCalendar.", "SOURCE")] = None,
    column: Annotated[
        list[str] | None, option("A header or a 1-based position. Repeatable.", "NAME=SOURCE")
    ] = None,
    places_column: Annotated[list[str] | None, option("The same, for --places.", "NAME=SOURCE")] = None,
    events_column: Annotated[list[str] | None, option("The same, for --events.", "NAME=SOURCE")] = None,
    encoding: Annotated[str | None, option("Of text that is not Unicode. Default: detected.", "NAME")] = None,
    time_format: Annotated[str | None, option("In strptime codes.", "FORMAT")] = None,
    events_time_format: Annotated[str | None, option("Default: --time-format.", "FORMAT")] = None,
    timezone: Annotated[
        str | None, option("The zone of time stamps that carry none. `local` overrules a false one.", "ZONE")
    ] = None,
    protocol: Annotated[
        Literal["temporal", "llm4poi", "last30"] | None, option("How to clean and split.")
    ] = None,
    history: Annotated[Literal["all", "train"] | None, option("What a query sees.")] = None,
    methods: Annotated[str | None, option("Default: every method.", "A,B,...")] = None,
    preset: Annotated[Literal["quick", "cpu", "pretrained", "paper"] | None, option("Default: cpu.")] = None,
    config: Annotated[Path | None, option("A YAML file of settings.", "FILE")] = None,
    seed: Annotated[int | None, option("Default: 0.", "N")] = None,
    like: Annotated[str | None, option("Start from that city's source and settings.", "CITY")] = None,
    trained_on: Annotated[
        str | None,
        option("Score with one city's models, or start from the ranker of several or of a file.", "A,B,..."),
    ] = None,
    hold: Annotated[
        bool,
        typer.Option("--hold", help="Build and score, but serve and remember nothing until `poi promote`."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be built, and its cost.")
    ] = False,
) -> None:
    """Build all that is missing or stale, then print the leaderboard. A city remembers all but --methods."""
    from poi_dagster.settings.city import merged
    from poi_dagster.store.registration import read_config

    source = given(checkins=checkins, places=places, events=events, columns=_columns(column))
    source |= given(
        places_columns=_columns(places_column, "--places-column"),
        events_columns=_columns(events_column, "--events-column"),
    )
    reading = given(
        encoding=encoding, time_format=time_format, events_time_format=events_time_format, timezone=timezone
    )
    source |= {name: value or None for name, value in reading.items()}
    options = given(protocol=protocol, history=history, preset=preset, seed=seed, trained_on=trained_on)
    changes = merged(read_config(config) if config else {}, options | {"source": source})
    if dry_run:
        from poi_dagster.cli.dry_run import print_plan

        print_plan(city, changes, like, methods)
    else:
        from poi_dagster.cli.run import run_city

        run_city(city, changes, like, methods, hold)


@app.command()
def refresh(city: City) -> None:
    """Take in new check-ins and events for `poi recommend`, without retraining."""
    from poi_dagster.cli.run import refresh_city

    refresh_city(city)


@app.command()
def ablate(
    city: City,
    method: Literal["aware", "comapoi"],
    row: Annotated[str | None, option("Only this row of the table.", "NAME")] = None,
) -> None:
    """Run a paper's ablation table. Each row retrains the method."""
    from poi_dagster.cli.run import ablate_city

    ablate_city(city, method, row)


@app.command()
def ui(port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 3000) -> None:
    """Start the Dagster web UI and daemon."""
    from poi_dagster.orchestration.instance import serve_ui

    serve_ui(port)


def _columns(pairs: list[str] | None, option: str = "--column") -> dict[str, str] | None:
    if bad := [pair for pair in pairs or () if "=" not in pair]:
        raise PoiError(f"{option} '{bad[0]}' is not NAME=SOURCE; write it like {option} category=HEADER.")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None
