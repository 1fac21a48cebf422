"""Functions of tensors. None of them is recorded for `autograd`."""

import math
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight._engine import ArgumentError, as_number, normalize_axes
from relight._engine.operators import contract
from singa import singa_wrap as wrap
from singa._checks import require
from singa._formulas import elementwise, shapes
from singa._formulas.elementwise import Formula
from singa.singa_wrap import Device
from singa.singa_wrap._tensor import combine, evaluate
from singa.tensor._tensor import Tensor, float16, float32, int32, operand


def from_raw_tensor(t: wrap.Tensor) -> Tensor:
    """Return a tensor that shares a raw tensor's storage."""
    return Tensor(data=t)


def from_raw_tensors(tt: Iterable[wrap.Tensor]) -> list[Tensor]:
    """Return a tensor for each raw one."""
    return [Tensor(data=raw) for raw in tt]


def _call_singa_func(_singa_func: Callable[..., wrap.Tensor], *args: Any) -> Tensor:
    """Wrap a raw function's result. SINGA's own tests and examples call this."""
    return Tensor(data=_singa_func(*args))


def from_numpy(np_array: NDArray[Any], dev: Device | None = None) -> Tensor:
    """Make a tensor by copying a NumPy array.

    Args:
        np_array: The array. Integers and booleans become int32, and floats other than float16 become float32.
        dev: A device from `singa.device`. The default is the host.

    Example:
        >>> import numpy as np
        >>> from singa import tensor
        >>> x = tensor.from_numpy(np.ones((2, 3)))
        >>> x.shape, x.dtype == tensor.float32
        ((2, 3), True)
    """
    require(isinstance(np_array, np.ndarray), f"a NumPy array is needed, not a {type(np_array).__name__}.")
    require(np_array.dtype.kind in "fiub", f"a tensor holds real numbers, not {np_array.dtype}.")
    dtype = float16 if np_array.dtype == np.float16 else float32 if np_array.dtype.kind == "f" else int32
    return Tensor(device=dev, dtype=dtype, data=np_array)


def to_numpy(t: Tensor) -> NDArray[Any]:
    """Copy a tensor's values to a NumPy array. If there is only one value, the array also serves as a number.

    Args:
        t: The tensor, on any device.

    Example:
        >>> from singa import tensor
        >>> tensor.to_numpy(tensor.ones((2,)))
        array([1., 1.], dtype=float32)
    """
    return as_number(t.data._values())


def storable(t: Tensor) -> NDArray[Any]:
    """Return the values in one of the dtypes that SINGA's files have, which do not include those of 64 bits."""
    values = to_numpy(t)
    return to_numpy(from_numpy(values)) if values.itemsize == 8 else values


def to_host(t: Tensor) -> Tensor:
    """Return a copy on the host."""
    copy = t.clone()
    copy.to_host()
    return copy


def copy_from_numpy(data: wrap.Tensor, np_array: NDArray[Any]) -> None:
    """Overwrite a raw tensor."""
    Tensor(data=data).copy_from_numpy(np_array)


def copy_data_to_from(dst: Tensor, src: Tensor, size: int, dst_offset: int = 0, src_offset: int = 0) -> None:
    """Copy a run of elements."""
    wrap.CopyDataToFrom(dst.data, src.data, size, dst_offset, src_offset)


def zeros(shape: Sequence[int], device: Device | None = None) -> Tensor:
    """Return a tensor of zeros."""
    return Tensor(shape, device).set_value(0)


def ones(shape: Sequence[int], device: Device | None = None) -> Tensor:
    """Return a tensor of ones."""
    return Tensor(shape, device).set_value(1)


def random(shape: Sequence[int], device: Device | None = None) -> Tensor:
    """Return a tensor drawn uniformly from 0 to 1."""
    return Tensor(shape, device).uniform(0, 1)


def zeros_like(t: Tensor) -> Tensor:
    """Return zeros with a tensor's shape, dtype and device."""
    return Tensor(t.shape, t.device, t.dtype).set_value(0)


def ones_like(t: Tensor) -> Tensor:
    """Return ones with a tensor's shape, dtype and device."""
    return Tensor(t.shape, t.device, t.dtype).set_value(1)


def bernoulli(p: float, t: Tensor) -> Tensor:
    """Fill `t` with ones that have probability `p`, and zeros."""
    return t.bernoulli(p)


def gaussian(mean: float, std: float, t: Tensor) -> Tensor:
    """Fill `t` from a normal distribution."""
    return t.gaussian(mean, std)


def uniform(low: float, high: float, t: Tensor) -> Tensor:
    """Fill `t` from a uniform distribution."""
    return t.uniform(low, high)


def product(shape: Iterable[int]) -> int:
    """Return the number of elements in a shape."""
    return math.prod(shape)


