"""What `foreach`, `while_loop` and `cond` share between arrays and symbols: nested lists, and checks of arguments."""

from collections.abc import Iterator
from typing import Any

from relight._engine import nested


def leaves(values: Any, kind: type, role: str) -> list[Any]:
    """Return the arrays or symbols in nested lists and tuples, in order."""
    found = nested.leaves(values, object, nested.SEQUENCES)
    if strays := [leaf for leaf in found if not isinstance(leaf, kind)]:
        raise AssertionError(f"{role} may hold only {kind.__name__}s and lists of them, not {strays[0]!r:.100}.")
    return found


def nested_like(pattern: Any, values: Iterator[Any]) -> Any:
    """Return the next values, in lists that are nested as the pattern's leaves are."""
    return nested.map_leaves(lambda _: next(values), pattern, nested.SEQUENCES, None)


def as_list(values: Any) -> list[Any]:
    """Return loop variables as a list. One may stand alone, and `None` is none."""
    return list(values) if isinstance(values, list | tuple) else [] if values is None else [values]


def step_results(returned: Any, function: str) -> tuple[Any, Any]:
    """Return a step's outputs and its new states. `None` stands for no outputs."""
    if not isinstance(returned, list | tuple) or len(returned) != 2:
        raise ValueError(f"{function} must return two things, its outputs and its new states, not {returned!r:.100}.")
    outputs, states = returned
    return [] if outputs is None else outputs, states


def iteration_limit(loop_vars: Any, max_iterations: Any) -> int:
    """Check the arguments of a `while_loop`, and return `max_iterations` as a number."""
    if not as_list(loop_vars):
        raise ValueError("while_loop needs at least one loop variable.")
    try:
        return int(max_iterations.asscalar() if hasattr(max_iterations, "asscalar") else max_iterations)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"max_iterations must be given as a whole number, not {max_iterations!r:.100}.") from None


def check_state_count(before: int, after: int) -> None:
    """Refuse a step that changes the number of states."""
    if before != after:
        raise ValueError(f"the loop has {before} states, but its step returned {after}.")
