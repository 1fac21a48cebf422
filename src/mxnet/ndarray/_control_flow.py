"""Control flow on arrays: Python's own, in the form that also works on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

from mxnet._control_flow import as_list, check_state_count, iteration_limit, leaves, nested_like, step_results
from mxnet.ndarray.ndarray import NDArray
from relight._engine import is_true, rows_of, stacked

__all__ = ["cond", "foreach", "while_loop"]


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Run `outputs, states = body(rows, states)` along the first axis of `data`.

    Return the stacked outputs and the last states. Each of these may be an array or nested lists of arrays.
    As for any operator, `name` matters only to symbols.
    """
    columns = [_rows(array) for array in leaves(data, NDArray, "the data of foreach")]
    leaves(init_states, NDArray, "the states of foreach")
    if not columns or min(map(len, columns)) < len(columns[0]):
        raise ValueError(f"foreach needs data of one length, but got the lengths {list(map(len, columns))}.")
    steps, states = [], init_states
    for rows in zip(*columns, strict=False):
        outputs, states = step_results(body(nested_like(data, iter(rows)), states), "body")
        steps.append(_LoopBody(outputs))
    return _stacks(steps, len(steps)), states


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` holds, at most `max_iterations` times.

    Return the stacked outputs, which zeros fill up to `max_iterations` rows, and the last loop variables.
    If no step runs, the outputs are an empty list.
    """
    limit, current = iteration_limit(loop_vars, max_iterations), as_list(loop_vars)
    steps: list[_LoopBody] = []
    while len(steps) < limit and _holds(cond(*current)):
        outputs, following = step_results(func(*current), "func")
        check_state_count(len(current), len(as_list(following)))
        current = as_list(following)
        steps.append(_LoopBody(outputs))
    return _stacks(steps, limit), current[0] if isinstance(loop_vars, NDArray) else current


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """Return `then_func()` if the one element of `pred` is not zero, and otherwise `else_func()`."""
    return then_func() if _holds(pred) else else_func()


class _LoopBody:
    """The outputs of one step: as they were returned, and in one list."""

    def __init__(self, outputs: Any) -> None:
        self.nested = outputs
        self.arrays = [array.handle for array in leaves(outputs, NDArray, "the outputs of a loop")]


def _stacks(steps: Sequence[_LoopBody], length: int) -> Any:
    if not steps:
        return []
    return nested_like(steps[-1].nested, map(NDArray, stacked([step.arrays for step in steps], length)))


def _rows(array: NDArray) -> list[NDArray]:
    if array.stype != "default":
        return list(array)
    return [NDArray(row, array.writable) for row in rows_of(array.handle)]


def _holds(condition: Any) -> bool:
    return is_true(condition.handle) if isinstance(condition, NDArray) else bool(condition)
