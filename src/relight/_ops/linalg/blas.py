"""Products, triangular systems, diagonals and triangles of stacks of matrices. See also `factorizations`."""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.errors import MXNetError, ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot, Spec, all_same_dtype
from relight._ops.internal.casts import reshaped, sum_to
from relight._ops.linalg.inference import one_number_each, stacks
from relight._ops.linalg.products import matmul
from relight._ops.nn.common import all_same_float
from relight._ops.tensor.layout import swap_axes


def linalg_op(name: str, *aliases: str, **properties: object) -> Callable[[Callable[..., object]], Op]:
    """Define `linalg.<name>` under both of MXNet's spellings. By default it takes floats, and widens halves."""
    defaults = {"dtype": all_same_float, "widen": "always", "needs_blas": True, "fresh": True}
    return op(f"_linalg_{name}", f"linalg_{name}", *aliases, **defaults | properties)


def refuse(failed: Tensor, fault: str) -> None:
    """Raise if any matrix of `A` is marked as failed, and say which."""
    if failed.any():
        position = failed.nonzero()[0].tolist()
        raise MXNetError(f"A{position or ''} {fault}.")


def require_nonzero_diagonal(A: Tensor) -> None:
    """Raise unless the triangular matrices can be inverted."""
    refuse((A.diagonal(0, -2, -1) == 0).any(-1), "is singular: it has a zero on its diagonal")


def transposed(matrices: Value) -> Value:
    """Transpose each matrix."""
    result: Value = swap_axes(matrices, dim1=-2, dim2=-1)
    return result


def scaled(product: Tensor, alpha: float) -> Tensor:
    """Multiply a new tensor by `alpha`, in place."""
    return product if alpha == 1 else product.mul_(alpha)


# General products.


def _gemm2_shape(A: Slot, B: Slot, out: Slot, transpose_a: bool, transpose_b: bool, axis: int) -> None:
    stacks((A, "ji" if transpose_a else "ij"), (B, "kj" if transpose_b else "jk"), (out, "ik"), row_axis=axis)


@linalg_op("gemm2", shape=_gemm2_shape, widen="on_cpu")
def gemm2(
    A: Tensor, B: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2
) -> Tensor:
    """Return `alpha * A @ B`, with either factor transposed. Rows lie along `axis`, and columns along the last."""
    product = matmul.kernel(A.movedim(axis, -2), B.movedim(axis, -2), transpose_a=transpose_a, transpose_b=transpose_b)
    return scaled(product, alpha).movedim(-2, axis)


def _gemm_shape(A: Slot, B: Slot, C: Slot, out: Slot, transpose_a: bool, transpose_b: bool, axis: int) -> None:
    factors = (A, "ji" if transpose_a else "ij"), (B, "kj" if transpose_b else "jk")
    stacks(*factors, (C, "ik"), (out, "ik"), row_axis=axis)


