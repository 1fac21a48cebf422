"""The calling convention shared by the small functions that describe an operator.

A hook names, in its parameters, the things that it wants to be given.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import itemgetter
from types import FunctionType
from typing import Any


def ask(hook: Any, available: Mapping[str, Any]) -> Any:
    """Call a hook with what it names. Anything that is not callable is its own answer."""
    return _caller(hook)(available) if callable(hook) else hook


@lru_cache(maxsize=4096)
def _caller(hook: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    names = names_of(hook)
    if len(names) < 2 or not _is_plain(hook):
        return lambda available: hook(**{name: available[name] for name in names})
    pick = itemgetter(*names)
    return lambda available: hook(*pick(available))


@lru_cache(maxsize=4096)
def names_of(hook: Callable[..., Any]) -> tuple[str, ...]:
    """Return what a hook asks for. Every hook is read at import, for which `inspect` is too slow."""
    if _is_plain(hook):
        return hook.__code__.co_varnames[: hook.__code__.co_argcount]
    return tuple(inspect.signature(hook).parameters)


def _is_plain(hook: Callable[..., Any]) -> bool:
    """Whether it is a function that is not wrapped, and takes each argument by position."""
    return type(hook) is FunctionType and not (vars(hook) or hook.__code__.co_kwonlyargcount)


def keywords_among(names: frozenset[str], kernel: Callable[..., Any]) -> frozenset[str]:
    """Return the names that a kernel takes as keywords. Any kernel may also name `result` and `into`."""
    if type(kernel) is FunctionType and not vars(kernel):  # A staged kernel is new for each shape, but its code is not.
        code = kernel.__code__
        parameters, takes_any = (
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            code.co_flags & inspect.CO_VARKEYWORDS,
        )
    else:
        parameters, takes_any = _parameters(kernel)
    named = names.union(["result", "into"]).intersection(parameters)
    return names | named if takes_any else named


@lru_cache(maxsize=4096)
def _parameters(kernel: Callable[..., Any]) -> tuple[tuple[str, ...], int]:
    parameters = inspect.signature(kernel).parameters
    return tuple(parameters), any(each.kind is each.VAR_KEYWORD for each in parameters.values())
