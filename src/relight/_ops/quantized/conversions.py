"""From float32 to integers and back."""

from typing import Any, Literal

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.value import Value
from relight._core.types.dtypes import DType, as_dtype, float32, int8, int32, uint8
from relight._core.types.errors import DTypeError
from relight._core.types.specs import Slot, same_shape
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.quantized.canonical import BYTES, saturate
from relight._ops.quantized.composite import Number, composite
from relight._ops.quantized.ranges import (
    LEVELS,
    Quantized,
    are_float,
    are_single,
    calibrated,
    greatest,
    over,
    reach_of,
    scale_for,
    single,
    times,
)
from relight._ops.tensor.reductions import maximum, minimum

OutType = Literal["auto", "int8", "uint8"]


def _shape(inputs: list[Slot], outs: list[Slot]) -> None:
    are_single(*inputs[1:], *outs[1:])
    same_shape(inputs[0], outs[0])


_CONVERTS: dict[str, Any] = {"shape": _shape, "outputs": numbered_outputs(3)}


def _chosen_dtype(call: Call) -> DType:
    bounds = calibrated(call) if "min_calib_range" in call.attrs else None
    if call.attrs["out_type"] != "auto":
        return as_dtype(call.attrs["out_type"])
    return uint8 if bounds and bounds[0] >= 0 else int8


def _extremes(data: Value) -> tuple[Number, Number]:
    if not data.spec.size:
        return 0.0, 0.0
    return reshaped(minimum(data), (1,)), reshaped(maximum(data), (1,))


def _quantized(data: Value, low: Number, high: Number, dtype: DType, levels: float) -> list[Number]:
    reach = reach_of(low, high)
    integers = saturate(data * scale_for(levels, reach), dtype=dtype)
    return [integers, low, high] if dtype is uint8 else [integers, -reach, reach]


def _quantize_dtype(inputs: list[Slot], outs: list[Slot], call: Call) -> None:
    are_float(*inputs, *outs[1:])
    outs[0].has_dtype(_chosen_dtype(call))


@composite("_contrib_quantize", dtype=_quantize_dtype, **_CONVERTS)
def quantize(
    data: Value, min_range: Value, max_range: Value, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> list[Number]:
    """Scale float32 `data` so that the larger magnitude of the range becomes 127 or 255, and round it.

    Return the integers, and the two ends of their range.
    """
    dtype = as_dtype(out_type)
    return _quantized(data, min_range, max_range, dtype, greatest(dtype))


def _floats_or_bytes(data: Slot) -> DType:
    data.has_dtype(data.facts.dtype or float32)
    if data.dtype is not float32 and data.dtype not in BYTES:
        raise DTypeError(f"data is {data.dtype}, but needs to be float32, int8 or uint8.")
    return data.dtype


def _quantize_v2_dtype(data: Slot, outs: list[Slot], call: Call) -> None:
    are_float(*outs[1:])
    outs[0].has_dtype(_chosen_dtype(call) if _floats_or_bytes(data) is float32 else data.dtype)


@composite("_contrib_quantize_v2", dtype=_quantize_v2_dtype, **_CONVERTS)
def quantize_v2(
    data: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
) -> list[Number]:
    """Quantise `data` to the calibrated range, or without one to its own. Return the integers and their range.

    The larger magnitude of the range becomes 127.5 or 255.5. `auto` is uint8 if the calibrated range has no negative
    part, and int8 otherwise. Data that has 8 bits already stays as it is.
    """
    if data.dtype in BYTES:
        levels = LEVELS[data.dtype]
        return [data, *(calibrated(call) or (0.0 if data.dtype is uint8 else -levels, levels))]
    dtype = _chosen_dtype(call)
    return _quantized(data, *(calibrated(call) or _extremes(data)), dtype, LEVELS[dtype])


def _quantize_asym_dtype(data: Slot, outs: list[Slot]) -> None:
    are_float(*outs[1:])
    outs[0].has_dtype(uint8)
    _floats_or_bytes(data)


@composite("_contrib_quantize_asym", shape=_shape, dtype=_quantize_asym_dtype, outputs=("output", "scale", "shift"))
def quantize_asym(
    data: Value, *, min_calib_range: float | None = None, max_calib_range: float | None = None, call: Call
) -> list[Number]:
    """Return `data * scale + shift` as uint8, then the scale and the shift, which take the range to 0 and 255.

    Without a calibrated range it is the data's own. uint8 data stays as it is, and int8 data is shifted by 128.
    """
    scale: Any = 1.0
    shift: Any = 128.0 * (data.dtype is int8)
    if data.dtype is float32:
        low, high = calibrated(call) or _extremes(data)
        scale = scale_for(greatest(uint8), single(high - low))
        shift = single(greatest(uint8) - times(high, scale))
    return [saturate(in_dtype(data, float32) * scale + shift, dtype=uint8), scale, shift]


def _dequantize_dtype(inputs: list[Slot], out: Slot) -> None:
    are_float(*inputs[1:], out)
    if inputs[0].dtype not in LEVELS:
        raise DTypeError(f"data is {inputs[0].dtype}, but needs to be int8, uint8 or int32.")


@composite("_contrib_dequantize", shape=_shape, dtype=_dequantize_dtype)
def dequantize(
    data: Value, min_range: Value, max_range: Value, *, out_type: Literal["float32"] = "float32"
) -> list[Number]:
    """Return the real numbers that quantised `data` stands for."""
    given = Quantized(data, min_range, max_range)
    return [given.floats * over(given.reach, LEVELS[data.dtype])]


def _requantize_dtype(inputs: list[Slot], outs: list[Slot], call: Call) -> None:
    inputs[0].has_dtype(int32)
    are_float(*inputs[1:], *outs[1:])
    outs[0].has_dtype(_chosen_dtype(call))


@composite("_contrib_requantize", dtype=_requantize_dtype, **_CONVERTS)
def requantize(
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
) -> list[Number]:
    """Quantise int32 `data` to 8 bits, in the calibrated range or else in the one that its values span."""
    given, dtype, bounds = Quantized(data, min_range, max_range), _chosen_dtype(call), calibrated(call)
    floats, step = given.floats, over(given.reach, greatest(int32))
    reach = reach_of(*bounds) if bounds else times(reach_of(*_extremes(floats)), step)
    integers = saturate(floats * times(step, scale_for(greatest(dtype), reach)), dtype=dtype)
    return [integers, 0.0 if dtype is uint8 else -reach, reach]
