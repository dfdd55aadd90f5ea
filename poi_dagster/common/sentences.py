"""Reads the sentence that stands under a statement, as under a setting or a feature."""

import ast
from collections.abc import Iterator, Sequence
from itertools import pairwise


def with_sentences(block: Sequence[ast.stmt]) -> Iterator[tuple[ast.stmt, str]]:
    """Each statement that has one, with it."""
    for statement, following in pairwise(block):
        match following:
            case ast.Expr(value=ast.Constant(value=str(sentence))):
                yield statement, sentence
