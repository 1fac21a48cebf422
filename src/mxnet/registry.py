"""Factories that make initializers, metrics and the like from a name or a saved configuration."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from mxnet._errors import TypeAssertionError, ValueAssertionError

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_Class = TypeVar("_Class", bound=type)

#: For each base class, its registered subclasses by lower-case name.
_REGISTRY: defaultdict[type, dict[str, type]] = defaultdict(dict)


class _Factory:
    """The subclasses of `base`, which messages and configurations call `noun`s."""

    def __init__(self, base: type, noun: str) -> None:
        self._base, self._noun, self.classes = base, noun, _REGISTRY[base]

    def register(self, klass: _Class, name: str | None = None) -> _Class:
        """Let a class be created by a name, which is by default its own. Case does not matter."""
        if not (isinstance(klass, type) and issubclass(klass, self._base)):
            raise TypeAssertionError(f"only a subclass of {self._base.__name__} can be registered, not {klass!r:.100}.")
        key = (name or klass.__name__).lower()
        if taken := self.classes.get(key):
            warnings.warn(f"{klass!r} replaces {taken!r} as the {self._noun} named {key!r}.", stacklevel=2)
        self.classes[key] = klass
        return klass

    def alias(self, *aliases: str) -> Callable[[_Class], _Class]:
        """Return a class decorator that registers each of the names."""

        def decorate(klass: _Class) -> _Class:
            for each in aliases:
                self.register(klass, each)
            return klass

        return decorate

    def create(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make an object from a name and arguments, or a dict or JSON text of both. An object is returned as is."""
        if not args and self._noun not in kwargs:
            raise TypeError(f"the name of the {self._noun} is missing.")
        wanted, *arguments = args or [kwargs.pop(self._noun)]
        if isinstance(wanted, str) and not wanted.startswith(("[", "{")):
            return self._named(wanted)(*arguments, **kwargs)
        if not isinstance(wanted, (self._base, str, dict)):
            raise TypeAssertionError(
                f"expected an instance of {self._base.__name__} or a name, but got {wanted!r:.100}."
            )
        if arguments or kwargs:
            raise TypeAssertionError(f"this {self._noun} is already configured, so it takes no further arguments.")
        match json.loads(wanted) if isinstance(wanted, str) else wanted:
            case ready if isinstance(ready, self._base):
                return ready
            case [str(name), dict(settings)]:
                return self._named(name)(**settings)
            case dict(config):
                return self.create(**config)
        raise ValueError(f'a saved {self._noun} looks like ["name", {{settings}}], but got {wanted:.100}.')

    def _named(self, name: str) -> type:
        if name.lower() not in self.classes:
            raise ValueAssertionError(
                f"no {self._noun} is registered as {name!r}; there are {', '.join(sorted(self.classes))}."
            )
        return self.classes[name.lower()]


def get_registry(base_class: type) -> dict[str, type]:
    """Return a copy of the table of a base class's registered subclasses."""
    return dict(_REGISTRY[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return `register(klass, name=None)` for a base class."""
    return _Factory(base_class, nickname).register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return the decorator `alias(*names)` for a base class."""
    return _Factory(base_class, nickname).alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return `create(name, *args, **kwargs)` for a base class. In a configuration, the name's key is `nickname`."""
    return _Factory(base_class, nickname).create
