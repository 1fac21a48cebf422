"""Arithmetic, comparisons, activations and casts."""

import math
from typing import Any

import torch

from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._export.source.literals import cast, keywords, listing, literal, number
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import converted, in_dtype, shape_of, truth
from relight._export.source.translation import Translator
from relight._ops.elementwise.activations import slope_shape

# Functions of one array.

_SAME_NAMES = "abs sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p sin cos tan sinh cosh erf erfinv sign"
_UNARY = {
    **{name: f"torch.{name}({{0}})" for name in f"{_SAME_NAMES} floor ceil trunc".split()},
    **{f"arc{name}": f"torch.a{name}({{0}})" for name in "sin cos tan sinh cosh tanh".split()},
    "negative": "-{0}",
    "square": "{0} ** 2",
    "cbrt": "torch.sign({0}) * torch.abs({0}) ** (1 / 3)",
    "rcbrt": "torch.sign({0}) / torch.abs({0}) ** (1 / 3)",
    "degrees": "torch.rad2deg({0})",
    "radians": "torch.deg2rad({0})",
    "gammaln": "torch.lgamma({0})",
    "gamma": "gamma_function({0})",
    "round": "round_half_away({0})",
    "_round_even": "torch.round({0})",
    "rint": "torch.ceil({0} - 0.5)",
    "_contrib_round_ste": "{0} + (round_half_away({0}) - {0}).detach()",
    "_contrib_sign_ste": "torch.sign({0}).detach() + ({0} - {0}.detach())",
}


def _unary(name: str, formula: str) -> None:
    @template(name)
    def _(inputs: list[Value], out: Value) -> str:
        if out.dtype.is_float or name in ("abs", "negative", "square", "sign"):
            return formula.format(inputs[0])
        return cast(formula.format(cast(inputs[0], dtypes.float64)), out.dtype)


for _name, _formula in _UNARY.items():
    _unary(_name, _formula)
for _name in "isnan", "isinf", "isposinf", "isneginf", "isfinite":
    template(f"_npi_{_name}")(lambda x, call: f"torch.{call.op.name.removeprefix('_npi_')}({x})")

template("_npi_bitwise_not")(lambda x: f"~{x}")
template("_contrib_quadratic")(
    lambda data, a, b, c: f"{literal(a)} * {data} ** 2 + {literal(b)} * {data} + {literal(c)}"
)
template("_contrib_div_sqrt_dim")(lambda data: f"{data} / {data}.size(-1) ** 0.5")


@template("_npi_around")
def _(x: Value, decimals: int) -> str:
    text = f"torch.round({x if x.dtype.is_float else cast(x, dtypes.float64)}{keywords(decimals=(decimals, 0))})"
    return text if x.dtype.is_float else cast(text, x.dtype)


@template("_npi_nan_to_num")
def _(data: Value, nan: float, posinf: float | None, neginf: float | None) -> str:
    return f"torch.nan_to_num({data}, {listing(map(literal, (nan, posinf, neginf)))})"


@template("logical_not _npi_logical_not")
def _(code: Translator, inputs: list[Value], out: Value) -> Value:
    return converted(code, f"~{truth(inputs[0])}", dtypes.bool_, out, "mask")


@template("clip")
def _(code: Translator, data: Value, a_min: float, a_max: float) -> str:
    if (a_min, a_max) == (0, 6) and data.dtype.is_float:
        return code.activation("nn.ReLU6", data)
    largest = torch.finfo(data.dtype.torch).max if data.dtype.is_float else data.dtype.largest_count
    bounds = {"min": a_min if a_min > -largest else None, "max": a_max if a_max < largest else None}
    given = [f"{name}={number(bound, data.dtype)}" for name, bound in bounds.items() if bound is not None]
    return f"{data}.clamp({listing(given)})" if given else f"{data}.clone()"


# Activations.

_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus", "softsign": "Softsign"}
template("relu sigmoid tanh softsign")(
    lambda code, inputs, call: code.activation(f"nn.{_ACTIVATIONS[call.op.name.split('_')[-1]]}", inputs[0])
)
template("Activation")(lambda code, data, act_type: code.activation(f"nn.{_ACTIVATIONS[act_type]}", data))


@template("LeakyReLU")
def _(
    code: Translator,
    data: Value,
    gamma: Value | None,
    act_type: str,
    slope: float,
    lower_bound: float,
    upper_bound: float,
) -> str:
    if gamma is None:
        match act_type:
            case "leaky":
                return f"{code.layer('nn.LeakyReLU', negative_slope=slope)}({data})"
            case "elu":
                return f"{code.layer('nn.ELU', alpha=slope)}({data})"
            case "rrelu":
                return f"{code.layer('nn.RReLU', lower=lower_bound, upper=upper_bound)}({data})"
        return code.activation(f"nn.{act_type.upper()}", data)
    if gamma.ndim == 1 and (data.ndim > 1 or gamma.shape == (1,)):
        if gamma.weight:
            return f"{code.layer('nn.PReLU', {'weight': gamma.weight}, num_parameters=gamma.shape[0])}({data})"
        return f"F.prelu({data}, {gamma})"
    added = len(slope_shape(gamma.shape, data.shape)) - gamma.ndim
    slopes = f"{gamma}[...{', None' * added}]" if added else gamma
    return f"torch.where({data} > 0, {data}, {data} * {slopes})"


