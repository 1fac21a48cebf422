"""Errors of two kinds at once: the one that MXNet raised, which programs catch, and the one that Python would."""

from relight._engine import ShapeError


class ValueAssertionError(AssertionError, ValueError):
    """An argument whose value is wrong."""


class TypeAssertionError(AssertionError, TypeError):
    """An argument whose type is wrong."""


class ShapeAssertionError(AssertionError, ShapeError):
    """Arrays that do not fit each other."""


class NotArrayLikeError(TypeError, ValueError):
    """Text or ragged lists where numbers are wanted."""


class UnknownNameError(KeyError, ValueError):
    """A name that MXNet looked up in a dict."""

    __str__ = ValueError.__str__  # KeyError's would quote the whole message.