@linalg_op("gemm", shape=_gemm_shape, widen="on_cpu")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """Return `gemm2(A, B) + beta * C`. If `beta` is zero, `C` is not read."""
    product: Tensor = gemm2.kernel(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    return product.add_(C, alpha=beta) if beta else product


@gemm.gradient("A")
@gemm2.gradient("A")
def _(grad: Value, B: Value, transpose_a: bool, transpose_b: bool, alpha: float, axis: int) -> Value:
    if transpose_a:
        return gemm2(B, grad, transpose_a=transpose_b, transpose_b=True, alpha=alpha, axis=axis)
    return gemm2(grad, B, transpose_b=not transpose_b, alpha=alpha, axis=axis)


@gemm.gradient("B")
@gemm2.gradient("B")
def _(grad: Value, A: Value, transpose_a: bool, transpose_b: bool, alpha: float, axis: int) -> Value:
    if transpose_b:
        return gemm2(grad, A, transpose_a=True, transpose_b=transpose_a, alpha=alpha, axis=axis)
    return gemm2(A, grad, transpose_a=not transpose_a, alpha=alpha, axis=axis)


gemm.gradient("C")(lambda grad, beta: grad * beta)


@linalg_op("syrk", shape=lambda A, out, transpose: stacks((A, "kn" if transpose else "nk"), (out, "nn")))
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    """Return `alpha * A @ A.T`, or `alpha * A.T @ A` with `transpose`. The result is exactly symmetric."""
    product: Tensor = gemm2.kernel(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)
    return product.tril() + product.tril(-1).mT


@syrk.gradient("A")
def _(grad: Value, A: Value, transpose: bool, alpha: float) -> Value:
    both = grad + transposed(grad)
    return gemm2(A, both, alpha=alpha) if transpose else gemm2(both, A, alpha=alpha)


def _khatri_rao_shape(args: list[Slot], out: Slot) -> None:
    for slot in (*args, out):
        slot.has_ndim(2)
    columns = next((slot.shape[1] for slot in (*args, out) if slot.shape[1] is not UNKNOWN), UNKNOWN)
    for slot in args:
        slot.has_shape((UNKNOWN, columns))
    out.has_shape((math.prod(slot.shape[0] for slot in args), columns))


@op("khatri_rao", shape=_khatri_rao_shape, counted_by="num_args", widen="always")
def khatri_rao(*args: Tensor) -> Tensor:
    """Return the matrix whose column `j` is the Kronecker product of the columns `j` of all the inputs."""
    return reduce(lambda product, factor: (product[:, None] * factor).flatten(0, 1), args)


@khatri_rao.gradient("args")
def _(grad: Value, args: list[Value]) -> list[Value]:
    # With an axis for the rows of each input, this is a plain broadcast product.
    rows, columns = [each.shape[0] for each in args], grad.shape[1]
    grid = reshaped(grad, (*rows, columns))
    factors = [reshaped(each, (rows[at], *[1] * len(rows[at + 1 :]), columns)) for at, each in enumerate(args)]
    return [
        reshaped(sum_to(math.prod(factors[:at] + factors[at + 1 :], start=grid), shape=own.shape), args[at].shape)
        for at, own in enumerate(factors)
    ]


# Triangular matrices. Whatever lies in the other triangle is not read, and has no gradient.


@op("_triangle", internal=True, fresh=True)
def triangle(A: Tensor, *, lower: bool = True, offset: int = 0) -> Tensor:
    """Keep what lies on and below diagonal `offset`, or on and above it, and make the rest zero."""
    return A.tril(offset) if lower else A.triu(offset)


triangle.gradient("A")(lambda grad, lower, offset: triangle(grad, lower=lower, offset=offset))


def _triangular_shape(A: Slot, B: Slot, out: Slot, rightside: bool) -> None:
    stacks((A, "jj" if rightside else "ii"), (B, "ij"), (out, "ij"))


@linalg_op("trmm", shape=_triangular_shape, widen="on_cpu")
def trmm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Tensor:
    """Return `alpha * A @ B`, or `alpha * B @ A` with `rightside`, for a triangular `A` that may be transposed."""
    factor = triangle.kernel(A, lower=lower)
    factor = factor.mT if transpose else factor
    return scaled(B @ factor if rightside else factor @ B, alpha)


@linalg_op("trsm", shape=_triangular_shape)
def trsm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Tensor:
    """Solve `A @ X = alpha * B`, or `X @ A = alpha * B` with `rightside`; `A` is triangular and may be transposed."""
    require_nonzero_diagonal(A)
    solution = torch.linalg.solve_triangular(A.mT if transpose else A, B, upper=lower == transpose, left=not rightside)
    return scaled(solution, alpha)


@trmm.gradient("A")
def _trmm_rule(grad: Value, B: Value, transpose: bool, rightside: bool, lower: bool, alpha: float) -> Value:
    # On the left dA = dC B', and on the right B' dC. Transposing either swaps its factors.
    factors = (grad, B) if transpose == rightside else (B, grad)
    return triangle(gemm2(*factors, transpose_a=rightside, transpose_b=not rightside, alpha=alpha), lower=lower)


@trmm.gradient("B")
def _(grad: Value, A: Value, transpose: bool, rightside: bool, lower: bool, alpha: float) -> Value:
    return trmm(A, grad, transpose=not transpose, rightside=rightside, lower=lower, alpha=alpha)


@trsm.gradient("A", "B")
def _(
    grad: Value, A: Value, out: Value, transpose: bool, rightside: bool, lower: bool, alpha: float
) -> tuple[Value, Value]:
    # From A X = alpha B follows A dX = alpha dB - dA X, and the last term is a triangular product.
    solved = trsm(A, grad, transpose=not transpose, rightside=rightside, lower=lower)
    return _trmm_rule(solved, out, transpose, rightside, lower, alpha=-1), solved * alpha


# Packing diagonals and triangles into vectors. Each operator is the gradient of its opposite.

_MOVES = {"dtype": all_same_dtype, "widen": "never"}


def _packed_side(matrices: Slot, vectors: Slot, offset: int) -> int:
    """Relate the leading axes, and return the length of diagonal `offset`."""
    stacks((matrices, "nn"), (vectors, "k"))
    side = matrices.shape[-1]
    if offset and abs(offset) >= side:
        raise ShapeError(f"offset {offset} lies outside a matrix with {side} rows.")
    return side - abs(offset)


def _ends_in(slot: Slot, *sizes: int) -> None:
    slot.has_shape((*slot.shape[: -len(sizes)], *sizes))


def _diagonal_shape(matrices: Slot, vectors: Slot, offset: int) -> None:
    _ends_in(vectors, _packed_side(matrices, vectors, offset))
    side = vectors.shape[-1] + abs(offset)
    _ends_in(matrices, side, side)


@linalg_op("extractdiag", shape=lambda A, out, offset: _diagonal_shape(A, out, offset), fresh=False, **_MOVES)
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Return a diagonal of each square matrix: above the main one if `offset` is positive."""
    return A.diagonal(offset, -2, -1)


@linalg_op("makediag", shape=lambda A, out, offset: _diagonal_shape(out, A, offset), **_MOVES)
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Return square matrices with the vectors of `A` on diagonal `offset`, and zeros elsewhere."""
    return torch.diag_embed(A, offset)


extractdiag.gradient("A")(lambda grad, offset: makediag(grad, offset=offset))
makediag.gradient("A")(lambda grad, offset: extractdiag(grad, offset=offset))


def _packed_shape(matrices: Slot, vectors: Slot, offset: int) -> None:
    length = _packed_side(matrices, vectors, offset)
    _ends_in(vectors, length * (length + 1) // 2)
    if (count := vectors.shape[-1]) is not UNKNOWN:
        length = math.isqrt(2 * count)
        if length * (length + 1) != 2 * count:
            raise ShapeError(f"{vectors.name} has {count} elements along its last axis, which do not fill a triangle.")
        _ends_in(matrices, length + abs(offset), length + abs(offset))


def _packed_positions(matrices: Tensor, offset: int, lower: bool) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of a triangle. An upper one is listed as its transpose would be."""
    side = matrices.shape[-1]
    rows, columns = torch.tril_indices(side, side, -abs(offset), device=matrices.device)
    return (rows, columns) if offset < 0 or (lower and not offset) else (columns, rows)


@linalg_op("extracttrian", shape=lambda A, out, offset: _packed_shape(A, out, offset), **_MOVES)
def extracttrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """Pack a triangle of each square matrix into a vector: a lower one by rows, an upper one by columns.

    The triangle starts at diagonal `offset` and extends away from the main one; `lower` decides if `offset` is 0.
    """
    rows, columns = _packed_positions(A, offset, lower)
    return A[..., rows, columns]


@linalg_op("maketrian", shape=lambda A, out, offset: _packed_shape(out, A, offset), **_MOVES)
def maketrian(A: Tensor, *, offset: int = 0, lower: bool = True, result: Spec) -> Tensor:
    """Unpack what `extracttrian` gives into square matrices, with zeros elsewhere."""
    matrices = A.new_zeros(result.shape)
    rows, columns = _packed_positions(matrices, offset, lower)
    matrices[..., rows, columns] = A
    return matrices


extracttrian.gradient("A")(lambda grad, offset, lower: maketrian(grad, offset=offset, lower=lower))
maketrian.gradient("A")(lambda grad, offset, lower: extracttrian(grad, offset=offset, lower=lower))


@linalg_op("sumlogdiag", shape=lambda A, outs: one_number_each(A, outs, np_shape=False))
def sumlogdiag(A: Tensor, *, result: Spec) -> Tensor:
    """Sum the logarithms of the diagonal of each square matrix."""
    return A.diagonal(0, -2, -1).log().sum(-1).reshape(result.shape)


@sumlogdiag.gradient("A")
def _(grad: Value, A: Value) -> Value:
    return makediag(reshaped(grad, (*A.shape[:-2], 1)) / extractdiag(A))
