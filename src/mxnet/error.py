"""The exceptions that MXNet raises."""

from typing import Any

from mxnet.base import MXNetError

__all__ = ["MXNetError", "register"]


class InternalError(MXNetError):
    """A fault of the library itself."""


def register(func_name: str | type | None = None, cls: type | None = None) -> Any:
    """Return the exception class, or without one a decorator that does.

    MXNet had to be told of a class to raise it from C++. Here all errors are Python's own, and need no introduction.
    """
    if callable(func_name):
        return func_name
    return register if cls is None else cls
