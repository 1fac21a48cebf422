"""The calling convention shared by the small functions that describe an operator.

A hook names, in its parameters, the things that it wants to be given.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any


def ask(hook: Any, available: Mapping[str, Any]) -> Any:
    """Call a hook with what it names. Anything that is not callable is its own answer."""
    return hook(**{name: available[name] for name in names_of(hook)}) if callable(hook) else hook


@lru_cache(maxsize=4096)
def names_of(hook: Callable[..., Any]) -> tuple[str, ...]:
    """Return what a hook asks for."""
    return tuple(inspect.signature(hook).parameters)


@lru_cache(maxsize=4096)
def keywords_among(names: frozenset[str], kernel: Callable[..., Any]) -> frozenset[str]:
    """Return the names that a kernel takes as keywords. Any kernel may also name `result` and `into`."""
    parameters = inspect.signature(kernel).parameters
    named = names.union(["result", "into"]).intersection(parameters)
    return names | named if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else named
