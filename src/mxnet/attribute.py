"""Annotations that every symbol made inside a `with` block receives."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from mxnet._scopes import HasCurrent, ScopeStack

__all__ = ["AttrScope"]


class AttrScope(metaclass=HasCurrent):
    """A scope of annotations, such as `ctx_group` or `lr_mult`. Inner scopes override outer ones."""

    _current: ClassVar[ScopeStack["AttrScope"]]
    #: How many subgraphs of control flow have been given each name.
    _subgraph_names: ClassVar[Counter[str]] = Counter()

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise ValueError(f"the attribute {key} must be a string, not {value!r}.")
        self._attr = kwargs

    def get(self, attr: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return this scope's annotations, overridden by `attr`."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        self._attr = self._current.value.get(self._attr)
        self._current.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._current.pop()


AttrScope._current = ScopeStack(AttrScope)
