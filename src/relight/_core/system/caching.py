"""Values that are computed once."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:  # noqa: N801
        """Python 3.11's own takes one lock for all instances, which a forked child could inherit locked."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self._function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._function.__name__, self._function(instance))


def first_for(key: Hashable, make: Callable[[], T]) -> T:
    """Return what was made when a key was first seen, if that is still remembered."""
    if not (place := place_for(key)):
        place.append(make())
    return place[0]


@lru_cache(2048)
def place_for(_key: Hashable) -> list[Any]:
    """Return the same list for equal keys, for as long as one is remembered."""
    return []