@template("hard_sigmoid")
def _(code: Translator, data: Value, alpha: float, beta: float) -> str:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5:
        return code.activation("nn.Hardsigmoid", data)
    return f"({literal(alpha)} * {data} + {literal(beta)}).clamp(0, 1)"


@template("smooth_l1")
def _(data: Value, scalar: float) -> str:
    if not scalar:
        return f"{data} * 0"
    return f'F.smooth_l1_loss({data}, torch.zeros_like({data}), reduction="none", beta={literal(1 / scalar**2)})'


# Functions of two operands. Each has a formula, and its spellings for arrays, a number after and a number before.

_BINARY = [
    ("{} + {}", "elemwise_add broadcast_add _grad_add _npi_add", "_plus_scalar _npi_add_scalar", ""),
    (
        "{} - {}",
        "elemwise_sub broadcast_sub _npi_subtract",
        "_minus_scalar _npi_subtract_scalar",
        "_rminus_scalar _npi_rsubtract_scalar",
    ),
    ("{} * {}", "elemwise_mul broadcast_mul _npi_multiply", "_mul_scalar _npi_multiply_scalar", ""),
    (
        "{} / {}",
        "elemwise_div broadcast_div _npi_true_divide",
        "_div_scalar _npi_true_divide_scalar",
        "_rdiv_scalar _npi_rtrue_divide_scalar",
    ),
    ("{} % {}", "_mod broadcast_mod _npi_mod", "_mod_scalar _npi_mod_scalar", "_rmod_scalar _npi_rmod_scalar"),
    (
        "{} ** {}",
        "_power broadcast_power _npi_power",
        "_power_scalar _npi_power_scalar",
        "_rpower_scalar _npi_rpower_scalar",
    ),
    ("torch.maximum({}, {})", "_maximum broadcast_maximum", "", ""),
    ("torch.minimum({}, {})", "_minimum broadcast_minimum", "", ""),
    ("{}.clamp(min={})", "", "_maximum_scalar", ""),
    ("{}.clamp(max={})", "", "_minimum_scalar", ""),
    ("torch.hypot({}, {})", "_hypot broadcast_hypot _npi_hypot", "", ""),
    ("torch.sqrt({} ** 2 + {} ** 2)", "", "_hypot_scalar", ""),
    ("torch.atan2({}, {})", "_npi_arctan2", "", ""),
    ("torch.copysign({}, {})", "_npi_copysign", "_npi_copysign_scalar", ""),
    ("{} * 2.0 ** {}", "_npi_ldexp", "_npi_ldexp_scalar", "_npi_rldexp_scalar"),
    ("{} & {}", "_npi_bitwise_and", "_npi_bitwise_and_scalar", ""),
    ("{} | {}", "_npi_bitwise_or", "_npi_bitwise_or_scalar", ""),
    ("{} ^ {}", "_npi_bitwise_xor", "_npi_bitwise_xor_scalar", ""),
]
#: The numbers that leave the other operand as it is.
_NEUTRAL = {"{} + {}": 0, "{} - {}": 0, "{} * {}": 1, "{} / {}": 1, "{} ** {}": 1}


def _applied(formula: str, dtype: DType, lhs: str, rhs: str, may_be_zero: bool = True) -> str:
    if formula == "{} / {}" and not dtype.is_float:
        return f'torch.div({lhs}, {rhs}, rounding_mode="trunc")'
    return f"modulo({lhs}, {rhs})" if formula == "{} % {}" and may_be_zero else formula.format(lhs, rhs)


def _binary(formula: str, of_arrays: str, number_after: str, number_before: str) -> None:
    @template(of_arrays)
    def _(lhs: Value, rhs: Value, out: Value) -> str:
        return _applied(formula, out.dtype, in_dtype(lhs, out.dtype), in_dtype(rhs, out.dtype))

    @template(number_before)
    def _(data: Value, scalar: float, out: Value) -> str:
        return _applied(formula, out.dtype, number(scalar, out.dtype), in_dtype(data, out.dtype))

    @template(number_after)
    def _(code: Translator, data: Value, scalar: float, out: Value) -> Value:
        if data.dtype is not out.dtype:
            return code.emit(_applied(formula, out.dtype, in_dtype(data, out.dtype), number(scalar, out.dtype), False))
        if _NEUTRAL.get(formula) == scalar:
            return data
        if formula == "{} * {}" and data.fill is not None and data.twin and out.dtype.is_float:
            fill = data.fill * scalar
            return code.emit(f"torch.full_like({data.twin}, {number(fill, out.dtype)})", fill=fill, twin=data.twin)
        if formula == "{} % {}" and not scalar:
            return code.emit(f"torch.zeros_like({data})")
        # GluonCV passes `x * 0` to operators that read only its shape.
        twin = shape_of(data) if not scalar else None
        return code.emit(_applied(formula, out.dtype, f"{data}", number(scalar, out.dtype), False), twin=twin)


