"""Elementwise functions of two operands.

MXNet spells each function up to four ways: for equal shapes, with broadcasting, with a scalar on the
right and with a scalar on the left. Here the mathematics is written once, and the spellings are made from it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.plan import convert
from relight._core.ops.value import Value
from relight._core.state import late_checks
from relight._core.system.exporting import has_values
from relight._core.types import dtypes
from relight._core.types.devices import exact_divisor, moved_beside
from relight._core.types.errors import MXNetError
from relight._core.types.shapes import broadcast_shapes
from relight._core.types.specs import Slot, Spec, same_dtype
from relight._ops.elementwise.unary import as_method, floor, log, logical_not, with_out

Rule = Callable[..., Any]


def broadcast_shape(lhs: Slot, rhs: Slot, out: Slot) -> None:
    """The shape rule of the canonical operators of two arrays."""
    out.has_shape(broadcast_shapes(lhs.shape, rhs.shape))


def _scalar_dtype(data: Slot, out: Slot, is_int: bool) -> None:
    known = data.facts.dtype
    if known is None or known.is_float or (is_int and known is not dtypes.bool_):
        same_dtype(data, out)
    else:
        out.has_dtype(dtypes.int64 if is_int else dtypes.float64)


def _operands(data: Tensor, scalar: Scalar, is_int: bool) -> tuple[Tensor, Tensor]:
    """Return the array and the scalar as tensors. Beside an integer array, a scalar is truncated first."""
    if not data.is_floating_point():
        if is_int and -(2**63) <= scalar < 2**63:
            return data.long(), moved_beside(data, torch.scalar_tensor(int(scalar), dtype=torch.int64))
        data = data.double()
    make = _float_operand if has_values(data) else _float_operand.__wrapped__  # The tracer's tensors must not be kept.
    return data, make(scalar, math.copysign(1, scalar), data.dtype)


_PIECE = 1 << 18


def is_worth_pieces(data: Tensor) -> bool:
    """Whether these are many integers in main memory. Widened all at once, they would take many times their size."""
    return not data.is_floating_point() and has_values(data) and data.is_cpu and data.numel() > _PIECE


def in_pieces(function: Callable[..., Tensor], *operands: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Apply an elementwise function to one run of elements after another. The operands have one shape."""
    out = None
    for at, pieces in enumerate(zip(*[each.reshape(-1).split(_PIECE) for each in operands], strict=True)):
        result = function(*pieces)
        out = operands[0].new_empty(operands[0].shape, dtype=dtype or result.dtype) if out is None else out
        out.view(-1)[at * _PIECE : (at + 1) * _PIECE] = convert(result, out.dtype)
    assert out is not None
    return out


@lru_cache(1024)
def _float_operand(scalar: Scalar, _sign: float, beside: torch.dtype) -> Tensor:
    """The sign tells the zeros apart. Beside float32, the scalar is rounded now, or PyTorch would at every call."""
    operand = torch.scalar_tensor(scalar, dtype=torch.float64)
    return operand.float() if beside is torch.float32 else operand


@dataclass
class Binary:
    """A function of `lhs` and `rhs`, and its rules. In a rule, either operand may be a Python number."""

    doc: str
    compute: Callable[..., Tensor]
    lhs_rule: Rule | None = None
    rhs_rule: Rule | None = None
    #: Whether the rules apply to integers too. If not, their gradient is zero.
    for_integers: bool = True
    #: What its spellings are lowered to: for two arrays, and for a number on the left or on the right.
    canonical: dict[str, Op] = field(default_factory=dict)

    def same_shape(self, name: str, *aliases: str, **properties: Any) -> Op:
        """Define the spelling for two arrays of one shape."""
        plain, aimed = as_method(self.compute), with_out(self.compute)

        def kernel(lhs: Tensor, rhs: Tensor, *, into: Tensor | None = None) -> Tensor:
            return plain(lhs, rhs) if into is None else aimed(lhs, rhs, out=into)

        return self.of_arrays(name, kernel, *aliases, elementwise=True, **properties)

    def of_arrays(self, name: str, kernel: Rule, *aliases: str, **properties: Any) -> Op:
        """Define a spelling for two arrays from its kernel."""
        defined = self._define(name, aliases, kernel, self.doc.format("lhs", "rhs"), **properties)
        if self.lhs_rule and self.rhs_rule:
            self._add_rule(defined, "lhs", self.lhs_rule, {})
            self._add_rule(defined, "rhs", self.rhs_rule, {})
        return self._lowered_to("arrays", defined)

    def broadcasting(self, name: str, *aliases: str) -> Op:
        """Define the spelling for two arrays that broadcast."""
        self.canonical["arrays"] = defined = self.same_shape(name, *aliases, shape=broadcast_shape)
        defined.lowering = None
        return defined

    def with_scalar(self, name: str, *aliases: str, scalar_first: bool = False) -> Op:
        """Define the spelling for an array and a number."""
        compute = with_out(self.compute)

        def kernel(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True, into: Tensor | None = None) -> Tensor:
            if is_worth_pieces(data):
                dtype = data.dtype if is_int and data.dtype is not torch.bool else None
                return in_pieces(partial(kernel, scalar=scalar, is_int=is_int), data, dtype=dtype)
            data, number = _operands(data, scalar, is_int)
            result = compute(number, data, out=into) if scalar_first else compute(data, number, out=into)
            # Two operands without axes would give the scalar's dtype.
            return result if result.dtype is data.dtype else result.to(data.dtype)

        names = ("scalar", "data") if scalar_first else ("data", "scalar")
        defined = self._define(
            name, aliases, kernel, self.doc.format(*names), dtype=_scalar_dtype, elementwise=True, arguments=["scalar"]
        )
        if rule := self.rhs_rule if scalar_first else self.lhs_rule:
            self._add_rule(defined, "data", rule, dict(zip(("lhs", "rhs"), names, strict=True)))
        side = "left" if scalar_first else "right"
        return defined if self.canonical.setdefault(side, defined) is defined else self._lowered_to(side, defined)

    def _lowered_to(self, kind: str, defined: Op) -> Op:
        @defined.lowers
        def _(inputs: list[Value], out: Spec, call: Call) -> Value | None:
            # The spellings differ in how they promote dtypes.
            is_alike = out.dtype.is_float and all(value.dtype is out.dtype for value in inputs)
            return self.canonical[kind](*inputs, **call.attrs) if is_alike and kind in self.canonical else None

        return defined

    def _add_rule(self, defined: Op, name: str, rule: Rule, rename: dict[str, str]) -> None:
        defined.gradient(name, when=self.for_integers or (lambda out: out.dtype.is_float), rename=rename)(rule)
        if not self.for_integers:
            defined.gradient(name, when=lambda out: not out.dtype.is_float)(lambda grad: None)

    def _define(self, name: str, aliases: tuple[str, ...], kernel: Rule, doc: str, **properties: Any) -> Op:
        doc, no_gradient = f"Return `{doc}`.", self.lhs_rule is None or ()
        return Op(name, kernel, aliases=aliases, doc=doc, no_gradient=no_gradient, **properties)


