"""Names for the symbols that are given none."""

from typing import ClassVar, Self

from mxnet._scopes import HasCurrent, ScopeStack

__all__ = ["NameManager", "Prefix"]


class NameManager(metaclass=HasCurrent):
    """Numbers unnamed symbols by their operator. Inside `with NameManager():` the count starts again."""

    _current: ClassVar[ScopeStack["NameManager"]]

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        """Return `name`, or else `hint` followed by the next number."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"

    def __enter__(self) -> Self:
        self._current.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._current.pop()


class Prefix(NameManager):
    """Puts a prefix before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        """Return the prefixed name."""
        return self._prefix + super().get(name, hint)


NameManager._current = ScopeStack(NameManager)
