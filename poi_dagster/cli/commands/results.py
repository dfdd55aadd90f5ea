"""The commands that show and compare results."""

from pathlib import Path
from typing import Annotated

import typer

from poi_dagster.checkins.questions import Question
from poi_dagster.cli.commands.options import AsJson, AskedQuestion, City, option

app = typer.Typer()


@app.command()
def metrics(
    city: City,
    as_json: AsJson = False,
    compare: Annotated[str | None, option("Print method A minus method B, paired by query.", "A,B")] = None,
    question: AskedQuestion = None,
    release: Annotated[int | None, option("Default: the one in service.", "N")] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Score the release on the check-ins that came after it.")
    ] = False,
) -> None:
    """Print a city's results."""
    from poi_dagster.cli.live_metrics import print_live_metrics
    from poi_dagster.cli.results import print_metrics

    (print_live_metrics if live else print_metrics)(city, as_json, compare, question, release)


@app.command()
def report(
    city: City,
    out: Annotated[Path | None, option("Default: in POI_HOME/reports.", "FILE")] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Add case studies, which show single users' visits.")
    ] = False,
) -> None:
    """Write one HTML file, and print its path."""
    from poi_dagster.cli.export import export_report

    export_report(city, out, cases)


@app.command()
def export(city: City, asset: str, file: Path, question: AskedQuestion = None) -> None:
    """Write an asset's table as .csv, .parquet, .md or .tex; rrf_samples also as chat .jsonl.

    ASSET may also be `benchmark`, written to a folder, or `ranker_model`, written to a .safetensors file.
    """
    from poi_dagster.cli.export import export_asset

    export_asset(city, asset, file, question)


@app.command()
def score(
    city: City,
    file: Path,
    question: Annotated[
        Question | None, option("Default: the file's `question` column, or the protocol's own.")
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
        str | None, option("Build each city with these seeds too, and show the deviation.", "0,1,2")
    ] = None,
    vary: Annotated[
        str | None, option("Build each city with these values of a setting, a row each.", "SETTING=A,B")
    ] = None,
    methods: Annotated[str | None, option("Default: all that the cities have.", "A,B,...")] = None,
    question: Annotated[Question | None, option("Default: each that has been scored.")] = None,
    metric: Annotated[
        list[str] | None, option("Repeatable. Default: hr@1, and hr@10 for `new`.", "M")
    ] = None,
    out: Annotated[Path | None, option("Also write it as .csv, .md or .tex.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Print one table of test results over cities, their variants and seeds."""
    from poi_dagster.cli.compare import compare_cities

    compare_cities(cities, seeds, vary, methods, question, metric or [], out, as_json)