for _row in _BINARY:
    _binary(*_row)
template("add_n")(lambda args: " + ".join(map(format, args)) if args[1:] else args[0])


def _comparison(symbol: str, classic: str, numpy: str) -> None:
    @template(f"_{classic} broadcast_{classic} _npi_{numpy}")
    def _(code: Translator, lhs: Value, rhs: Value, out: Value) -> Value:
        return converted(code, f"{lhs} {symbol} {rhs}", dtypes.bool_, out, "mask")

    @template(f"_{classic}_scalar _npi_{numpy}_scalar")
    def _(code: Translator, data: Value, scalar: float, is_int: bool, out: Value) -> Value:
        is_truncated = is_int and out.dtype is not dtypes.bool_ and data.dtype is not dtypes.bool_
        operand = number(scalar, data.dtype if is_truncated else dtypes.float32)
        return converted(code, f"{data} {symbol} {operand}", dtypes.bool_, out, "mask")


def _logical(symbol: str, name: str) -> None:
    @template(f"_logical_{name} broadcast_logical_{name}")
    def _(code: Translator, lhs: Value, rhs: Value, out: Value) -> Value:
        return converted(code, f"{truth(lhs)} {symbol} {truth(rhs)}", dtypes.bool_, out, "mask")

    @template(f"_logical_{name}_scalar")
    def _(code: Translator, data: Value, scalar: float, out: Value) -> Value:
        return converted(code, f"{truth(data)} {symbol} {bool(scalar)}", dtypes.bool_, out, "mask")


for _symbol, _name in {"==": "equal", "!=": "not_equal", ">": "greater", ">=": "greater_equal"}.items():
    _comparison(_symbol, _name, _name)
_comparison("<", "lesser", "less")
_comparison("<=", "lesser_equal", "less_equal")
for _symbol, _name in {"&": "and", "|": "or", "^": "xor"}.items():
    _logical(_symbol, _name)


# Choices.


@template("where")
def _(condition: Value, x: Value, y: Value) -> str:
    rows = f"[:{', None' * (x.ndim - 1)}]" if condition.ndim < x.ndim else ""
    # One of the two must stay a tensor, to give the result its shape and dtype.
    first = f"{x}" if x.fill is None or y.fill is not None else number(x.fill, x.dtype)
    return f"torch.where({truth(condition)}{rows}, {first}, {y if y.fill is None else number(y.fill, y.dtype)})"


def _choice(condition: Value, *options: Any) -> str:
    return f"torch.where({truth(condition)}, {listing(options)})"


template("_npi_where")(lambda condition, x, y, out: _choice(condition, in_dtype(x, out.dtype), in_dtype(y, out.dtype)))
template("_npi_where_lscalar")(lambda condition, x, scalar: _choice(condition, number(scalar, x.dtype), x))
template("_npi_where_rscalar")(lambda condition, y, scalar: _choice(condition, y, number(scalar, y.dtype)))
template("_npi_where_scalar2")(lambda condition, x, y: _choice(condition, literal(float(x)), literal(float(y))))


# Copies and casts.

template("_copy _np_copy _copyto _identity_with_attr_like_rhs cast_storage")(lambda inputs: inputs[0])


@template("BlockGrad")
def _(code: Translator, data: Value) -> Value:
    return code.emit(f"{data}.detach()", twin=shape_of(data), exact=data.exact, fill=data.fill)


@template("_contrib_gradientmultiplier")
def _(data: Value, scalar: float) -> str:
    return f"{data}.detach() + {number(scalar, data.dtype)} * ({data} - {data}.detach())"


template("MakeLoss make_loss")(lambda data: data)


@template("IdentityAttachKLSparseReg")
def _(code: Translator, data: Value) -> Value:
    code.note("The penalty that IdentityAttachKLSparseReg added to the gradient is gone.")
    return data


@template("Cast amp_cast amp_multicast")
def _(code: Translator, inputs: list[Value], outs: list[Value]) -> list[Value]:
    def recast(data: Value, dtype: DType) -> Value:
        if data.exact and data.exact.dtype is dtypes.bool_:
            data = data.exact
        if data.dtype is dtype:
            return data
        is_exact = data.dtype is dtypes.bool_
        return code.emit(cast(data, dtype), data.hint, exact=data if is_exact else None)

    return [recast(data, out.dtype) for data, out in zip(inputs, outs, strict=True)]
