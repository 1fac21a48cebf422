"""Several elementwise calls as one kernel, which PyTorch's jiterator compiles with NVRTC.

The source is put together from the table below alone. Numbers are arguments of the kernel, so a new shape or
scalar compiles nothing, and no text from a file can become code.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.cuda import jiterator

from relight._core.types.dtypes import DType
from relight._core.types.specs import Spec
from relight._kernels.regions import Instruction, Region, fused, fused_outputs

_FUNCTIONS = """
    acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 rsqrt sin sinh sqrt tan tanh
    trunc
""".split()
_OPERATORS = {"add": "+", "sub": "-", "div": "/", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NORMAL_CDF = "T(0.5) * (1 + ::erf({x} * T(0.7071067811865476)))"
_NORMAL_PDF = "::exp(T(-0.5) * {x} * {x}) * T(0.3989422804014327)"

#: For each ATen function, its operands and its value.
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
    "leaky_relu_backward": ("grad x slope", "{x} > 0 ? {grad} : {mul}({grad}, {slope})"),
    "gelu_backward": ("grad x", f"{{mul}}({{grad}}, {_NORMAL_CDF} + {{x}} * {_NORMAL_PDF})"),
}


#: Half precision is computed in float32. Rounding after each step gives what the steps give one by one.
_ROUNDING = {torch.float16: "T(at::Half({}))", torch.bfloat16: "T(at::BFloat16({}))", torch.bool: "({}) != 0"}


def can_fuse(formula: Sequence[Instruction]) -> bool:
    """Whether the table has all of a formula's functions."""
    return all(each.function in _EXPRESSIONS for each in formula)


def source_of(region: Region, dtype: DType) -> tuple[str, dict[str, float]]:
    """Return a C++ function of the inputs, some constants and references to the outputs. Also the constants."""
    product = "__dmul_rn" if dtype.torch is torch.float64 else "__fmul_rn"
    inputs = [f"x{number}" for number in range(region.input_count)]
    values, lines, constants = list(inputs), list[str](), dict[str, float]()
    instructions, outputs = region.instructions(dtype)
    for function, operands, result in instructions:
        keys, expression = _EXPRESSIONS[function]
        names = {}
        for key, operand in zip(keys.split(), operands, strict=True):
            names[key] = values[operand] if isinstance(operand, int) else f"c{len(constants)}"
            if not isinstance(operand, int):
                constants[names[key]] = operand
        values.append(f"v{len(lines)}")
        value = _ROUNDING.get(result, "{}").format(f"T({expression.format(mul=product, **names)})")
        lines.append(f"T {values[-1]} = {value};")
    lines += [f"y{at} = {values[number]};" for at, number in enumerate(outputs)]
    parameters = [f"T {name}" for name in (*inputs, *constants)] + [f"T& y{at}" for at in range(len(outputs))]
    return f"template <typename T> void region({', '.join(parameters)}) {{ {' '.join(lines)} }}", constants


@cache
def _can_compile(device: torch.device) -> bool:
    """NVRTC may be missing, or too old for the card."""
    try:
        twice = jiterator._create_jit_fn("template <typename T> T twice(T x) { return x + x; }")
        twice(torch.ones(1, device=device))
    except (AssertionError, AttributeError, RuntimeError):
        return False
    return True


def _applies(out: Spec) -> bool:
    return out.device.is_gpu and _can_compile(out.device.to_torch())


@fused.faster(when=_applies, staged=True)
@fused_outputs.faster(when=_applies, staged=True)
def _(region: Region, out: Spec) -> Callable[..., Any]:
    source, constants = source_of(region, out.dtype)
    function: Any = jiterator._create_multi_output_jit_fn(source, len(region.outputs), **constants)
    return lambda *tensors: function(*tensors)  # It returns a lone output as it is.
