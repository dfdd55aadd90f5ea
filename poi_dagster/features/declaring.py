'''A feature is declared by the line that computes it, with its sentence underneath:

    @GROUP.computes
    def distances(query, catalog, place, out):
        out.km_last = ln(0.03 + km(catalog.points, place, query.place[-1]))
        """Log km from the last check-in."""

`out` is a record whose fields are the declared names, so there is no list or count to keep in step. A field
that is assigned with no sentence does not exist, and its function does not compile.
'''

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from poi_dagster.common.compiling import merged
from poi_dagster.common.sentences import with_sentences


class FeatureGroup:
    """Features that are written to one record."""

    def __init__(self) -> None:
        self.sentences: dict[str, str] = {}
        """What each feature is, by name, in the order of the record's fields."""

    def computes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Declares the features that `function` assigns, and compiles it."""
        self.sentences = joined([*self.sentences.items(), *_declared(function)])
        return merged(function)


def joined(features: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Sentences by name. A stored model finds its inputs by name, so none may be used twice."""
    sentences: dict[str, str] = {}
    for name, sentence in features:
        if name in sentences:
            raise ValueError(f"The feature '{name}' is declared twice.")
        sentences[name] = sentence
    return sentences


def record_type(names: Iterable[str]) -> np.dtype:
    """A record that has the same layout as a row of float32 values."""
    return np.dtype([(name, np.float32) for name in names])


def _blocks(outermost: Any) -> list[Any]:
    """The statements that hold others, outer ones first. Walking their expressions too would slow a cold start."""
    found = [outermost]
    for node in found:
        found += [
            inner
            for inner in ast.iter_child_nodes(node)
            if isinstance(inner, ast.stmt) and hasattr(inner, "body")
        ]
    return found


@lru_cache(1)
def _functions_in(file: str) -> dict[int, ast.FunctionDef]:
    """By the line on which each begins."""
    found = (
        node for node in _blocks(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.FunctionDef)
    )
    return {min([node.lineno, *(line.lineno for line in node.decorator_list)]): node for node in found}


def _declared(function: Callable[..., Any]) -> Iterator[tuple[str, str]]:
    for node in _blocks(_functions_in(function.__code__.co_filename)[function.__code__.co_firstlineno]):
        for statement, sentence in with_sentences(node.body):
            match statement:
                case (
                    ast.Assign(targets=[ast.Attribute(attr=name)])
                    | ast.AugAssign(target=ast.Attribute(attr=name))
                ):
                    yield name, " ".join(sentence.split())
