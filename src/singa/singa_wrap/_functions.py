"""Functions of raw tensors. Those that return nothing write to their last argument."""

from collections.abc import Callable, Sequence
from typing import Any

from relight._engine import Value, conform, float32, registry
from relight._engine.operators import activations, casts, in_dtype, softmax
from singa._formulas import elementwise, networks, shapes
from singa._formulas.elementwise import Formula
from singa._tracing import current
from singa.singa_wrap._tensor import Tensor, combine, dtype_of, engine_mode, evaluate, evaluate_all


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    formula = elementwise.UNARY[name]
    return lambda t: evaluate(formula, t)


def _returning(formula: Formula) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda lhs, rhs: combine(formula, lhs, rhs)


def _writing(formula: Formula) -> Callable[[Tensor, Tensor | float, Tensor], None]:
    return lambda lhs, rhs, ret: ret._assign(combine(formula, lhs, rhs))


def _with_vector(formula: Formula, axis: int) -> Callable[[Tensor, Tensor], None]:
    return lambda v, M: M._assign(evaluate(lambda x, matrix: formula(matrix, networks.along(x, matrix, axis)), v, M))


def _with_scaled_vector(axis: int) -> Callable[[float, float, Tensor, Tensor], None]:
    return lambda alpha, beta, v, M: _with_vector(lambda m, x: _weighted(alpha, x, beta, m), axis)(v, M)


def _weighted(alpha: float, x: Value, beta: float, y: Value) -> Value:
    return elementwise.add(elementwise.scaled(x, alpha), elementwise.scaled(y, beta))


Abs, Exp, Erf, Log, ReLU, Sigmoid = map(_unary, "abs exp erf log relu sigmoid".split())
Sign, Sqrt, Square, Ceil, Floor, Round, RoundE = map(_unary, "sign sqrt square ceil floor round rounde".split())
Cos, Cosh, Sin, Sinh, Tan, Tanh = map(_unary, "cos cosh sin sinh tan tanh".split())
Acos, Acosh, Asin, Asinh, Atan, Atanh = map(_unary, "acos acosh asin asinh atan atanh".split())

__add__ = AddFloat = _returning(elementwise.add)
__sub__ = SubFloat = _returning(elementwise.subtract)
__mul__ = MultFloat = _returning(elementwise.multiply)
__div__ = DivFloat = _returning(elementwise.divide)
Pow = PowFloat = _returning(elementwise.power)
__lt__ = LTFloat = _returning(elementwise.less)
__le__ = LEFloat = _returning(elementwise.less_equal)
__gt__ = GTFloat = _returning(elementwise.greater)
__ge__ = GEFloat = _returning(elementwise.greater_equal)
__eq__ = EQFloat = _returning(elementwise.equal)

Add = AddFloatWithRet = _writing(elementwise.add)
Sub = SubFloatWithRet = _writing(elementwise.subtract)
EltwiseMult = EltwiseMultFloatWithRet = _writing(elementwise.multiply)
Div = DivFloatWithRet = _writing(elementwise.divide)
PowWithRet = PowFloatWithRet = _writing(elementwise.power)
MultWithRet = _writing(networks.matmul)

AddRow, AddColumn = (_with_vector(elementwise.add, axis) for axis in (0, 1))
SubRow, SubColumn = (_with_vector(elementwise.subtract, axis) for axis in (0, 1))
MultRow, MultColumn = (_with_vector(elementwise.multiply, axis) for axis in (0, 1))
DivRow, DivColumn = (_with_vector(elementwise.divide, axis) for axis in (0, 1))
AddRowWithScale, AddColumnWithScale = map(_with_scaled_vector, (0, 1))


class VecTensor(list[Tensor]):
    """A list of raw tensors."""

    push_back = list.append
    size = list.__len__


def SizeOf(t: int) -> int:
    """Return the bytes in one element of a dtype."""
    return dtype_of(t).numpy.itemsize


def Sum(t: Tensor, axis: int) -> Tensor:
    """Sum over an axis."""
    return evaluate(lambda x: shapes.reduce(x, axis), t)


def SumAll(t: Tensor) -> Tensor:
    """Return the sum of all elements, with shape (1,)."""
    return evaluate(shapes.reduce, t)


def SumAsFloat(t: Tensor) -> float:
    """Return the sum of all elements."""
    return float(evaluate(lambda x: shapes.reduce(in_dtype(x, float32)), t)._values().item())


def SumRows(M: Tensor, v: Tensor) -> None:
    """Write the sum of a matrix's rows."""
    v._assign(Sum(M, 0))


def SumColumns(M: Tensor, v: Tensor) -> None:
    """Write the sum of a matrix's columns."""
    v._assign(Sum(M, 1))


def Average(t: Tensor, axis: int | None) -> Tensor:
    """Average over an axis."""
    return evaluate(lambda x: shapes.reduce(x, axis, average=True), t)


def Mult(A: Tensor, B: Tensor) -> Tensor:
    """Return the matrix product."""
    return evaluate(networks.matmul, A, B)


