"""NumPy's elementwise functions of one array. Most are classic operators under the names that its graphs use."""

from collections.abc import Callable

import torch
from torch import Tensor

from relight._core.ops import registry
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import DTypeError
from relight._core.types.specs import Slot, same_dtype
from relight._ops.elementwise.unary import keep_where_equal


def gives_bool(out: Slot) -> None:
    """The dtype rule of a predicate."""
    out.has_dtype(dtypes.bool_)


def check_integers(*slots: Slot) -> None:
    """Refuse floating-point inputs."""
    for slot in slots:
        if slot.dtype.is_float:
            raise DTypeError(f"{slot.name} must hold integers or booleans, but is {slot.dtype}.")


def _number_dtype(inputs: list[Slot], out: Slot) -> None:
    same_dtype(*inputs, out)
    if out.dtype is dtypes.bool_:
        raise DTypeError("x must hold numbers, not booleans. Convert it with astype.")


_SAME_AS_CLASSIC = """
    negative reciprocal sign square sqrt cbrt exp expm1 log log2 log10 log1p rint ceil floor trunc fix
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh degrees radians
"""
for _name in _SAME_AS_CLASSIC.split():
    registry.get(_name).respelled(f"_npi_{_name}", labels=("x",), dtype=_number_dtype)
registry.get("abs").respelled("_npi_absolute", "_npi_abs", labels=("x",), dtype=_number_dtype)


def _predicate(name: str, test: Callable[[Tensor], Tensor], what: str) -> None:
    def kernel(x: Tensor) -> Tensor:
        return test(x)

    doc = f"Return whether each element is {what}."
    Op(name, kernel, doc=doc, dtype=gives_bool, no_gradient=True, exact_dtypes=True, fresh=True)


_predicate("_npi_logical_not", torch.logical_not, "zero")
_predicate("_npi_isnan", torch.isnan, "NaN")
_predicate("_npi_isinf", torch.isinf, "infinite")
_predicate("_npi_isposinf", torch.isposinf, "positive infinity")
_predicate("_npi_isneginf", torch.isneginf, "negative infinity")
_predicate("_npi_isfinite", torch.isfinite, "neither infinite nor NaN")


def _bits_dtype(x: Slot, out: Slot) -> None:
    same_dtype(x, out)
    check_integers(x)


@op("_npi_bitwise_not", dtype=_bits_dtype, no_gradient=True, fresh=True)
def bitwise_not(x: Tensor) -> Tensor:
    """Invert each bit of integers, or negate booleans."""
    return ~x


@op("_npi_around", dtype=_number_dtype, no_gradient=True, widen="always")
def around(x: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, which may be negative. Halves go to the even neighbour."""
    if x.is_floating_point():
        rounded = x.round(decimals=decimals)
        # Scaling overflows when there are no digits that far right, or that far left.
        return torch.where(rounded.isfinite() | ~x.isfinite(), rounded, x if decimals > 0 else 0)
    if decimals >= 0 or decimals < -18:
        return x * (decimals >= 0)
    unit = 10**-decimals
    below, rest = x.long() // unit, x.long() % unit
    return (below + (2 * rest + below % 2 > unit)) * unit


@op("_npi_nan_to_num", fresh=True)
def nan_to_num(
    data: Tensor, *, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the largest numbers. `copy` is only a hint."""
    return data.nan_to_num(nan, posinf, neginf)


@nan_to_num.gradient("data")
def _(grad: Value, data: Value) -> Value:
    zero_if_finite = data - data
    return keep_where_equal(grad, zero_if_finite, zero_if_finite)
