"""Finding an expression among steps. A pattern is Python: small names match values, and capitals numbers."""

import ast
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from relight._export.source import library
from relight._export.source.program import ACTIVATION, Layer, Step, Value

Found = dict[str, Any]
_MODULES = "torch", "F"


def as_function(step: Step) -> str | None:
    """Return a step's text as a call of a function, if it applies a layer that has one."""
    layer = step.module
    if not isinstance(layer, Layer):
        return None
    text = library.FUNCTIONS.get(layer.args["activation"] if layer.kind == ACTIVATION else layer.kind)
    return text and text.format(**layer.args)


@cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def match(pattern: str, value: Value, makers: Mapping[Value, Step]) -> Found | None:
    """Return what the pattern's names stand for, if the value is computed so. Sums and products may be either way."""
    return next(_of_value(_parsed(pattern), value, makers, {}), None)


def _of_value(pattern: ast.AST, value: Value, makers: Mapping[Value, Step], found: Found) -> Iterator[Found]:
    if isinstance(pattern, ast.Name):
        if pattern.id.islower() and found.get(pattern.id, value) is value:
            yield found | {pattern.id: value}
    elif (step := makers.get(value)) and len(step.outputs) == 1:
        yield from _of_tree(pattern, _parsed(as_function(step) or step.text), step, makers, found)


def _of_tree(pattern: Any, tree: Any, step: Step, makers: Mapping[Value, Step], found: Found) -> Iterator[Found]:
    if isinstance(tree, ast.Name) and tree.id.startswith("_i"):
        yield from _of_value(pattern, step.inputs[int(tree.id[2:])], makers, found)
    elif isinstance(pattern, ast.Name) and pattern.id not in _MODULES:
        if pattern.id.isupper() and isinstance(tree, ast.Constant) and found.get(pattern.id, tree.value) == tree.value:
            yield found | {pattern.id: tree.value}
    elif isinstance(pattern, float) and isinstance(tree, float):
        yield from [found] * math.isclose(pattern, tree, rel_tol=1e-6)
    elif isinstance(pattern, list) and len(pattern) == len(tree):
        if not pattern:
            yield found
        for first in _of_tree(pattern[0], tree[0], step, makers, found) if pattern else ():
            yield from _of_tree(pattern[1:], tree[1:], step, makers, first)
    elif isinstance(pattern, ast.AST) and type(pattern) is type(tree):
        ours, theirs = ([part for _, part in ast.iter_fields(each)] for each in (pattern, tree))
        yield from _of_tree(ours, theirs, step, makers, found)
        if isinstance(pattern, ast.BinOp) and isinstance(pattern.op, ast.Add | ast.Mult):
            yield from _of_tree(ours, theirs[::-1], step, makers, found)
    elif pattern == tree:
        yield found
