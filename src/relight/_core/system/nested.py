"""Values in nested lists, tuples and dicts. A leaf is whatever is not one of the containers that are looked into."""

from collections.abc import Callable
from typing import Any

SEQUENCES = list, tuple
CONTAINERS = list, tuple, dict


def like(container: Any, items: list[Any]) -> Any:
    """Return a container of the same kind with other items, or with other values if it is a dict."""
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    return getattr(container, "_make", type(container))(items)


def map_leaves(
    function: Callable[[Any], Any],
    nested: Any,
    containers: tuple[type, ...] = CONTAINERS,
    build: Callable[[Any, list[Any]], Any] | None = like,
) -> Any:
    """Apply a function to each leaf, in order.

    Each container is replaced by what `build` makes of it and its results, or by their list if `build` is `None`.
    """
    if not isinstance(nested, containers):
        return function(nested)
    results = []
    for item in nested.values() if isinstance(nested, dict) else nested:  # type: ignore[attr-defined]
        is_leaf = not isinstance(item, containers)  # Every call of a hybridized block comes here, so spare it a call.
        results.append(function(item) if is_leaf else map_leaves(function, item, containers, build))
    return results if build is None else build(nested, results)


def map_instances(function: Callable[[Any], Any], nested: Any, kind: type) -> Any:
    """Apply a function to the leaves of one kind, and keep the others."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, nested)


def leaves(nested: Any, kind: Any = object, containers: tuple[type, ...] = CONTAINERS) -> list[Any]:
    """Return the leaves of one kind, in order."""
    if not isinstance(nested, containers):
        return [nested] if isinstance(nested, kind) else []
    found = []
    for item in nested.values() if isinstance(nested, dict) else nested:  # type: ignore[attr-defined]
        if isinstance(item, containers):
            found += leaves(item, kind, containers)
        elif isinstance(item, kind):
            found.append(item)
    return found
