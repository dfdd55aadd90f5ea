"""Each command's arguments. A command imports what it needs when it runs, so `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from poi_dagster.common.version import VERSION
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError

app = typer.Typer(
    help="Next-place recommendation. Everything is kept under POI_HOME (default: .poi).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
City = Annotated[str, typer.Argument(metavar="CITY")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ASKED = "Default: the protocol's own. A slow method is scored now."


def option(about: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(None, *names, help=about, metavar=metavar, show_default=False)


def flag(name: str, about: str) -> Any:
    return typer.Option(False, name, help=about)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"poi-dagster {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    _: bool = typer.Option(
        False, "--version", help="Print the version.", callback=_print_version, is_eager=True
    ),
) -> None:
    pass


@app.command()
def run(
    city: str | None = typer.Argument(None, metavar="[CITY]", help="Default: demo."),
    dataset: str | None = option("In place of a city: each city of this data set of POI_DATASETS.", "NAME"),
    checkins: str | None = option(
        "A file, a folder, or a database URL that ends in ?table=NAME. An empty value forgets it.", "SOURCE"
    ),
    places: str | None = option("Names, addresses, categories or positions by place id.", "SOURCE"),
    events: str | None = option("Dated events, as a table or iCalendar.", "SOURCE"),
    column: list[str] | None = option("A header, a 1-based position or `none`. Repeatable.", "NAME=SOURCE"),
    places_column: list[str] | None = option("The same, for --places.", "NAME=SOURCE"),
    events_column: list[str] | None = option("The same, for --events.", "NAME=SOURCE"),
    encoding: str | None = option("Of text that is not Unicode. Default: detected.", "NAME"),
    time_format: str | None = option("In strptime codes.", "FORMAT"),
    events_time_format: str | None = option("Default: --time-format.", "FORMAT"),
    timezone: str | None = option(
        "The zone of time stamps that carry none. `local` overrules a false one.", "ZONE"
    ),
    protocol: Literal["temporal", "llm4poi", "last30"] | None = option("How to clean and split."),
    history: Literal["all", "train"] | None = option("What a query sees."),
    methods: str | None = option(
        "Only these, and what they need. Default: all but the four sequential baselines.", "A,B,..."
    ),
    preset: Literal["quick", "cpu", "pretrained", "paper-small", "paper"] | None = option(
        "Default: cpu. quick is a smoke test, pretrained tunes SmolLM2-135M, paper needs GPUs, "
        "and paper-small is its twin for a CPU."
    ),
    config: Path | None = option("A YAML file of settings.", "FILE"),
    seed: int | None = option("Default: 0.", "N"),
    like: str | None = option(
        "Start from that city's source and settings, to keep a variant beside it.", "CITY"
    ),
    trained_on: str | None = option(
        "Score with one city's models, or start from the ranker of several or of a file.", "A,B,..."
    ),
    hold: bool = flag("--hold", "Build and score, but serve and remember nothing until `poi promote`."),
    dry_run: bool = flag(
        "--dry-run", "Only say what would be built or fail, with its tokens, LLM calls, disk and time."
    ),
) -> None:
    """Build all that is missing or stale, then print the leaderboard. A city remembers all but --methods."""
    from poi_dagster.settings.schema import merged
    from poi_dagster.store.registration import read_config

    source = _given(checkins=checkins, places=places, events=events, columns=_columns(column, "--column"))
    source |= _given(places_columns=_columns(places_column, "--places-column"))
    source |= _given(events_columns=_columns(events_column, "--events-column"))
    reading = _given(
        encoding=encoding, time_format=time_format, events_time_format=events_time_format, timezone=timezone
    )
    source |= {name: value or None for name, value in reading.items()}
    options = _given(protocol=protocol, history=history, preset=preset, seed=seed, trained_on=trained_on)
    changes = merged(read_config(config) if config else {}, options | {"source": source})
    if dataset and (city or like or dry_run or changes != {"source": {}}):
        raise PoiError("--dataset takes only --methods and --hold; its cities and settings are in its file.")
    if dry_run:
        from poi_dagster.cli.dry_run import print_plan

        return print_plan(city or "demo", changes, like, methods)
    from poi_dagster.cli.run import run_city, run_dataset

    if dataset:
        return run_dataset(dataset, methods, hold)
    return run_city(city or "demo", changes, like, methods, hold, may_fork=True)


@app.command()
def refresh(city: City) -> None:
    """Take in new check-ins and events for `poi recommend`, without retraining."""
    from poi_dagster.cli.run import refresh_city

    refresh_city(city)


@app.command()
def ablate(
    city: City,
    method: Annotated[
        str, typer.Argument(metavar="METHOD", help="aware, comapoi, or your own with `variants`.")
    ],
    row: str | None = option("Only this row of the table.", "NAME"),
) -> None:
    """Run a paper's ablation table. Each row retrains the method."""
    from poi_dagster.cli.run import ablate_city

    ablate_city(city, method, row)