def _check_divisors(has_zero: bool) -> None:
    if has_zero:
        raise MXNetError("ZeroDivisionError: an integer was divided by zero.")


def _divide(lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.is_floating_point():
        return lhs / exact_divisor(lhs, rhs)
    if is_worth_pieces(lhs) and lhs.shape == rhs.shape:
        return in_pieces(_divide, lhs, rhs)
    if lhs.is_cuda and has_values(lhs) and lhs.numel():  # CUDA gives some number, where a CPU raises.
        is_zero = rhs == 0
        late_checks.postpone(_check_divisors, is_zero.any())
        rhs = rhs.masked_fill(is_zero, 1)
    # The smallest integer divided by -1 overflows, and x86 kills the process for it.
    return torch.where(rhs == -1, -lhs, torch.div(lhs, torch.where(rhs == -1, 1, rhs), rounding_mode="trunc"))


def _modulo(lhs: Tensor, rhs: Tensor) -> Tensor:
    if is_worth_pieces(lhs) and lhs.shape == rhs.shape:
        return in_pieces(_modulo, lhs, rhs)
    rhs = moved_beside(lhs, rhs)
    always_zero = rhs == 0 if rhs.is_floating_point() else (rhs == 0) | (rhs.long() == -1)
    return torch.where(always_zero, 0, torch.remainder(lhs, torch.where(always_zero, 1, rhs)))


def _truth(test: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda lhs, rhs: test(lhs, rhs).to(torch.result_type(lhs, rhs))


def _is_zero(operand: Value | Scalar) -> Any:
    return logical_not(operand) if isinstance(operand, Value) else int(operand == 0)


def _power_base_rule(grad: Value, lhs: Value, rhs: Value | Scalar) -> Value | None:
    # x ** 0 is constant, but at x = 0 the formula would give 0 * inf.
    if not isinstance(rhs, Value):
        return grad * rhs * lhs ** (rhs - 1) if rhs else None
    return grad * rhs * lhs ** (rhs - 1 + _is_zero(lhs) * _is_zero(rhs))


def _power_exponent_rule(grad: Value, lhs: Value | Scalar, out: Value) -> Value:
    base = lhs + _is_zero(lhs)  # 0 ** y is constant too, and log(1) says so.
    return grad * out * (log(base) if isinstance(base, Value) else math.log(base) if base > 0 else math.nan)


def _modulo_divisor_rule(grad: Value, lhs: Value | Scalar, rhs: Value, out: Value) -> Value:
    return -grad * floor((lhs - out) / (rhs + _is_zero(rhs)) + 0.5) * logical_not(_is_zero(rhs))


ADD = Binary("{} + {}", torch.add, lambda grad: grad, lambda grad: grad)
add = ADD.same_shape("elemwise_add", "_Plus", "_add", "_plus")
broadcast_add = ADD.broadcasting("broadcast_add", "broadcast_plus")
ADD.same_shape("_grad_add")
ADD.with_scalar("_plus_scalar", "_PlusScalar")

SUBTRACT = Binary("{} - {}", torch.sub, lambda grad: grad, lambda grad: -grad)
SUBTRACT.same_shape("elemwise_sub", "_Minus", "_minus", "_sub")
broadcast_sub = SUBTRACT.broadcasting("broadcast_sub", "broadcast_minus")
SUBTRACT.with_scalar("_minus_scalar", "_MinusScalar")
SUBTRACT.with_scalar("_rminus_scalar", "_RMinusScalar", scalar_first=True)

MULTIPLY = Binary("{} * {}", torch.mul, lambda grad, rhs: grad * rhs, lambda grad, lhs: grad * lhs)
MULTIPLY.same_shape("elemwise_mul", "_Mul", "_mul")
broadcast_mul = MULTIPLY.broadcasting("broadcast_mul")
MULTIPLY.with_scalar("_mul_scalar", "_MulScalar")

QUOTIENT = Binary("{} / {}", _divide, lambda grad, rhs: grad / rhs, lambda grad, rhs, out: -grad * (out / rhs))
QUOTIENT.same_shape("elemwise_div", "_Div", "_div")
QUOTIENT.broadcasting("broadcast_div")
QUOTIENT.with_scalar("_div_scalar", "_DivScalar")
QUOTIENT.with_scalar("_rdiv_scalar", "_RDivScalar", scalar_first=True)

REMAINDER = Binary("{} % {}", _modulo, lambda grad: grad, _modulo_divisor_rule, for_integers=False)
REMAINDER.same_shape("_mod", "_Mod")
REMAINDER.broadcasting("broadcast_mod")
REMAINDER.with_scalar("_mod_scalar", "_ModScalar")
REMAINDER.with_scalar("_rmod_scalar", "_RModScalar", scalar_first=True)

POWER = Binary("{} ** {}", torch.pow, _power_base_rule, _power_exponent_rule)
POWER.same_shape("_power", "_Power")
POWER.broadcasting("broadcast_power")
POWER.with_scalar("_power_scalar", "_PowerScalar")
POWER.with_scalar("_rpower_scalar", "_RPowerScalar", scalar_first=True)

# In a tie, the left operand gets the gradient.
_MAXIMUM = Binary(
    "max({}, {})", torch.maximum, lambda grad, lhs, rhs: grad * (lhs >= rhs), lambda grad, lhs, rhs: grad * (lhs < rhs)
)
_MAXIMUM.same_shape("_maximum", "_Maximum")
_MAXIMUM.broadcasting("broadcast_maximum", "_npi_maximum")
_MAXIMUM.with_scalar("_maximum_scalar", "_MaximumScalar", "_npi_maximum_scalar")

_MINIMUM = Binary(
    "min({}, {})", torch.minimum, lambda grad, lhs, rhs: grad * (lhs <= rhs), lambda grad, lhs, rhs: grad * (lhs > rhs)
)
_MINIMUM.same_shape("_minimum", "_Minimum")
_MINIMUM.broadcasting("broadcast_minimum", "_npi_minimum")
_MINIMUM.with_scalar("_minimum_scalar", "_MinimumScalar", "_npi_minimum_scalar")

HYPOT = Binary(
    "hypot({}, {})",
    lambda lhs, rhs: torch.hypot(lhs, rhs) if lhs.is_floating_point() else torch.hypot(lhs.double(), rhs.double()),
    lambda grad, lhs, out: grad * (lhs / out),
    lambda grad, rhs, out: grad * (rhs / out),
)
HYPOT.same_shape("_hypot", "_Hypot")
HYPOT.broadcasting("broadcast_hypot")
HYPOT.with_scalar("_hypot_scalar", "_HypotScalar", "_npi_hypot_scalar")


def _predicate(name: str, symbol: str, test: Callable[[Tensor, Tensor], Tensor]) -> Op:
    function, old_name = Binary(f"{{}} {symbol} {{}}", _truth(test)), name.title()
    function.same_shape(f"_{name}", f"_{old_name}")
    function.with_scalar(f"_{name}_scalar", f"_{old_name.replace('_', '')}Scalar")
    return function.broadcasting(f"broadcast_{name}")


equal = _predicate("equal", "==", torch.eq)
not_equal = _predicate("not_equal", "!=", torch.ne)
_predicate("greater", ">", torch.gt)
_predicate("greater_equal", ">=", torch.ge)
_predicate("lesser", "<", torch.lt)
_predicate("lesser_equal", "<=", torch.le)
_predicate("logical_and", "and", torch.logical_and)
_predicate("logical_or", "or", torch.logical_or)
_predicate("logical_xor", "xor", torch.logical_xor)


@op("add_n", "ElementWiseSum", counted_by="num_args", fusible=True, widen="always")
def add_n(*args: Tensor) -> Tensor:
    """Return the sum of any number of arrays of one shape."""
    return reduce(Tensor.add_, args[2:], args[0] + args[1]) if len(args) > 1 else args[0]


@add_n.gradient("args")
def _(grad: Value, args: list[Spec]) -> list[Value]:
    return [grad] * len(args)


add_n.lowers(lambda args, out: None if out.dtype.is_half else reduce(broadcast_add, args))  # That would round each sum.
