"""Writes the parts of the manual that come from the code. `make docs` runs it.

Each page keeps what stands above its MARK, and gets the rest anew.
"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

import typer
import yaml
from pydantic import PositiveInt

from poi_dagster.cli.commands import app
from poi_dagster.common.sentences import with_sentences
from poi_dagster.methods.registry import BUILT_IN, all_methods
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Settings

MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"
WIDTH, COMMENT_COLUMN = 110, 30
BESIDE_CHOICES = {bool: ["true", "false"], PositiveInt: ["a number"]}
API = {
    "poi_dagster": ["train"],
    "poi_dagster.serving": ["NextPlaces", "Results"],
    "poi_dagster.serving.filters": ["Filters"],
    "poi_dagster.errors": ["PoiError"],
    "poi_dagster.orchestration.definitions": ["build_definitions"],
    "poi_dagster.resources": ["LlmResource", "TrainerResource", "VectorStoreResource", "EvidenceResource"],
    "poi_dagster.extending": None,
    "poi_dagster.assets": None,
}
"""The names that users import from each module. None stands for its `__all__`."""
ALIASES = {
    "poi_dagster.data.readers.sources": ["TableSource"],
    "poi_dagster.serving.next_places": ["When", "History"],
    "poi_dagster.serving.filters": ["Categories"],
    "poi_dagster.data.query": ["Places"],
}
"""Types that the signatures name."""


def commands() -> Iterator[str]:
    """From Typer's own help. Its `utils docs` cuts sentences short, and writes an optional CITY as `[[CITY]]`."""
    group = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = typer.Context(command)
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        shown = {one: one.metavar or one.name.upper() for one in arguments}
        yield f"## poi {name}\n\n`{' '.join(['poi', name, *shown.values()])}`\n\n{inspect.cleandoc(command.help)}"
        rows = [(shown[one], one.help) for one in arguments if one.help]
        rows += filter(None, (one.get_help_record(context) for one in command.params if one not in shown))
        if rows:
            yield table("Option", [(f"`{usage}`", text) for usage, text in rows])


def settings() -> Iterator[str]:
    all_methods()
    lines = setting_lines(Settings(), defaults(), set())
    yield "\n".join(["```yaml", *lines, "```"])


def defaults() -> dict[str, Any]:
    """Without the settings of any method in POI_METHODS."""
    ours = {*Settings.model_fields, *(method.name for method in BUILT_IN)}
    return {name: value for name, value in Settings().model_dump(mode="json").items() if name in ours}


def setting_lines(
    section: Section, values: dict[str, Any], explained: set[Any], indent: str = ""
) -> Iterator[str]:
    """A setting that several groups share is explained where it first comes."""
    for name, value in values.items():
        inner, kind = getattr(section, name), type(section)
        owner = next((base for base in kind.__mro__ if name in sentences_of(base)), kind)
        field, about = kind.model_fields.get(name), sentences_of(owner).get(name, "")
        if field and (choices := choices_of(field.annotation)):
            about = f"{' | '.join(choices)}. {about}"
        about = "" if (owner, name) in explained else about
        explained.add((owner, name))
        if isinstance(inner, Section):
            yield from commented(f"{indent}{name}:", about)
            yield from setting_lines(inner, value, explained, indent + "  ")
        else:
            text = yaml.safe_dump([value], default_flow_style=True, width=WIDTH).strip()[1:-1]
            yield from commented(f"{indent}{name}: {text}", about)


