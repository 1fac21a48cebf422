"""NumPy's elementwise functions of two operands, and `where`. Arrays broadcast, and their dtypes may differ."""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import Op, op
from relight._core.ops.plan import convert
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.devices import exact_divisor, moved_beside
from relight._core.types.dtypes import DType
from relight._core.types.errors import DTypeError
from relight._core.types.shapes import broadcast_shapes
from relight._core.types.specs import Slot, Spec, same_dtype
from relight._ops.elementwise.binary import (
    ADD,
    HYPOT,
    MULTIPLY,
    POWER,
    QUOTIENT,
    REMAINDER,
    SUBTRACT,
    Binary,
    Rule,
    in_pieces,
    is_worth_pieces,
)
from relight._ops.elementwise.unary import sign, with_out
from relight._ops.internal.casts import in_dtype, scalar_tensor
from relight._ops.numpy.unary import check_integers, gives_bool


def common_dtype(first: DType, second: DType) -> DType:
    """Return the dtype in which two arrays combine. As in MXNet, no integer makes a float wider."""
    # int8 and uint8 need int16, which MXNet lacks.
    return dtypes.BY_TORCH.get(torch.promote_types(first.torch, second.torch), dtypes.int32)


def floating(dtype: DType) -> DType:
    """Return the dtype of a result that has fractions."""
    return dtype if dtype.is_float else dtypes.float32


def as_dtype_of(model: Value, value: Any) -> Any:
    """Within a rule, give a value another's dtype. A number stays as it is."""
    return in_dtype(value, model.dtype) if isinstance(value, Value) else value


def _broadcast_shape(inputs: list[Slot], out: Slot) -> None:
    out.has_shape(functools.reduce(broadcast_shapes, [slot.shape for slot in inputs]))


def promoted_dtype(inputs: list[Slot], out: Slot) -> None:
    """Combine the last two inputs' dtypes. One that is open, such as a new parameter's, follows the other."""
    lhs, rhs = inputs[-2:]
    if lhs.facts.dtype and rhs.facts.dtype:
        out.has_dtype(common_dtype(lhs.dtype, rhs.dtype))
    elif (known := lhs.facts.dtype or rhs.facts.dtype or out.dtype).is_float:
        lhs.has_dtype(known)
        rhs.has_dtype(known)
        out.has_dtype(known)


def _promoted_to_float(lhs: Slot, rhs: Slot, out: Slot) -> None:
    if lhs.facts.dtype and rhs.facts.dtype:
        out.has_dtype(floating(common_dtype(lhs.dtype, rhs.dtype)))
    else:
        promoted_dtype([lhs, rhs], out)


def _promoted_integers(lhs: Slot, rhs: Slot, out: Slot) -> None:
    check_integers(lhs, rhs)
    promoted_dtype([lhs, rhs], out)


def _in_out_grad_dtype(rule: Rule | None) -> Any:
    """Adapt a rule that expects its operands to have the output's dtype."""
    if rule is None:
        return None

    @functools.wraps(rule)
    def adapted(grad: Value, **operands: Any) -> Any:
        return rule(grad=grad, **{name: as_dtype_of(grad, value) for name, value in operands.items()})

    return adapted


def _define(
    name: str, function: Binary, dtype: Rule = promoted_dtype, scalars: Literal["none", "right", "both"] = "right"
) -> Op:
    """Define `_npi_<name>` for two arrays, and its spellings with a number on the sides that `scalars` names."""
    compute = with_out(function.compute)

    def kernel(lhs: Tensor, rhs: Tensor, *, result: Spec, into: Tensor | None = None) -> Tensor:
        if not lhs.dtype is rhs.dtype is result.dtype.torch:
            lhs, rhs = lhs.to(result.dtype.torch), rhs.to(result.dtype.torch)
        return compute(lhs, rhs, out=into)

    function = replace(
        function, lhs_rule=_in_out_grad_dtype(function.lhs_rule), rhs_rule=_in_out_grad_dtype(function.rhs_rule)
    )
    if scalars != "none":
        function.with_scalar(f"_npi_{name}_scalar")
    if scalars == "both":
        function.with_scalar(f"_npi_r{name}_scalar", scalar_first=True)
    return function.of_arrays(f"_npi_{name}", kernel, shape=_broadcast_shape, dtype=dtype, elementwise=True)


