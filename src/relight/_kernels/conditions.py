"""When the faster kernels apply."""

from collections.abc import Iterable

from relight._core.dtypes import float32
from relight._core.specs import Spec


def float32_on_cpu(specs: Iterable[Spec]) -> bool:
    """Whether all are dense float32 arrays in main memory, and none is empty."""
    return all(s.dtype is float32 and s.stype == "default" and not s.device.is_gpu and 0 not in s.shape for s in specs)
