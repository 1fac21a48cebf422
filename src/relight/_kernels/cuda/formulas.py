"""An elementwise operator as a short list of C++ expressions.

No operator is defined a second time for this. Its plain kernel runs once on single elements, and each ATen call that it
makes is looked up in a table. If one is missing, the operator has no formula, and runs unfused.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.state.modes import Mode
from relight._core.system.aten_calls import AtenWatcher
from relight._core.types.dtypes import DType
from relight._core.types.specs import Spec

_FUNCTIONS = """
    acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 rsqrt sin sinh sqrt tan tanh
    trunc
""".split()
_OPERATORS = {"add": "+", "sub": "-", "div": "/", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NORMAL_CDF = "T(0.5) * (1 + ::erf({x} * T(0.7071067811865476)))"
_NORMAL_PDF = "::exp(T(-0.5) * {x} * {x}) * T(0.3989422804014327)"

#: For each ATen function, its first arguments and its value. Any further arguments must have their defaults.
#: Every value is a `T`, and truth is 0 or 1. `{mul}` is a product that the compiler may not merge into a later sum,
#: which would leave a remainder where `a * b - a * b` should be zero.
_EXPRESSIONS: dict[str, tuple[str, str]] = {
    **{name: ("x", f"::{name}({{x}})") for name in _FUNCTIONS},
    **{name: ("x y", f"{{x}} {symbol} {{y}}") for name, symbol in _OPERATORS.items()},
    "mul": ("x y", "{mul}({x}, {y})"),
    "neg": ("x", "-{x}"),
    "abs": ("x", "::fabs({x})"),
    "sign": ("x", "(0 < {x}) - ({x} < 0)"),
    "reciprocal": ("x", "1 / {x}"),
    "pow": (
        "x y",
        "{y} == 2 ? {mul}({x}, {x}) : {y} == 3 ? {mul}({x} * {x}, {x}) : "
        "{y} == T(0.5) && {x} > 0 ? ::sqrt({x}) : ::pow({x}, {y})",
    ),
    "maximum": ("x y", "{x} != {x} || {x} > {y} ? {x} : {y}"),
    "minimum": ("x y", "{x} != {x} || {x} < {y} ? {x} : {y}"),
    "clamp_min": ("x low", "{x} < {low} ? {low} : {x}"),
    "clamp": ("x low high", "({x} < {low} ? {low} : {x}) > {high} ? {high} : {x} < {low} ? {low} : {x}"),
    "where": ("test x y", "{test} != 0 ? {x} : {y}"),
    "logical_and": ("x y", "{x} != 0 && {y} != 0"),
    "logical_or": ("x y", "{x} != 0 || {y} != 0"),
    "logical_xor": ("x y", "({x} != 0) != ({y} != 0)"),
    "_to_copy": ("x", "{x}"),
    "sigmoid": ("x", "1 / (1 + ::exp(-{x}))"),
    "softplus": ("x beta limit", "{x} * {beta} > {limit} ? {x} : ::log1p(::exp({x} * {beta})) / {beta}"),
    "leaky_relu": ("x slope", "{x} > 0 ? {x} : {mul}({x}, {slope})"),
    "elu": ("x alpha scale", "{x} > 0 ? {mul}({x}, {scale}) : {mul}(::expm1({x}), {alpha} * {scale})"),
    "gelu": ("x", f"{{mul}}({{x}}, {_NORMAL_CDF})"),
    "threshold_backward": ("grad x limit", "{x} <= {limit} ? T(0) : {grad}"),
    "sigmoid_backward": ("grad y", "{mul}({grad} * (1 - {y}), {y})"),
    "tanh_backward": ("grad y", "{mul}({grad}, 1 - {y} * {y})"),
    "leaky_relu_backward": ("grad x slope is_result", "{x} > 0 ? {grad} : {mul}({grad}, {slope})"),
    "gelu_backward": ("grad x", f"{{mul}}({{grad}}, {_NORMAL_CDF} + {{x}} * {_NORMAL_PDF})"),
}


class Instruction(NamedTuple):
    """One ATen call. An operand is the number of an earlier value if it is an `int`, and otherwise a constant."""

    expression: str
    operands: dict[str, int | float]
    dtype: torch.dtype


#: The values are numbered from the inputs on, and the last is the result.
Formula = Sequence[Instruction]


def formula_of(plan: Plan) -> Formula | None:
    """Return a plan's formula, if it has one and its operands are dense arrays of one floating-point dtype."""
    out = plan.outputs[0]
    is_uniform = all(spec.dtype is out.dtype and spec.stype == "default" for spec in plan.inputs + plan.outputs)
    if not (plan.call.op.fusible and plan.is_pure and len(plan.outputs) == 1 and out.dtype.is_float and is_uniform):
        return None
    return _traced(plan.call, out.dtype, tuple(spec.ndim for spec in plan.inputs), plan.mode._replace(tuned=False))


@lru_cache(1024)
def _traced(call: Call, dtype: DType, ranks: tuple[int, ...], mode: Mode) -> Formula | None:
    plan = plan_for(call, tuple(Spec((1,) * rank, dtype) for rank in ranks), mode)
    samples = [torch.ones(spec.shape, dtype=dtype.torch, device="cpu") for spec in plan.inputs]
    tracer = _Tracer(samples)
    with tracer:
        result = plan.run(*samples)[0] if plan.many else plan.run(*samples)
    return tracer.instructions if tracer.is_complete and tracer.instructions and tracer.values[-1] is result else None


class _Tracer(AtenWatcher):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        #: A tensor that was changed in place is here again, under its new number.
        self.values = list(inputs)
        self.instructions: list[Instruction] = []
        self.is_complete = True
        self._dtypes = {torch.bool, inputs[0].dtype, torch.promote_types(inputs[0].dtype, torch.float32)}

    def saw(self, function: Any, arguments: dict[str, Any], result: Any) -> None:
        if all(self._number(each) is None for each in torch.utils._pytree.tree_leaves(arguments)):
            return  # It makes a constant.
        instruction = self._translate(function, arguments, result)
        if instruction is None:
            self.is_complete = False
        else:
            self.instructions.append(instruction)
            self.values.append(result)

    def _translate(self, function: Any, arguments: dict[str, Any], result: Any) -> Instruction | None:
        name = function.overloadpacket.__name__.removesuffix("_")
        if name not in _EXPRESSIONS or result.dtype not in self._dtypes:
            return None
        names, expression = _EXPRESSIONS[name]
        parameters = function._schema.arguments
        values = [arguments.get(each.name, each.default_value) for each in parameters]
        given = dict(zip(names.split(), values, strict=False))
        others = zip(parameters[len(given) :], values[len(given) :], strict=True)
        if name != "_to_copy" and any(value != each.default_value for each, value in others):
            return None
        if any(value is None for value in given.values()):
            return None
        # A comparison rounds its constant to the array's dtype. Arithmetic does not.
        compared = next(each.dtype for each in values if self._number(each) is not None)
        rounding = compared if result.dtype is torch.bool and compared.is_floating_point else torch.float64
        operands = {key: self._operand(value, rounding) for key, value in given.items()}
        return Instruction(expression, operands, result.dtype)

    def _operand(self, value: Any, rounding: torch.dtype) -> int | float:
        number = self._number(value)
        return float(torch.scalar_tensor(float(value), dtype=torch.float64).to(rounding)) if number is None else number

    def _number(self, value: Any) -> int | None:
        return next((at for at in reversed(range(len(self.values))) if self.values[at] is value), None)
