"""Objects that MXNet itself pickled.

A pickle holds an object's attributes, private ones too, and MXNet's are not always ours. A class says how each of its
own follows from MXNet's, and it is worked out when it is first read. `__setstate__` would be too early, since the
objects of a cycle are still blank then, and a subclass that has its own never calls ours. So that serves only where
one name has two meanings. An attribute that earlier MXNets lacked has a plain default in its class.
tests/pickled holds a pickle of each class.
"""

from collections.abc import Callable
from typing import Any


class _FromMXNet:
    """It has no `__set__`, so an object that has the attribute never gets here."""

    def __init__(self, derive: Callable[[Any], Any]) -> None:
        self._derive = derive

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        try:
            return vars(instance).setdefault(self._name, self._derive(instance))
        except (AttributeError, KeyError) as error:  # It is no pickle, and its constructor has not set this yet.
            raise AttributeError(f"{type(instance).__name__!r} object has no attribute {self._name!r}") from error


def from_mxnet(derive: Callable[[Any], Any]) -> Any:
    """Declare an attribute that MXNet's objects lack. `derive(self)` gives its value in one that was unpickled."""
    return _FromMXNet(derive)