@app.command()
def ui(port: int = typer.Option(3000, help="On 127.0.0.1.")) -> None:
    """Start the Dagster web UI and daemon."""
    from poi_dagster.orchestration.instance import serve_ui

    serve_ui(port)


@app.command()
def recommend(
    city: City,
    user: str | None = option("A known user.", "ID"),
    history: Path | None = option("One person's check-ins. With --user, those that the city lacks.", "FILE"),
    everyone: bool = flag("--all", "Every known user."),
    at: str | None = option("When the next check-in comes, if you know. May be `now`.", "TIME"),
    after: str | None = option(
        "The first check-in after this. May be `now`. Default: now in a live city, else the user's latest.",
        "TIME",
    ),
    position: str | None = option("Where the user is now.", "LAT,LON", "--from"),
    likes: list[str] | None = option("A category that the user likes. Repeatable.", "CATEGORY"),
    new: bool = flag("--new", "Only places that the user has not been to."),
    new_share: float | None = option("At least this share of the list is new, from 0 to 1.", "X"),
    variety: float | None = option("How far new places are varied, from 0 to 1. Default: 1.", "X"),
    elsewhere: bool = flag("--elsewhere", "Not the place where the user is."),
    category: list[str] | None = option("Only categories with these words. Repeatable.", "C"),
    exclude_category: list[str] | None = option("Never those. Repeatable.", "C"),
    near: str | None = option("With --within: only places around here.", "LAT,LON"),
    within: float | None = option("How far from --near.", "KM"),
    among: Path | None = option("Only the place ids that this file lists.", "FILE"),
    exclude: list[str] | None = option("Never this place. Repeatable.", "ID"),
    k: int = typer.Option(10, "-k", help="How many places, up to 100."),
    method: str | None = option("Default: the city's for the question, or in a trial the user's side.", "M"),
    out: Path | None = option("Write a .csv, .parquet or .jsonl file.", "FILE"),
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

    asking = _given(at=at, after=after, k=k, new=new, new_share=new_share, elsewhere=elsewhere, likes=likes)
    asking |= _given(category=category, exclude_category=exclude_category, among=among, exclude=exclude)
    asking |= _given(
        position=parse_position(position, "--from"),
        near=parse_position(near, "--near"),
        within_km=within,
        variety=variety,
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
    host: str = typer.Option("127.0.0.1", help="Any but this machine's own needs POI_API_KEY."),
    port: int = typer.Option(8000, min=1, max=65535),
    workers: int = typer.Option(1, min=1, help="Processes. Each uses a core, and loads every city."),
    tiles: str | None = option("Map tiles for the page, with {z}, {x} and {y}. Default: none.", "URL"),
) -> None:
    """Serve every released city over HTTP, take in check-ins, and show a page to try it on."""
    from poi_dagster.cli import serve

    serve.serve(host, port, workers, tiles)


@app.command()
def explain(
    city: City,
    method: str = typer.Option(help="Any that the city has.", metavar="M"),
    query: int = typer.Option(help="A query_id of the predictions.", metavar="ID"),
    question: Question | None = option("Default: the protocol's own."),
) -> None:
    """Print one query's prompts, texts, sets and answer."""
    from poi_dagster.cli.explain import print_explanation

    print_explanation(city, method, query, question)


@app.command()
def metrics(
    city: City,
    as_json: AsJson = False,
    compare: str | None = option("Print method A minus method B, paired by query.", "A,B"),
    question: Question | None = option(ASKED),
    release: int | None = option("Default: the one in service.", "N"),
    live: bool = flag(
        "--live", "Score the release on the check-ins that came after it, and a trial's sides."
    ),
) -> None:
    """Print a city's results."""
    from poi_dagster.cli.live_metrics import print_live_metrics
    from poi_dagster.cli.results import print_metrics, served_city

    if not live:
        return print_metrics(served_city(city, release), as_json, compare, question)
    if compare:
        raise PoiError("--compare is for the test split; leave out either it or --live.")
    return print_live_metrics(city, release, as_json, question)


@app.command()
def report(
    city: City,
    out: Path | None = option("Default: in POI_HOME/reports.", "FILE"),
    cases: bool = flag("--cases", "Add case studies, which show single users' visits."),
) -> None:
    """Write one HTML file, and print its path."""
    from poi_dagster.cli.export import export_report

    export_report(city, out, cases)


@app.command()
def export(city: City, asset: str, file: Path, question: Question | None = option(ASKED)) -> None:
    """Write an asset's table as .csv, .parquet, .md or .tex; rrf_samples also as chat .jsonl, in TRL's layout.

    ASSET may also be `benchmark`, written to a folder, or `ranker_model`, written to a .safetensors file.
    """
    from poi_dagster.cli.export import export_asset

    export_asset(city, asset, file, question)


@app.command()
def score(
    city: City,
    file: Path,
    question: Question | None = option("Needed if the file has no column `question`."),
    remove: bool = flag("--remove", "Take the file's entry off the leaderboard."),
    as_json: AsJson = False,
) -> None:
    """Put a file with query_id, rank and poi_id on the leaderboard, under the file's name."""
    from poi_dagster.cli.score import remove_entry, score_file

    remove_entry(city, file, question) if remove else score_file(city, file, question, as_json)


@app.command()
def compare(
    cities: Annotated[list[str], typer.Argument(metavar="CITY...")],
    seeds: str | None = option("Build each city with these seeds too, and show the deviation.", "0,1,2"),
    vary: str | None = option(
        "Build each city with each value, and test the best on validation.", "SETTING=A,B"
    ),
    methods: str | None = option("Default: all that the cities have.", "A,B,..."),
    question: Question | None = option("Default: each that has been scored."),
    metric: list[str] | None = option("Repeatable. Default: hr@1, and hr@10 for `new`.", "M"),
    against: str | None = option("Add each model's paired difference from this one, with a p-value.", "M"),
    out: Path | None = option("Also write it as .csv, .md or .tex.", "FILE"),
    record: Path | None = option("Also write what `poi verify` needs to check it.", "FOLDER"),
    as_json: AsJson = False,
) -> None:
    """Print one table of test results over cities, their variants and seeds.

    It shows each city's latest build, even if that is held back. CITY@3 or CITY@served names another release.
    """
    from poi_dagster.cli.compare import compare_cities
    from poi_dagster.cli.comparing import Request

    given = _given(
        seeds=seeds, vary=vary, methods=methods, question=question, metrics=metric, against=against
    )
    compare_cities(Request(cities=cities, **given), out, record, as_json)


@app.command()
def verify(folder: Annotated[Path, typer.Argument(metavar="FOLDER")]) -> None:
    """Make the table of `poi compare --record` again, and name what differs from the record."""
    from poi_dagster.cli import record

    record.verify(folder)


@app.command()
def cities(as_json: AsJson = False) -> None:
    """List the cities, with what each serves and the disk that it takes."""
    from poi_dagster.cli.cities import print_cities

    print_cities(as_json)


@app.command()
def releases(city: City, as_json: AsJson = False) -> None:
    """List a city's releases, newest first, with why any is held back. A star marks the one in service."""
    from poi_dagster.cli.cities import print_releases

    print_releases(city, as_json)


@app.command()
def rollback(city: City, to: int | None = option("Default: the one before.", "RELEASE")) -> None:
    """Serve an earlier release again. It ends any trial."""
    from poi_dagster.cli.run import promote_release

    promote_release(city, to, rolls_back=True)


@app.command()
def promote(
    city: City,
    side: str | None = typer.Argument(None, metavar="[SIDE]", help="A method or a release's number."),
    release: int | None = option("The same as giving the number.", "N"),
    auto: bool = flag("--auto", "Let validation choose the default method again."),
) -> None:
    """Serve a release with its settings, or make a method the default. It ends any trial.

    With no SIDE, it takes the trial's winner or, if there is no trial, the newest release that is held back.
    """
    if (side is not None) + (release is not None) + auto > 1:
        raise PoiError("Give only one of SIDE, --release and --auto.")
    from poi_dagster.cli import trials

    trials.promote(city, side if release is None else str(release), auto)


@app.command()
def trial(
    city: City,
    sides: list[str] | None = typer.Argument(
        None, metavar="[A B]", help="Each a method or a release's number."
    ),
    share: float | None = option("Of the users, for B. Default: 0.5.", "X"),
    stop: bool = flag("--stop", "End the trial, and change nothing else."),
) -> None:
    """Share the users between two methods or releases. With no sides, show the trial that is running."""
    from poi_dagster.cli import trials

    if not sides and share is None:
        return trials.stop_trial(city) if stop else trials.print_trial(city)
    if stop:
        raise PoiError("--stop takes no sides and no --share; `poi promote` ends a trial with one side.")
    return trials.start_trial(city, sides or [], 0.5 if share is None else share)


@app.command()
def prune(
    city: str | None = typer.Argument(None, metavar="[CITY]"),
    keep: int = typer.Option(2, min=1, help="Releases to keep, the one in service included."),
    dry_run: bool = flag("--dry-run", "Only say what would go."),
) -> None:
    """Remove old releases, and trained work that neither a release nor the next run needs."""
    from poi_dagster.cli import cities

    cities.prune(city, keep, dry_run)


@app.command()
def delete(city: City, yes: bool = flag("--yes", "Do not ask.")) -> None:
    """Remove a city, with its models, results, runs and received check-ins. Its source files stay."""
    from poi_dagster.cli import cities

    cities.delete(city, yes)


@app.command()
def forget(
    city: City,
    user: Annotated[str, typer.Argument(metavar="USER")],
    history: bool = flag("--history", "Erase their past, and let them start again."),
) -> None:
    """Remove a user from the answers and from every stored file, and skip their check-ins from now on."""
    from poi_dagster.cli.forget import forget_user

    forget_user(city, user, history)


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Write every city's record and stored assets to one ZIP file. The service and runs can go on meanwhile."""
    from poi_dagster.cli.backup import back_up

    back_up(file)


@app.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Serve a backup's releases again. Check-ins, corrections and forgotten users that came since are kept."""
    from poi_dagster.cli.backup import restore_from

    restore_from(file)


@app.command()
def doctor(
    city: str | None = typer.Argument(None, metavar="[CITY]"),
    config: Path | None = option("Check with these settings, which are not saved.", "FILE"),
    user: str | None = option("Instead, have the chat model write this user's texts.", "ID"),
    accept_loss: bool = flag("--accept-loss", "Instead, go on with what is left of a lost or older record."),
) -> None:
    """Check the install, stored files, models, device, endpoint and disk."""
    from poi_dagster.cli.chat_check import try_on_user
    from poi_dagster.cli.doctor import examine, go_on_after_loss
    from poi_dagster.store.registration import read_config

    if accept_loss:
        go_on_after_loss(city)
        return
    changes = read_config(config) if config else {}
    examine(city, changes) if user is None else try_on_user(city or "demo", user, changes)


def _columns(pairs: list[str] | None, option: str) -> dict[str, str] | None:
    if bad := [pair for pair in pairs or () if "=" not in pair]:
        raise PoiError(f"{option} '{bad[0]}' is not NAME=SOURCE; write it like {option} category=HEADER.")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