_define("add", ADD)
_define("subtract", SUBTRACT, scalars="both")
_define("multiply", MULTIPLY)
_define("mod", REMAINDER, scalars="both")
_define("power", POWER, scalars="both")
_define("hypot", HYPOT, _promoted_to_float, scalars="none")
_define("true_divide", replace(QUOTIENT, compute=torch.div), _promoted_to_float, scalars="none")


@op("_npi_true_divide_scalar", dtype=lambda data, out: out.has_dtype(floating(data.dtype)), fusible=True)
def true_divide_scalar(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True, into: Tensor | None = None) -> Tensor:
    """Return `data / scalar`. Integers give float32, whatever `is_int` says."""
    if is_worth_pieces(data):
        return in_pieces(functools.partial(true_divide_scalar.kernel, scalar=scalar), data)
    return torch.div(data, exact_divisor(data, float(scalar)), out=into)


@op("_npi_rtrue_divide_scalar", dtype=true_divide_scalar.dtype, fusible=True)
def rtrue_divide_scalar(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True, into: Tensor | None = None) -> Tensor:
    """Return `scalar / data`. Integers give float32, whatever `is_int` says."""
    return torch.div(float(scalar), data, out=into)


true_divide_scalar.lowers(lambda data, scalar: data / scalar if data.dtype.is_float else None)
rtrue_divide_scalar.lowers(lambda data, scalar: scalar / data if data.dtype.is_float else None)
true_divide_scalar.gradient("data")(lambda grad, scalar: grad / scalar)
rtrue_divide_scalar.gradient("data")(lambda grad, data, out: -grad * (out / as_dtype_of(out, data)))


def _ldexp(lhs: Tensor, rhs: Tensor) -> Tensor:
    # In float64, because the power alone can overflow where the product does not.
    return convert(lhs.double() * rhs.double().exp2(), torch.result_type(lhs, rhs))


def _ldexp_rule(grad: Value, rhs: Value | Scalar) -> Value:
    if isinstance(rhs, Value):
        return grad * 2**rhs
    return grad * (math.inf if rhs >= sys.float_info.max_exp else 2.0**rhs)  # Python would raise an OverflowError.


def _copysign(lhs: Tensor, rhs: Tensor) -> Tensor:
    return lhs.copysign(rhs) if lhs.is_floating_point() else torch.where(rhs < 0, -lhs.abs(), lhs.abs())


def _copysign_rule(grad: Value, lhs: Value, out: Value) -> Value:
    # At zero, take the slope to its right.
    return grad * (2 * (lhs * sign(out) >= 0) - 1)


_COPYSIGN = Binary("copysign({}, {})", _copysign, _copysign_rule, lambda grad: None)
_LDEXP = Binary("{} * 2 ** {}", _ldexp, _ldexp_rule, lambda grad, out: grad * out * math.log(2))
_ARCTAN2 = Binary(
    "arctan2({}, {})",
    torch.atan2,
    lambda grad, lhs, rhs: grad * rhs / (lhs * lhs + rhs * rhs),
    lambda grad, lhs, rhs: -grad * lhs / (lhs * lhs + rhs * rhs),
)
_define("copysign", _COPYSIGN, scalars="both")
_define("ldexp", _LDEXP, scalars="both")
_define("arctan2", _ARCTAN2, _promoted_to_float, scalars="both")


def _integer_scalar_dtype(data: Slot, out: Slot, scalar: Scalar) -> None:
    same_dtype(data, out)
    check_integers(data)
    if scalar % 1:
        raise DTypeError(f"scalar must be an integer, not {scalar}.")


def _on_integers(name: str, doc: str, compute: Callable[[Tensor, Tensor], Tensor]) -> None:
    def with_scalar(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True) -> Tensor:
        return compute(data, data.new_full((), int(scalar), dtype=torch.int64).to(data.dtype))

    _define(name, Binary(doc, compute), _promoted_integers, scalars="none")
    doc = f"Return `{doc.format('data', 'scalar')}`."
    Op(f"_npi_{name}_scalar", with_scalar, doc=doc, dtype=_integer_scalar_dtype, no_gradient=True, fresh=True)


