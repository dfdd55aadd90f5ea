"""Arguments that several commands share."""

from typing import Annotated, Any

import typer

from poi_dagster.checkins.questions import Question

City = Annotated[str, typer.Argument(metavar="CITY")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AskedQuestion = Annotated[
    Question | None,
    typer.Option(help="Default: the protocol's own. A slow method is scored now.", show_default=False),
]


def option(help_text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
