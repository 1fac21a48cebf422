"""What PyTorch's tracer took for granted about the sizes that vary.

Code that compares a size follows the example's branch, and the tracer notes the comparison as a guard. ONNX has no
place for guards. Most only choose between two ways to the same result, so each is tried at a size that breaks it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import SymInt


class Axis(NamedTuple):
    """One axis of one input."""

    input: str
    number: int

    def __str__(self) -> str:
        return f"axis {self.number} of {self.input!r}"


class Condition(NamedTuple):
    """A guard: a SymPy expression, and the axis that each of its symbols stands for."""

    expression: Any
    axes: Mapping[Any, Axis]

    def holds(self, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        """Return whether inputs of these shapes meet the condition."""
        sizes = {symbol: shapes[axis.input][axis.number] for symbol, axis in self.axes.items()}
        try:
            return bool(self.expression.subs(sizes))
        except (ZeroDivisionError, AssertionError):  # PyTorch's functions of sizes assert their domains.
            return False


class Guards:
    """The guards of a trace. Writing ONNX traces again, with the same symbols, and may add to them."""

    def __init__(self, with_ones: bool) -> None:
        """With `with_ones`, the guards which say that a size is not 1 are conditions too."""
        self._ignored = (0,) if with_ones else (0, 1)
        self._axes: dict[Any, Axis] = {}
        self._environment: Any = None

    def watch(self, axis: Axis, size: int | SymInt) -> None:
        """Note the symbol of an axis, before any kernel has seen it."""
        if isinstance(size, SymInt):
            self._axes[size.node.expr], self._environment = axis, size.node.shape_env

    def conditions(self) -> list[Condition]:
        """Return the guards so far, but for the many which say only that some size is not 0, or not 1."""
        if self._environment is None:
            return []
        deferred = (each for group in self._environment.deferred_runtime_asserts.values() for each in group)
        expressions = dict.fromkeys(each.expr for each in (*self._environment.guards, *deferred))
        return [
            Condition(each, {symbol: self._axes[symbol] for symbol in each.free_symbols})
            for each in expressions
            if each.free_symbols <= self._axes.keys() and not _excludes(each, self._ignored)
        ]


def _excludes(expression: Any, sizes: tuple[int, ...]) -> bool:
    return getattr(expression, "rel_op", None) == "!=" and any(side in sizes for side in expression.args)
