"""Functions that work element by element."""

import math
import numbers
import warnings
from typing import Any

import numpy as onp

from mxnet._namespaces import Function
from mxnet._naming import named
from mxnet.numpy._calls import Operand, apply, is_operand, is_symbolic, not_an_array
from mxnet.numpy.multiarray import ndarray
from relight._engine import dtypes

__all__ = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh around bitwise_and bitwise_not bitwise_or
    bitwise_xor cbrt ceil clip copysign cos cosh deg2rad degrees divide equal exp expm1 fabs fix floor greater
    greater_equal hypot invert isfinite isinf isnan isneginf isposinf lcm ldexp less less_equal log log1p log2 log10
    logical_not maximum minimum mod multiply nan_to_num negative not_equal power rad2deg radians reciprocal remainder
    rint round round_ sign sin sinh sqrt square subtract tan tanh true_divide trunc
""".split()

_DEFAULT_OPTIONS = {"casting": "same_kind", "order": "K", "dtype": None, "subok": True, "where": True}


def is_number(value: Any) -> bool:
    """Whether this is a real number or a boolean, Python's or NumPy's."""
    return isinstance(value, int | float | onp.bool_ | numbers.Real)


def plain(number: Any) -> int | float:
    """Return a number as an operator's attribute takes it."""
    return int(number) if isinstance(number, int | onp.bool_ | numbers.Integral) else float(number)


def _check_options(name: str, options: dict[str, Any]) -> None:
    """Accept the options of NumPy's ufuncs at their defaults."""
    for key, value in options.items():
        if key not in _DEFAULT_OPTIONS:
            raise TypeError(f"{name}() got an unexpected keyword argument {key!r}.")
        if value is _DEFAULT_OPTIONS[key] or (isinstance(value, str) and value == _DEFAULT_OPTIONS[key]):
            continue
        if key == "dtype":
            onp.dtype(value)  # It raises TypeError for what is no dtype.
        if key == "casting" and value not in ("no", "equiv", "safe", "unsafe"):
            raise TypeError(f"{value!r} is not a casting rule.")
        raise NotImplementedError(f"{name} supports only {key}={_DEFAULT_OPTIONS[key]!r}.")


def _on_numbers(name: str, out: Any, *args: Any, **kwargs: Any) -> Any:
    """Leave a call without arrays to NumPy."""
    for value in args:
        if not is_number(value):
            raise not_an_array(name, value, "mx.np arrays and numbers")
    result = getattr(onp, name)(*args, **kwargs)
    if out is None:
        return result
    out[...] = result
    return out


def _named(function: Function, name: str, doc: str) -> Function:
    return named(function, __name__, name, f"Return {doc}, element by element.")


def _unary(name: str, doc: str, op: str = "", gives_bool: bool = False) -> Function:
    op_name = f"_npi_{op or name}"

    def function(x: Any, out: Operand | None = None, **kwargs: Any) -> Any:
        if kwargs:
            _check_options(name, kwargs)
        if gives_bool and isinstance(out, ndarray) and out.dtype != bool:
            raise TypeError(f"{name} gives booleans, but out is {out.dtype}.")
        return apply(op_name, x, out=out) if is_operand(x) else _on_numbers(name, out, x)

    return _named(function, name, doc)


def _counts_as_integer(scalar: float, array: Operand) -> bool:
    """Whether a float leaves integers their dtype. In MXNet any does so for arrays, and none for symbols."""
    if not (isinstance(array, ndarray) and scalar.is_integer()):
        return False
    dtype = array.handle.dtype
    return math.fabs(scalar) <= (dtypes.int64 if dtype is dtypes.bool_ else dtype).largest_count


def _holds_integers(array: object) -> bool:
    return isinstance(array, ndarray) and array.dtype.kind in "iu"


def _with_number(op_name: str, array: Operand, number: Any, out: Operand | None) -> Any:
    scalar = plain(number)
    is_int = isinstance(scalar, int) or _counts_as_integer(scalar, array)
    if not is_int and math.isfinite(scalar) and _holds_integers(array) and _holds_integers(out):
        warnings.warn(f"the result must be integers, so {scalar} counts as {int(scalar)}.", stacklevel=3)
        scalar, is_int = int(scalar), True
    return apply(op_name, array, scalar=scalar, is_int=is_int, out=out)


def _binary(name: str, doc: str, op: str = "", swapped: str = "") -> Function:
    """`swapped` is the operator that gives the same result from the operands in the other order, if not `op` itself."""
    op = op or name
    of_arrays, number_second, number_first = f"_npi_{op}", f"_npi_{op}_scalar", f"_npi_{swapped or op}_scalar"

    def function(x1: Any, x2: Any, out: Operand | None = None, **kwargs: Any) -> Any:
        if kwargs:
            _check_options(name, kwargs)
        if is_operand(x1):
            if is_operand(x2):
                return apply(of_arrays, x1, x2, out=out)
            if is_number(x2):
                return _with_number(number_second, x1, x2, out)
        elif is_operand(x2) and is_number(x1):
            return _with_number(number_first, x2, x1, out)
        return _on_numbers(name, out, *(each for each in (x1, x2) if not is_operand(each)))

    return _named(function, name, doc)


