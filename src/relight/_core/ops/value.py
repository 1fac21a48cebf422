"""What gradient rules and compiler passes compute with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from relight._core.ops import registry
from relight._core.types.dtypes import DType
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec

if TYPE_CHECKING:
    from relight._core.ops.call import Call


def _arithmetic(with_value: str, with_scalar: str) -> Any:
    def method(self: "Value", other: "Value | float") -> Any:
        if isinstance(other, Value):
            return registry.get(with_value)(self, other)
        return registry.get(with_scalar)(self, scalar=other)

    return method


class Value:
    """An array, or an entry of a graph. Operators and arithmetic treat both alike.

    Arithmetic broadcasts, and comparisons give ones and zeros in the operands' dtype.
    """

    __slots__ = ()
    spec: Spec

    def apply(self, call: "Call", inputs: Sequence[Self]) -> list[Self]:
        """Run a call, or add it to the graph, and return its visible outputs."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def number(self) -> float | None:
        """The value of every element, if that is known before anything runs."""
        return None

    def __neg__(self) -> Any:
        return registry.get("negative")(self)

    __add__ = __radd__ = _arithmetic("broadcast_add", "_plus_scalar")
    __mul__ = __rmul__ = _arithmetic("broadcast_mul", "_mul_scalar")
    __sub__ = _arithmetic("broadcast_sub", "_minus_scalar")
    __rsub__ = _arithmetic("", "_rminus_scalar")
    __truediv__ = _arithmetic("broadcast_div", "_div_scalar")
    __rtruediv__ = _arithmetic("", "_rdiv_scalar")
    __pow__ = _arithmetic("broadcast_power", "_power_scalar")
    __rpow__ = _arithmetic("", "_rpower_scalar")
    __gt__ = _arithmetic("broadcast_greater", "_greater_scalar")
    __ge__ = _arithmetic("broadcast_greater_equal", "_greater_equal_scalar")
    __lt__ = _arithmetic("broadcast_lesser", "_lesser_scalar")
    __le__ = _arithmetic("broadcast_lesser_equal", "_lesser_equal_scalar")


AnyValue = TypeVar("AnyValue", bound=Value)
