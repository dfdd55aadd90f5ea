"""The settings as Dagster config, so that the Launchpad completes, explains and checks them."""

import types
import typing
from typing import Annotated, Any, Literal, get_args, get_origin

import dagster as dg

from poi_dagster.settings.base import Section


def config_of(section: type[Section], path: str = "settings") -> dg.Shape:
    """No field has a default, since what is left out keeps the value that the city has."""
    return dg.Shape(
        {
            name: dg.Field(
                _type(field.annotation, f"{path}_{name}"), is_required=False, description=field.description
            )
            for name, field in section.model_fields.items()
        }
    )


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
    if origin in (tuple, list):
        return dg.Array(_type(arguments[0], path))
    if origin is dict:
        # A column may be named by its position, which is a number.
        return dg.Shape({name: dg.Field(dg.Any, is_required=False) for name in get_args(arguments[0])})
    return config_of(kind, path) if issubclass(kind, Section) else kind