negative = _unary("negative", "`-x`")
reciprocal = _unary("reciprocal", "`1 / x`")
absolute = _unary("absolute", "the absolute value")
abs = _unary("abs", "the absolute value", "absolute")
fabs = _unary("fabs", "the absolute value", "absolute")
sign = _unary("sign", "-1, 0 or 1")
square = _unary("square", "the square")
sqrt = _unary("sqrt", "the square root")
cbrt = _unary("cbrt", "the cube root")
exp = _unary("exp", "the exponential")
expm1 = _unary("expm1", "`exp(x) - 1`, accurately near zero")
log = _unary("log", "the natural logarithm")
log2 = _unary("log2", "the base-2 logarithm")
log10 = _unary("log10", "the base-10 logarithm")
log1p = _unary("log1p", "`log(1 + x)`, accurately near zero")

sin = _unary("sin", "the sine")
cos = _unary("cos", "the cosine")
tan = _unary("tan", "the tangent")
arcsin = _unary("arcsin", "the inverse sine")
arccos = _unary("arccos", "the inverse cosine")
arctan = _unary("arctan", "the inverse tangent")
sinh = _unary("sinh", "the hyperbolic sine")
cosh = _unary("cosh", "the hyperbolic cosine")
tanh = _unary("tanh", "the hyperbolic tangent")
arcsinh = _unary("arcsinh", "the inverse hyperbolic sine")
arccosh = _unary("arccosh", "the inverse hyperbolic cosine")
arctanh = _unary("arctanh", "the inverse hyperbolic tangent")
degrees = _unary("degrees", "radians as degrees")
rad2deg = _unary("rad2deg", "radians as degrees", "degrees")
radians = _unary("radians", "degrees as radians")
deg2rad = _unary("deg2rad", "degrees as radians", "radians")

floor = _unary("floor", "the nearest integer that is not larger")
ceil = _unary("ceil", "the nearest integer that is not smaller")
trunc = _unary("trunc", "the nearest integer towards zero")
fix = _unary("fix", "the nearest integer towards zero")
rint = _unary("rint", "the nearest integer, with halves going down as in MXNet")

invert = _unary("invert", "`~x`", "bitwise_not")
bitwise_not = _unary("bitwise_not", "`~x`")
logical_not = _unary("logical_not", "whether `x` is zero", gives_bool=True)
isnan = _unary("isnan", "whether `x` is NaN", gives_bool=True)
isinf = _unary("isinf", "whether `x` is infinite", gives_bool=True)
isposinf = _unary("isposinf", "whether `x` is positive infinity", gives_bool=True)
isneginf = _unary("isneginf", "whether `x` is negative infinity", gives_bool=True)
isfinite = _unary("isfinite", "whether `x` is neither infinite nor NaN", gives_bool=True)

add = _binary("add", "`x1 + x2`")
subtract = _binary("subtract", "`x1 - x2`", swapped="rsubtract")
multiply = _binary("multiply", "`x1 * x2`")
true_divide = _binary("true_divide", "`x1 / x2`, in float32 for integers", swapped="rtrue_divide")
divide = _binary("divide", "`x1 / x2`, in float32 for integers", "true_divide", "rtrue_divide")
mod = _binary("mod", "`x1 % x2`, which has the sign of `x2`", swapped="rmod")
remainder = _binary("remainder", "`x1 % x2`, which has the sign of `x2`", "mod", "rmod")
power = _binary("power", "`x1 ** x2`", swapped="rpower")
maximum = _binary("maximum", "the larger operand")
minimum = _binary("minimum", "the smaller operand")
hypot = _binary("hypot", "`sqrt(x1 ** 2 + x2 ** 2)`")
arctan2 = _binary("arctan2", "the angle of the point `(x2, x1)`", swapped="rarctan2")
copysign = _binary("copysign", "`x1` with the sign of `x2`", swapped="rcopysign")
ldexp = _binary("ldexp", "`x1 * 2 ** x2`", swapped="rldexp")
lcm = _binary("lcm", "the least common multiple")
bitwise_and = _binary("bitwise_and", "`x1 & x2`")
bitwise_or = _binary("bitwise_or", "`x1 | x2`")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`")

equal = _binary("equal", "`x1 == x2`")
not_equal = _binary("not_equal", "`x1 != x2`")
greater = _binary("greater", "`x1 > x2`", swapped="less")
greater_equal = _binary("greater_equal", "`x1 >= x2`", swapped="less_equal")
less = _binary("less", "`x1 < x2`", swapped="greater")
less_equal = _binary("less_equal", "`x1 <= x2`", swapped="greater_equal")


def around(x: Any, decimals: int = 0, out: Operand | None = None) -> Any:
    """Round to `decimals` places, which may be negative. Halves go to the even neighbour."""
    if not is_operand(x):
        return _on_numbers("around", out, x, decimals)
    return apply("_npi_around", x, decimals=decimals, out=out)


round = round_ = around


def clip(a: Any, a_min: Any, a_max: Any, out: Operand | None = None) -> Any:
    """Limit the elements to a range. One of its bounds may be `None`."""
    if a_min is None and a_max is None:
        raise ValueError("clip needs a_min, a_max or both.")
    if is_operand(a_min) or is_operand(a_max) or not is_operand(a):
        raised = a if a_min is None else maximum(a, a_min, out if a_max is None else None)
        return raised if a_max is None else minimum(raised, a_max, out)
    low, high = -math.inf if a_min is None else a_min, math.inf if a_max is None else a_max
    return apply("_npi_clip", a, a_min=low, a_max=high, out=out)


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    """Replace NaN and the infinities, by default with zero and the largest numbers. Without `copy`, change `x`."""
    if not is_operand(x):
        return _on_numbers("nan_to_num", None, x, nan=nan, posinf=posinf, neginf=neginf)
    out = None if copy or is_symbolic(x) else x
    return apply("_npi_nan_to_num", x, copy=copy, nan=nan, posinf=posinf, neginf=neginf, out=out)
