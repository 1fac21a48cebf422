"""Reading and writing `array[key]`."""

from typing import Any

from relight._core.array import Array


def read(array: Array, key: Any) -> Array:
    raise NotImplementedError


def write(array: Array, key: Any, value: Any) -> None:
    array.write((value if isinstance(value, Array) else Array.from_numpy(value, array.dtype)).tensor)
