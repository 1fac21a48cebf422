"""Element types, and their names in NumPy, in PyTorch and in MXNet's files."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from relight._core.system.caching import cached_property
from relight._core.types.errors import DTypeError


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one instance of each, so `is` compares them."""

    name: str
    code: int  # The number that stands for it in files.
    torch: torch.dtype
    numpy: np.dtype[Any]

    @cached_property
    def is_float(self) -> bool:
        """Whether this is one of the four floating-point types."""
        return self.torch.is_floating_point

    @cached_property
    def is_half(self) -> bool:
        """Whether this is float16 or bfloat16."""
        return self.is_float and self.numpy.itemsize == 2

    @property
    def largest_count(self) -> float:
        """The number up to which this type holds every whole number."""
        if self.torch is torch.bool:
            return 1
        return 2 / torch.finfo(self.torch).eps if self.is_float else torch.iinfo(self.torch).max

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


float32 = DType("float32", 0, torch.float32, np.dtype("float32"))
float64 = DType("float64", 1, torch.float64, np.dtype("float64"))
float16 = DType("float16", 2, torch.float16, np.dtype("float16"))
uint8 = DType("uint8", 3, torch.uint8, np.dtype("uint8"))
int32 = DType("int32", 4, torch.int32, np.dtype("int32"))
int8 = DType("int8", 5, torch.int8, np.dtype("int8"))
int64 = DType("int64", 6, torch.int64, np.dtype("int64"))
bool_ = DType("bool", 7, torch.bool, np.dtype("bool"))
# NumPy has no bfloat16. MXNet's programs spell it as this record type, which holds the raw bits.
bfloat16 = DType("bfloat16", 12, torch.bfloat16, np.dtype([("bfloat16", np.uint16)]))

ALL = float32, float64, float16, uint8, int32, int8, int64, bool_, bfloat16
BY_CODE = {dtype.code: dtype for dtype in ALL}
BY_TORCH = {dtype.torch: dtype for dtype in ALL}
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}


def as_dtype(value: Any) -> DType:
    """Return the dtype meant by a name, or by anything that `numpy.dtype` accepts."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    try:
        if isinstance(value, str) and not value.lstrip("<>=|").replace("?", "b").isidentifier():
            raise TypeError(value)  # NumPy would evaluate parts of it, to describe a record or a subarray.
        return _BY_NUMPY[np.dtype(value)]
    except (KeyError, TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{value!r} is not a supported dtype; use one of {', '.join(_BY_NAME)}.") from None
