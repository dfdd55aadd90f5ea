"""The commands that look after what is stored."""

from pathlib import Path
from typing import Annotated

import typer

from poi_dagster.cli.commands.options import AsJson, City, option

app = typer.Typer()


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
def rollback(
    city: City, to: Annotated[int | None, option("Default: the one before.", "RELEASE")] = None
) -> None:
    """Serve an earlier release again."""
    from poi_dagster.cli.run import promote_release

    promote_release(city, to, rolls_back=True)


@app.command()
def promote(
    city: City, release: Annotated[int | None, option("Default: the newest that is held.", "N")] = None
) -> None:
    """Serve a release that is held back, and make its settings the city's."""
    from poi_dagster.cli.run import promote_release

    promote_release(city, release)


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
def forget(
    city: City,
    user: Annotated[str, typer.Argument(metavar="USER")],
    history: Annotated[
        bool, typer.Option("--history", help="Erase their past, and let them start again.")
    ] = False,
) -> None:
    """Remove a user from the answers and from every stored file, and skip their check-ins from now on."""
    from poi_dagster.cli.forget import forget_user

    forget_user(city, user, history)


@app.command()
def doctor(
    city: Annotated[str | None, typer.Argument(metavar="[CITY]")] = None,
    config: Annotated[Path | None, option("Check with these settings, which are not saved.", "FILE")] = None,
    user: Annotated[str | None, option("Instead, have the chat model write this user's texts.", "ID")] = None,
) -> None:
    """Check the install, models, device, endpoint and disk."""
    from poi_dagster.cli.doctor import examine, try_on_user
    from poi_dagster.store.registration import read_config

    changes = read_config(config) if config else {}
    if user is None:
        examine(city, changes)
    else:
        try_on_user(city or "demo", user, changes)