def choices_of(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(map(str, get_args(kind)))
    if get_origin(kind) is dict:
        return []
    choices = [choice for inner in get_args(kind) for choice in choices_of(inner)]
    others = [name for inner in get_args(kind) for name in BESIDE_CHOICES.get(inner, ())] if choices else []
    return others + choices


def commented(line: str, about: str) -> list[str]:
    comments = [
        f"# {part}"
        for part in textwrap.wrap(" ".join(about.split()), WIDTH - COMMENT_COLUMN - 2, break_on_hyphens=False)
    ]
    if comments and len(line) < COMMENT_COLUMN:
        line = line.ljust(COMMENT_COLUMN) + comments.pop(0)
    return [line, *(" " * COMMENT_COLUMN + comment for comment in comments)]


def api() -> Iterator[str]:
    for path, names in API.items():
        module = importlib.import_module(path)
        yield f"## `{path}`"
        for name in names or module.__all__:
            yield f"### {name}"
            yield from described(module, name)
    yield "## Types"
    aliases = [(importlib.import_module(path), name) for path, names in ALIASES.items() for name in names]
    rows = [(name, *definition(module, name)) for module, name in aliases]
    yield table(
        "Name", [(f"`{name}`", f"`{ast.unparse(node.value)}`. {about}") for name, node, about in rows]
    )


def described(module: ModuleType, name: str) -> Iterator[str]:
    value = getattr(module, name)
    if inspect.isfunction(value):
        yield from function(value, name)
    elif inspect.isclass(value) and value.__module__.startswith("poi_dagster."):
        yield from class_of(value)
    else:
        node, about = definition(module, name)
        yield f"`{ast.unparse(node)}`\n\n{about}"


def function(value: Any, name: str, docstring: str | None = None) -> Iterator[str]:
    node = source_of(value)
    parameters = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    parameters = re.sub(r"(: [^=:]+)=", r"\1 = ", parameters)
    call = f"{name}({parameters})" + ("" if docstring else f" -> {ast.unparse(node.returns)}")
    # Lines break between parameters, and not inside one.
    whole = re.sub(r"(?<!,) ", "\0", call)
    lines = textwrap.fill(whole, WIDTH, subsequent_indent="    ", break_on_hyphens=False).replace("\0", " ")
    yield f"```text\n{lines}\n```"
    yield markdown(docstring or inspect.getdoc(value))


def class_of(kind: type) -> Iterator[str]:
    node = source_of(kind)
    docstring = ast.get_docstring(node) or ""
    yield from (
        function(kind.__init__, kind.__name__, docstring) if "Args:" in docstring else [markdown(docstring)]
    )
    rows = list(attributes(kind))
    methods = [one for one in node.body if isinstance(one, ast.FunctionDef) and not one.name.startswith("_")]
    calls = []
    for method in (one for one in methods if ast.get_docstring(one)):
        if isinstance(inspect.getattr_static(kind, method.name), property):
            rows.append((f"`{method.name}: {ast.unparse(method.returns)}`", ast.get_docstring(method)))
        else:
            calls.append(method.name)
    if rows:
        yield table("Field", rows)
    for name in calls:
        yield from function(getattr(kind, name), f"{kind.__name__}.{name}")


def attributes(kind: type) -> Iterator[tuple[str, str]]:
    fields = getattr(kind, "model_fields", {})
    for node in source_of(kind).body:
        if (name := name_of(node)) in fields:
            shown = f"{name}: {ast.unparse(node.annotation)} = {fields[name].default!r}"
            yield f"`{shown}`", fields[name].description or sentences_of(kind).get(name, "")
        elif name and (isinstance(node, ast.AnnAssign) or name in sentences_of(kind)):
            yield f"`{re.sub(r' = field[(].*', '', ast.unparse(node))}`", sentences_of(kind).get(name, "")


def definition(module: ModuleType, name: str) -> tuple[Any, str]:
    """The statement that assigns the name, in whichever module it is imported from, and its sentence."""
    body = ast.parse(inspect.getsource(module)).body
    for node in body:
        if name_of(node) == name:
            return node, dict(with_sentences(body)).get(node, "")
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(importlib.import_module(node.module), name)
    raise LookupError(f"{module.__name__} does not define {name}")


@cache
def source_of(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def sentences_of(kind: type) -> dict[str, str]:
    if not kind.__module__.startswith("poi_dagster."):
        return {}
    return {name_of(node): sentence for node, sentence in with_sentences(source_of(kind).body)}


def name_of(node: ast.stmt) -> str:
    match node:
        case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
            return name
    return ""


def markdown(docstring: str) -> str:
    """A docstring's indented `name: text` lines become a list."""
    text = re.sub(r"\n {8,}", " ", docstring).replace("Args:\n", "")
    text = re.sub(r":\n(?=    \w+: )", ":\n\n", text)
    return re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join([f"| {heading} | |", "|---|---|", *(f"| {' | '.join(row)} |" for row in cells)])


def pages() -> dict[Path, str]:
    """What each page should hold."""
    texts = {}
    for name, parts in {"commands.md": commands, "reference.md": settings, "api.md": api}.items():
        page = Path(__file__).with_name(name)
        above, _ = page.read_text("utf-8").split(MARK)
        texts[page] = above + MARK + "".join(f"\n{part.strip()}\n" for part in parts() if part.strip())
    return texts


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