def MultWithScale(alpha: float, A: Tensor, B: Tensor, beta: float, C: Tensor) -> None:
    """Set `C` to `alpha * A B + beta * C`. With a `beta` of 0, what `C` held is not read."""
    product = MultFloat(Mult(A, B), alpha)
    C._assign(__add__(Reshape(product, C.shape()), MultFloat(C, beta)) if beta else product)


def Axpy(alpha: Tensor | float, x: Tensor, out: Tensor) -> None:
    """Add `alpha * x` to `out`."""
    out += Reshape(combine(elementwise.multiply, x, alpha), out.shape())


def ReLUBackward(dy: Tensor, x: Tensor) -> Tensor:
    """Return `dy` where `x` is positive, and zero elsewhere."""
    return evaluate(activations.relu_backward, dy, x)


def SoftMax(t: Tensor, axis: int | Tensor = -1, out_axis: int = -1) -> Tensor:
    """Normalise over `axis` and the later axes. `SoftMax(t, out[, axis])` writes the result to `out`."""
    if isinstance(axis, Tensor):
        axis._assign(SoftMax(t, out_axis))
        return axis
    return evaluate(lambda x: networks.softmax_from(x, axis), t)


def SoftMaxBackward(t: Tensor, axis: int, fdout: Tensor) -> Tensor:
    """Return the gradient of the input of `SoftMax`, given its output `fdout` and that output's gradient."""

    def formula(head: Value, out: Value) -> Value:
        rows = softmax.softmax_backward(shapes.flatten(head, axis), shapes.flatten(out, axis), axis=1)
        return casts.reshaped(rows, out.shape)

    return evaluate(formula, t, fdout)


def CrossEntropyFwd(p: Tensor, t: Tensor) -> Tensor:
    """Return the cross-entropy of each row of probabilities."""
    return evaluate(lambda x, y: networks.row_losses(elementwise.UNARY["log"](shapes.flatten(x, -1)), y), p, t)


def SoftmaxCrossEntropyBwd(p: Tensor, t: Tensor) -> Tensor:
    """Return the probabilities less the targets, which is the gradient of each row's scores."""
    return evaluate(lambda x, y: x - casts.reshaped(networks.target_rows(shapes.flatten(x, -1), y), x.shape), p, t)


def Reshape(t: Tensor, s: Sequence[int]) -> Tensor:
    """Return a tensor of another shape that shares the storage."""
    shape = shapes.resolved(t.shape(), s)
    view = Tensor._of(t._array.view(shape))
    with engine_mode():
        current.observer.computed(lambda x: [casts.reshaped(x, shape)], [t], [view])
    return view


def Transpose(t: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Return a copy with the axes in another order, by default the reverse."""
    result = evaluate(lambda x: shapes.transpose(x, axes), t)
    result._transposed = True
    return result


DefaultTranspose = Transpose


def Contiguous(t: Tensor) -> Tensor:
    """Return the tensor in row-major order, in which every tensor is stored already."""
    return Reshape(t, t.shape())


def ConcatOn(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an axis."""
    if not tensors:
        raise ValueError("there are no tensors to join.")
    return evaluate(lambda *xs: shapes.concatenate(xs, axis), *tensors)


def SliceOn(t: Tensor, start: int, end: int, axis: int) -> Tensor:
    """Return a copy of the slices from `start` to just before `end`."""
    if not 0 <= start <= end <= t.shape(axis):
        raise ValueError(f"{start}:{end} is no range within an axis of size {t.shape(axis)}.")
    return evaluate(lambda x: shapes.sliced(x, [(axis, slice(start, end))]), t)


def CopyDataToFrom(dst: Tensor, src: Tensor, num: int, dst_offset: int = 0, src_offset: int = 0) -> None:
    """Copy a run of elements."""
    dst._run(dst_offset, num)._assign(src._run(src_offset, num))
    dst._filled = True


def _draw(out: Tensor, name: str, then: Formula = lambda draws: draws, **settings: Any) -> None:
    def formula(like: Value) -> Value:
        call = registry.get(name).bind(shape=(like.spec.size,), ctx=like.spec.device, **settings)
        return conform(casts.reshaped(then(like.apply(call, [])[0]), like.shape), like.spec)

    out._assign(evaluate_all(formula, out, random=True)[0])


def Gaussian(mean: float, std: float, out: Tensor) -> None:
    """Fill a tensor from a normal distribution."""
    _draw(out, "_random_normal", loc=float(mean), scale=float(std))


def Uniform(low: float, high: float, out: Tensor) -> None:
    """Fill a tensor from a uniform distribution."""
    _draw(out, "_random_uniform", low=float(low), high=float(high))


def Bernoulli(p: float, out: Tensor) -> None:
    """Fill a tensor with ones that have probability `p`, and zeros."""
    if not 0 <= p <= 1:
        raise ValueError(f"a probability lies between 0 and 1, but p is {p}.")
    _draw(out, "_random_uniform", lambda draws: draws < float(p))
