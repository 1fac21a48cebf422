"""Labels for detection: a row for each object, of its class, left, top, right and bottom, as shares of the image."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._engine import FormatError

Objects = NDArray[Any]


class Window(NamedTuple):
    """A rectangle, in shares of an image. It may reach outside."""

    left: float
    top: float
    width: float
    height: float


def split_label(label: Any) -> tuple[NDArray[Any], Objects]:
    """Return a flat label's header, which starts with its own width and an object's, and its objects with an area."""
    flat = np.ravel(label)
    header, width = (int(each) for each in flat[:2]) if flat.size >= 7 and np.isfinite(flat[:2]).all() else (0, 0)
    if not 2 <= header <= flat.size or width < 5 or (flat.size - header) % width:
        raise FormatError(
            "a detection label must be [header width, object width, ...] and then 5 or more numbers for each object, "
            f"but this one has {flat.size} numbers and starts with {flat[:2].tolist()}."
        )
    objects = flat[header:].reshape(-1, width)
    return flat[:header], objects[areas(objects) > 0]


def areas(objects: Objects) -> NDArray[Any]:
    """Return each object's area."""
    return np.maximum(objects[:, 3:5] - objects[:, 1:3], 0).prod(axis=1)


def areas_within(objects: Objects, window: Window) -> NDArray[Any]:
    """Return how much of each object's area lies in a window."""
    corner = np.array(window[:2])
    sides = np.minimum(objects[:, 3:5], corner + window[2:]) - np.maximum(objects[:, 1:3], corner)
    return np.maximum(sides, 0).prod(axis=1)


def seen_through(objects: Objects, window: Window) -> Objects:
    """Return the objects as shares of a window, and cut to it."""
    moved = objects.copy()
    moved[:, 1:5] = np.clip((objects[:, 1:5] - window[:2] * 2) / (window[2:] * 2), 0, 1)
    return moved


def mirrored(objects: Objects) -> Objects:
    """Return the objects of the image's mirror image."""
    flipped = objects.copy()
    flipped[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return flipped
