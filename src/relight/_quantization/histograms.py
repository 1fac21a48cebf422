"""What calibration keeps of the values that it sees."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from relight._core.runtime.array import Array
from relight._core.types.errors import ArgumentError
from relight._quantization.converting import Range

_EXACT_COUNT = 1 << 24  # In float32.


def extremes(name: str, array: Array, before: Range | None = None) -> Range:
    """Return the least and the greatest of an array's values, and of those before it."""
    low, high = map(float, array.tensor.aminmax()) if array.spec.size else before or (0.0, 0.0)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ArgumentError(f"cannot calibrate {name!r}, because it has values that are not finite.")
    return (min(low, before[0]), max(high, before[1])) if before else (low, high)


class Histogram(NamedTuple):
    """How many values fell in each of an odd number of equal bins, from `-reach` to `reach`."""

    counts: np.ndarray[Any, Any]
    edges: np.ndarray[Any, Any]
    low: float
    high: float
    reach: float

    @classmethod
    def of(cls, name: str, array: Array, before: "Histogram | None" = None, bins: int = 8001) -> "Histogram":
        """Count an array's values, with those before it. If the reach grows, those are shared out among wider bins."""
        low, high = extremes(name, array, before and (before.low, before.high))
        reach = max(-low, high)
        edges, counts = np.linspace(-reach, reach, bins + 1), np.zeros(bins)
        for part in array.tensor.float().flatten().split(_EXACT_COUNT):
            counts += torch.histc(part, bins, -(reach or 1), reach or 1).cpu().numpy()
        if before is not None and before.reach in (0, reach):
            counts += before.counts
        elif before is not None:
            totals = np.concatenate([[0], before.counts.cumsum()])
            counts += np.diff(np.interp(edges, before.edges, totals).round())
        return cls(counts, edges, low, high, reach)
