"""The arguments that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any

from mxnet.base import numeric_types

#: One size for all spatial axes, or one for each.
Sizes = int | Sequence[int]


def per_axis(sizes: Sizes, rank: int) -> Any:
    """Repeat a single size for each axis."""
    return (sizes,) * rank if isinstance(sizes, numeric_types) else sizes


def exactly(name: str, sizes: Sizes, rank: int) -> Any:
    """Return one size for each axis, and refuse any other number of them."""
    spread = per_axis(sizes, rank)
    if len(spread) != rank:
        raise AssertionError(f"{name} must be a number or a sequence of {rank}, not {sizes}.")
    return spread


def window(name: str, sizes: Sizes, layout: str, *layouts: str) -> Any:
    """Check that `layout` is one of `layouts`, and return the size of a window along each of its spatial axes."""
    if layout not in layouts:
        raise AssertionError(f"layout must be {' or '.join(map(repr, layouts))}, not {layout!r}.")
    return exactly(name, sizes, len(layout) - 2)