_on_integers("lcm", "lcm({}, {})", torch.lcm)
_on_integers("bitwise_and", "{} & {}", torch.bitwise_and)
_on_integers("bitwise_or", "{} | {}", torch.bitwise_or)
_on_integers("bitwise_xor", "{} ^ {}", torch.bitwise_xor)


def _comparison(name: str, symbol: str, test: Callable[[Tensor, Any], Tensor]) -> None:
    def of_arrays(lhs: Tensor, rhs: Tensor) -> Tensor:
        return test(lhs, rhs) if lhs.dtype is rhs.dtype else test(lhs.double(), rhs.double())

    def with_scalar(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True) -> Tensor:
        if data.is_floating_point():
            return test(data, float(scalar))
        if is_worth_pieces(data):
            return in_pieces(functools.partial(with_scalar, scalar=scalar), data)
        # Beside integers the number is neither truncated nor wrapped around, whatever `is_int` says.
        is_exact = abs(scalar) < 2**63 and not scalar % 1
        return test(data.long(), int(scalar)) if is_exact else test(data.double(), float(scalar))

    common: dict[str, Any] = {"dtype": gives_bool, "no_gradient": True, "exact_dtypes": True, "fresh": True}
    Op(f"_npi_{name}", of_arrays, doc=f"Return `lhs {symbol} rhs` as booleans.", shape=_broadcast_shape, **common)
    Op(f"_npi_{name}_scalar", with_scalar, doc=f"Return `data {symbol} scalar` as booleans.", **common)


_comparison("equal", "==", torch.eq)
_comparison("not_equal", "!=", torch.ne)
_comparison("greater", ">", torch.gt)
_comparison("greater_equal", ">=", torch.ge)
_comparison("less", "<", torch.lt)
_comparison("less_equal", "<=", torch.le)


_CHOICE: dict[str, Any] = {"shape": _broadcast_shape, "no_gradient": ["condition"], "fresh": True}


def _beside(array: Tensor, scalar: Scalar) -> Tensor:
    return moved_beside(array, scalar_tensor(scalar, array.dtype))


@op("_npi_where", dtype=promoted_dtype, **_CHOICE)
def np_where(condition: Tensor, x: Tensor, y: Tensor, *, result: Spec) -> Tensor:
    """Choose from `x` where `condition` is not zero, and from `y` elsewhere. All three broadcast."""
    return torch.where(condition.bool(), x.to(result.dtype.torch), y.to(result.dtype.torch))


@op("_npi_where_lscalar", dtype=lambda x, out: same_dtype(x, out), **_CHOICE)
def scalar_where(condition: Tensor, x: Tensor, *, scalar: Scalar = 0) -> Tensor:
    """Choose `scalar` where `condition` is not zero, and from the array elsewhere."""
    return torch.where(condition.bool(), _beside(x, scalar), x)


@op("_npi_where_rscalar", dtype=lambda y, out: same_dtype(y, out), **_CHOICE)
def scalar_unless(condition: Tensor, y: Tensor, *, scalar: Scalar = 0) -> Tensor:
    """Choose from the array where `condition` is not zero, and `scalar` elsewhere."""
    return torch.where(condition.bool(), y, _beside(y, scalar))


@op("_npi_where_scalar2", dtype=lambda out: out.has_dtype(dtypes.float32), **_CHOICE)
def where_scalars(condition: Tensor, *, x: float = 0, y: float = 0) -> Tensor:
    """Choose the number `x` where `condition` is not zero, and the number `y` elsewhere."""
    return torch.where(condition.bool(), float(x), float(y))


@np_where.gradient("x")
@scalar_unless.gradient("y")
def _(grad: Value, condition: Value) -> Value:
    return scalar_unless(condition, grad)


@np_where.gradient("y")
@scalar_where.gradient("x")
def _(grad: Value, condition: Value) -> Value:
    return scalar_where(condition, grad)
