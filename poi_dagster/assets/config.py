"""The settings as Dagster config, so that the Launchpad completes, explains and checks them."""

import ast
import inspect
import textwrap
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import dagster as dg

from poi_dagster.common.sentences import with_sentences
from poi_dagster.settings.base import Section


def config_of(section: type[Section], more: Mapping[str, Section] = {}, path: str = "settings") -> dg.Shape:
    """No field has a default, since what is left out keeps the value that the city has. `more` are further groups."""
    bases = [base for base in section.__mro__[::-1] if issubclass(base, Section)]
    sentences = {name: text for base in bases for name, text in _docstrings(base).items()}
    kinds = {
        name: (field.annotation, field.description or sentences.get(name))
        for name, field in section.model_fields.items()
        if not field.exclude_if
    }
    kinds |= {name: (type(group), None) for name, group in more.items()}
    return dg.Shape(
        {
            name: dg.Field(_type(kind, f"{path}_{name}"), is_required=False, description=about)
            for name, (kind, about) in kinds.items()
        }
    )


@cache
def _docstrings(section: type) -> dict[str, str]:
    """By field. Pydantic can read them too, but only as a class is made, which would slow every command's start."""
    try:
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(section))).body
    except (OSError, TypeError):  # It has no source.
        return {}
    return {
        ast.unparse(field.target): inspect.cleandoc(sentence)
        for field, sentence in with_sentences(cast(ast.ClassDef, node).body)
        if isinstance(field, ast.AnnAssign)
    }


def _type(kind: Any, path: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _type(arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        others = [argument for argument in arguments if argument is not type(None)]
        inner = _type(others[0], path) if len(others) == 1 else dg.Any
        return dg.Noneable(inner) if len(others) < len(arguments) else inner
    if origin is Literal:
        is_text = isinstance(arguments[0], str)
        return dg.Enum(path, list(map(dg.EnumValue, arguments))) if is_text else type(arguments[0])
    if origin is list or arguments[1:] == (...,):
        return dg.Array(_type(arguments[0], path))
    if origin is dict and get_origin(arguments[0]) is Literal:
        # A column may be named by its position, which is a number.
        return dg.Shape({name: dg.Field(dg.Any, is_required=False) for name in get_args(arguments[0])})
    if isinstance(kind, type) and issubclass(kind, Section):
        return config_of(kind, path=path)
    return kind if kind in (bool, int, float, str) else dg.Any
