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


def describe(layer: object, attrs: dict[str, Any], weight_shape: Any, activation: object) -> str:
    """Return a convolutional layer's `repr`, which leaves out the settings that are at their defaults."""
    rank = len(attrs["kernel"])
    mapping = f"{weight_shape[1] or None} -> {weight_shape[0]}"
    parts = [mapping, f"kernel_size={attrs['kernel']}", f"stride={attrs['stride']}"]
    optional = ("padding", "pad", (0,) * rank), ("dilation", "dilate", (1,) * rank), ("groups", "num_group", 1)
    parts += [f"{label}={attrs[key]}" for label, key, default in optional if attrs[key] != default]
    parts += ["bias=False"] if attrs["no_bias"] else []
    parts += [repr(activation)] if activation else []
    return f"{type(layer).__name__}({', '.join(parts)})"
