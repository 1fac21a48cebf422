"""The public names of classes that are defined in private modules, and of functions that are generated.

Pickles and saved models record an object by its module and its name.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def adopt(module: str, *classes: type) -> None:
    """Make classes name `module` as theirs."""
    for cls in classes:
        cls.__module__ = module


def named(function: _Function, module: str, name: str, doc: str | None) -> _Function:
    """Return a generated function, which now looks as if `module` had defined it under `name`."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, doc
    return function
