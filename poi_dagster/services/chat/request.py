"""What a chat model is asked, whichever way it is reached."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, Field

Messages = list[dict[str, Any]]
Schema = dict[str, Any]


class Refused(Exception):
    """The model will not take this one request, as when it is too long. Its text says why."""


@dataclass(frozen=True)
class Request:
    messages: Messages
    max_tokens: int
    schema: Schema | None = None
    """Of the answer, if that is to be JSON."""
    tools: Sequence[Schema] = ()
    must_call: bool = True
    """With `tools`, whether the answer is to be calls. If not, it is to be text."""
    several: bool = True
    """Whether one answer may have several calls."""


class Tool(BaseModel):
    """A subclass is a tool: its docstring describes it to the model, and an instance is the arguments of one call."""

    name: ClassVar[str]

    @classmethod
    def declared(cls, max_items: int) -> Schema:
        schema = _inlined(whole := schema_of(cls, max_items), whole.get("$defs", {}))
        function = {"name": cls.name, "description": cls.__doc__, "parameters": schema}
        return {"type": "function", "function": function}


def conversation(system: str, user: str) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def at_most(characters: int) -> Any:
    """A bound for a server that enforces schemas: a small model would ramble until its JSON is cut off."""
    return Field(json_schema_extra={"maxLength": characters})


def schema_of(answer_type: type[BaseModel], max_items: int, choices: Sequence[int] = ()) -> Schema:
    """`max_items` bounds every list. If there are `choices`, a list may hold only those numbers."""
    schema = answer_type.model_json_schema()
    for model in (schema, *schema.get("$defs", {}).values()):
        for spec in model["properties"].values():
            if spec["type"] == "array":
                spec["maxItems"] = max_items
                spec["items"] |= {"enum": sorted(set(choices))} if choices else {}
    return schema


def strict(schema: Schema, bounded: bool) -> Schema:
    """In the subset that `strict` allows. Some servers allow no bounds in it, or no choice of numbers."""
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return closed | {
        key: strict(value, bounded) if isinstance(value, dict) else value
        for key, value in schema.items()
        if bounded or key not in ("maxLength", "maxItems", "enum")
    }


def _inlined(schema: Schema, definitions: Schema) -> Schema:
    """With no references, which some servers refuse in a tool, and no titles, which only cost tokens."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return {
        key: _inlined(value, definitions) if isinstance(value, dict) else value
        for key, value in schema.items()
        if key not in ("$defs", "title", "description")
    }
