"""How integers stand for real numbers, and the inference rules that quantised operators share.

A quantised array comes with a *range*: a least and a greatest real number. The larger of their magnitudes, the *reach*,
corresponds to the dtype's greatest value, and zero to zero. The *scale* is what a real number is multiplied by to give
the integer. Ranges that calibration has fixed are plain numbers here, so arithmetic on them adds nothing to a graph.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.value import Value
from relight._core.state.modes import Mode
from relight._core.types.dtypes import DType, float32, int8, int32, uint8
from relight._core.types.errors import ArgumentError, DTypeError
from relight._core.types.specs import Facts, Slot
from relight._ops.elementwise.unary import absolute, logical_not
from relight._ops.internal.casts import in_dtype
from relight._ops.quantized.canonical import BYTES, limits_of, saturate
from relight._ops.quantized.composite import Number

#: The integer that the reach stands for. Most of MXNet's operators add a half, and the others use `greatest`.
LEVELS = {uint8: 255.5, int8: 127.5, int32: 2.0**31}
#: The scale of an array whose reach is zero.
LARGEST_SCALE = 2.0**31
WITH_RANGE = "output", "min_output", "max_output"


def greatest(dtype: DType) -> float:
    """Return the greatest value of an integer dtype."""
    return single(limits_of(dtype)[1])


def single(number: Any) -> Any:
    """Round a number to float32, so that it is what the same arithmetic on values would give."""
    if isinstance(number, Value):
        return number
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def known(value: Number) -> Number:
    """Return a value as a number if it is a constant."""
    return value.number if isinstance(value, Value) and value.number is not None else value


def times(first: Any, second: Any) -> Any:
    """Multiply in float32."""
    return single(first * second)


def over(first: Any, second: Any) -> Any:
    """Divide in float32."""
    if isinstance(first, Value) or isinstance(second, Value):
        return first / second
    with np.errstate(all="ignore"):
        return float(np.float32(first) / np.float32(second))


def larger(first: Any, second: Any) -> Any:
    """Return the maximum."""
    if isinstance(second, Value):
        first, second = second, first
    if isinstance(second, Value):
        return registry.get("broadcast_maximum")(first, second)
    return registry.get("_maximum_scalar")(first, scalar=second) if isinstance(first, Value) else max(first, second)


def reach_of(low: Number, high: Number) -> Any:
    """Return the larger magnitude."""
    return larger(*[absolute(each) if isinstance(each, Value) else abs(each) for each in map(known, (low, high))])


def scale_for(levels: float, reach: Any) -> Any:
    """Return the scale that takes `reach` to `levels`."""
    is_zero = logical_not(reach) if isinstance(reach, Value) else not reach
    return over(levels, reach + is_zero * (levels / LARGEST_SCALE))


def calibrated(call: Call) -> tuple[float, float] | None:
    """Return the range that calibration has given a call's output, if it has."""
    low, high = call.attrs["min_calib_range"], call.attrs["max_calib_range"]
    if low is None or high is None:
        return None
    if not np.isfinite([single(low), single(high)]).all():
        raise ArgumentError(f"the calibrated range must be finite, but is from {low} to {high}.")
    return single(low), single(high)


class Quantized(NamedTuple):
    """An array of integers, and its range."""

    integers: Value
    low: Number
    high: Number

    @property
    def floats(self) -> Value:
        """The integers as float32."""
        return in_dtype(self.integers, float32)

    @property
    def reach(self) -> Any:
        """The real number that the greatest integer stands for."""
        return reach_of(self.low, self.high)

    @property
    def scale(self) -> Any:
        """What the real numbers were multiplied by."""
        return scale_for(LEVELS[self.integers.dtype], self.reach)

    def rescaled(self, scale: Number) -> Value:
        """Return the real numbers times another scale."""
        return self.floats * over(scale, self.scale)


class Target(NamedTuple):
    """The form of a layer's output."""

    dtype: DType
    scale: Any
    #: Empty for float32.
    range: tuple[Number, ...]

    @classmethod
    def of(cls, call: Call, dtype: DType, scale: Number, reach: Number) -> "Target":
        """Return the form for a dtype. The layer's own sums, which an int32 output is, have this scale and reach."""
        if dtype is float32:
            return cls(dtype, 1.0, ())
        if dtype is int32:
            return cls(dtype, scale, (-reach, reach))
        bounds = calibrated(call)
        assert bounds is not None
        return cls(dtype, scale_for(LEVELS[dtype], reach_of(*bounds)), bounds)

    def outputs(self, scaled: Value) -> list[Number]:
        """Return the layer's outputs, given its real results times the scale."""
        return [scaled if self.dtype is float32 else saturate(scaled, dtype=self.dtype), *self.range]


def reach_of_products(first: Quantized, second: Quantized) -> Any:
    """Return the reach of int32 sums of products."""
    steps = [over(each.reach, greatest(each.integers.dtype)) for each in (first, second)]
    return times(times(*steps), greatest(int32))


# Inference.


def has_float_output(enable_float_output: bool) -> Sequence[str]:
    """Name the outputs of an operator that can dequantise its own."""
    return WITH_RANGE[:1] if enable_float_output else WITH_RANGE


def are_single(*slots: Slot | None) -> None:
    """State the shape of the ends of ranges."""
    for slot in filter(None, slots):
        slot.has_shape((1,))


def are_float(*slots: Slot | None) -> None:
    """State that the slots are float32."""
    for slot in filter(None, slots):
        slot.has_dtype(float32)


def are_bytes(*slots: Slot) -> None:
    """Refuse inputs that are not quantised to 8 bits."""
    for slot in slots:
        if slot.dtype not in BYTES:
            raise DTypeError(f"{slot.name} is {slot.dtype}, but needs to be int8 or uint8. Convert with quantize_v2.")


def shaped_like(call: Call, arrays: Sequence[Slot | None], out: Slot, np_shape: bool) -> None:
    """State what the shape rule of a float32 call says of its inputs and its first output."""
    slots = list(filter(None, arrays))
    outputs = [out.facts, *[Facts()] * (len(call.outputs) - 1)]
    before, after = call.infer([slot.facts for slot in slots], outputs, Mode(np_shape=np_shape), ["shape"])
    for slot, facts in zip([*slots, out], [*before, after[0]], strict=True):
        slot.has_shape(facts.shape)


def layer_dtype(call: Call, calibrated_dtype: DType = int8) -> DType:
    """Return the dtype of a layer's output: float32 on request, 8 bits if it is calibrated, and otherwise int32."""
    if call.attrs.get("enable_float_output"):
        return float32
    return calibrated_dtype if calibrated(call) else int32