def _result(raw: wrap.Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return Tensor(data=raw)
    out.data.CopyData(raw)
    return out


def _unary(function: Callable[[wrap.Tensor], wrap.Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda t: Tensor(data=function(t.data))


def _binary(formula: Formula) -> Callable[..., Tensor]:
    return lambda lhs, rhs, ret=None: _result(combine(formula, lhs.data, operand(rhs)), ret)


abs, exp, ceil, log, sigmoid = map(_unary, [wrap.Abs, wrap.Exp, wrap.Ceil, wrap.Log, wrap.Sigmoid])
sign, sqrt, square, tanh, relu = map(_unary, [wrap.Sign, wrap.Sqrt, wrap.Square, wrap.Tanh, wrap.ReLU])
add, sub = _binary(elementwise.add), _binary(elementwise.subtract)
eltwise_mult, div = _binary(elementwise.multiply), _binary(elementwise.divide)
lt, le, gt, ge, eq = Tensor.__lt__, Tensor.__le__, Tensor.__gt__, Tensor.__ge__, Tensor.__eq__
contiguous, reshape, transpose, repeat = Tensor.contiguous, Tensor.reshape, Tensor.transpose, Tensor.repeat
sizeof = wrap.SizeOf


def pow(t: Tensor, x: Tensor | float, out: Tensor | None = None) -> Tensor:
    """Raise each element to a power."""
    return _result(wrap.Pow(t.data, operand(x)), out)


def softmax(t: Tensor, out: Tensor | None = None) -> Tensor:
    """Normalise each row."""
    return _result(wrap.SoftMax(t.data), out)


def sum(t: Tensor, axis: int | Sequence[int] | None = None, out: Tensor | None = None) -> Tensor:
    """Sum over some axes, or over all. A single number has shape (1, 1)."""
    total = evaluate(lambda x: shapes.reduce(x, axis), t.data)
    return _result(wrap.Reshape(total, (1, 1)) if axis is None or np.size(axis) == t.ndim() else total, out)


def average(t: Tensor, axis: int | None = None) -> Tensor | float:
    """Average over an axis. For a vector, or without an axis, return a number."""
    if axis is None or t.ndim() <= 1:
        return wrap.SumAsFloat(t.data) / t.size()
    return Tensor(data=wrap.Average(t.data, axis))


def sum_rows(M: Tensor) -> Tensor:
    """Return the sum of a matrix's rows, as a row."""
    require(M.ndim() == 2, f"a matrix is needed, not shape {M.shape}.")
    return sum(M, 0).reshape((1, -1))


def sum_columns(M: Tensor) -> Tensor:
    """Return the sum of a matrix's columns, as a column."""
    require(M.ndim() == 2, f"a matrix is needed, not shape {M.shape}.")
    return sum(M, 1).reshape((-1, 1))


def add_row(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Set each row of `M` to `alpha * v + beta * row`."""
    wrap.AddRowWithScale(alpha, beta, v.data, M.data)
    return M


def add_column(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Set each column of `M` to `alpha * v + beta * column`."""
    wrap.AddColumnWithScale(alpha, beta, v.data, M.data)
    return M


def axpy(alpha: float, x: Tensor, y: Tensor) -> Tensor:
    """Add `alpha * x` to `y`."""
    wrap.Axpy(alpha, x.data, y.data)
    return y


def concatenate(tensors: Iterable[Tensor], axis: int) -> Tensor:
    """Join tensors along an axis."""
    return Tensor(data=wrap.ConcatOn([each.data for each in tensors], axis))


def mult(A: Tensor, B: Tensor, C: Tensor | None = None, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    """Return `alpha * A B`. If `C` is given, add `beta * C` and write the result to it."""
    if C is None:
        result = Tensor(data=wrap.Mult(A.data, B.data))
        return result if alpha == 1 else result * alpha
    wrap.MultWithScale(alpha, A.data, B.data, beta, C.data)
    return C


def einsum(ops: str, *args: Tensor) -> Tensor:
    """Contract two tensors by subscripts such as "ij,jk->ik". A single number has shape (1, 1)."""
    if len(args) != 2:
        raise ValueError(f"einsum takes two tensors, not {len(args)}.")
    subscripts = ops.replace(" ", "")
    try:
        raw = evaluate(lambda *xs: contract(*elementwise.alike(*xs), subscripts=subscripts), args[0].data, args[1].data)
    except ArgumentError as error:
        raise ValueError(str(error)) from None
    return Tensor(data=raw if raw.nDim() else wrap.Reshape(raw, (1, 1)))


def tensordot(A: Tensor, B: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes, as `numpy.tensordot` does."""
    given = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    of_a, of_b = (normalize_axes(shapes.integers(each), t.ndim()) for each, t in zip(given, (A, B), strict=True))
    if len(of_a) != len(of_b):
        raise ValueError(f"axes must come in pairs, but are {axes}.")
    left, right = string.ascii_lowercase[: A.ndim()], list(string.ascii_uppercase[: B.ndim()])
    for first, second in zip(of_a, of_b, strict=True):
        right[second] = left[first]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", A, B)
