"""NumPy's linear algebra, beyond what the classic operators already spell its way. Integers count as float32."""

import functools
import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, broadcast_shapes, normalize_axes
from relight._core.types.specs import Slot
from relight._ops.internal.casts import reshaped
from relight._ops.internal.derived import derive_gradient
from relight._ops.linalg.blas import extractdiag, gemm2, makediag, refuse, transposed
from relight._ops.linalg.factorizations import divided_or_zero, inverse, is_finite, potrf, syevd, syevd_gradient
from relight._ops.linalg.inference import stacks
from relight._ops.linalg.lu import by_lu
from relight._ops.numpy.binary import common_dtype, floating
from relight._ops.tensor.reductions import reduced_shape

potrf.respelled("_npi_cholesky")


def _real_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    dtype = floating(functools.reduce(common_dtype, [slot.dtype for slot in inputs]))
    for out in outs:
        out.has_dtype(dtype)


def _real(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.float()


_linalg = functools.partial(op, dtype=_real_dtype, widen="always", needs_blas=True, fresh=True)

# What a norm's `flag` can say. With any other value, `ord` has NumPy's meaning.
_FLATTENED, _FROBENIUS, _NUCLEAR = -2, 1, 2


def _norm_axes(ndim: int, axis: Shape | None) -> Shape:
    return tuple(range(ndim)) if axis is None else normalize_axes(axis, ndim)


def _norm_shape(data: Slot, out: Slot, ord: float, axis: Shape | None, keepdims: bool, flag: int) -> None:
    axes = _norm_axes(data.ndim, axis)
    if flag != _FLATTENED and len(axes) not in ((2,) if flag == _NUCLEAR else (1, 2)):
        raise ShapeError(f"this norm cannot be taken over {len(axes)} axes.")
    if len(axes) == 2 and abs(ord) not in (1, 2, math.inf):
        raise ShapeError(f"matrices have no norm of order {ord}.")
    out.has_shape(reduced_shape(data.shape, axes, keepdims))


@_linalg("_npi_norm", shape=_norm_shape)
def norm(data: Tensor, *, ord: float = 2, axis: Shape | None = None, keepdims: bool = False, flag: int = -1) -> Tensor:
    """Return a norm of vectors or matrices. `flag` is -2 to flatten, 1 for Frobenius's norm and 2 for the nuclear."""
    data, axes = _real(data), _norm_axes(data.ndim, axis)
    found: Tensor
    if len(axes) != 2 or flag in (_FLATTENED, _FROBENIUS):
        # ATen adds the terms one by one, which in float32 is 2% off at 4e7 of them.
        is_long = has_values(data) and data.is_cpu and math.prod(data.shape[axis] for axis in axes) > 1 << 17
        found = torch.linalg.vector_norm(data, ord, axes or None, keepdims, dtype=torch.float64 if is_long else None)
        found = found.to(data.dtype)
    else:
        found = torch.linalg.matrix_norm(data, "nuc" if flag == _NUCLEAR else ord, axes, keepdims)
    return found


derive_gradient(norm, "data")


def _svd_shape(A: Slot, outs: list[Slot]) -> None:
    stacks((A, "mn"))
    *batch, rows, columns = A.known_shape
    rank = min(rows, columns)
    for out, sizes in zip(outs, [(rows, rank), (rank,), (rank, columns)], strict=True):
        out.has_shape((*batch, *sizes))


@_linalg("_npi_svd", shape=_svd_shape, outputs=numbered_outputs(3))
def svd(A: Tensor) -> list[Tensor]:
    """Return `U`, descending singular values `s` and `V` such that `A = U @ diag(s) @ V`, in their reduced forms."""
    return list(torch.linalg.svd(_real(A), full_matrices=False))


@svd.gradient("A")
def _(grads: list[Value], outs: list[Value]) -> Value:
    # Townsend 2016, "Differentiating the singular value decomposition". Vectors that share a singular value can be
    # rotated freely, so that rotation gets no gradient.
    (u, s, v), (u_grad, s_grad, v_grad) = outs, grads
    column = reshaped(s, (*s.shape, 1))
    row = transposed(column)
    left, right = gemm2(u, u_grad, transpose_a=True), gemm2(v, v_grad, transpose_b=True)
    turns = (left - transposed(left)) * row + column * (right - transposed(right))
    inner = gemm2(makediag(s_grad) + divided_or_zero(turns, row * row - column * column), v)
    if v.shape[-1] > s.shape[-1]:
        inner = inner + divided_or_zero(v_grad - gemm2(right, v, transpose_a=True), column)
    if u.shape[-2] > s.shape[-1]:
        return gemm2(u, inner) + gemm2(divided_or_zero(u_grad - gemm2(u, left), row), v)
    return gemm2(u, inner)


def _pinv_shape(A: Slot, out: Slot, hermitian: bool) -> None:
    stacks((A, "nn" if hermitian else "mn"), (out, "nn" if hermitian else "nm"))


@_linalg("_npi_pinv_scalar_rcond", shape=_pinv_shape)
def pinv(A: Tensor, *, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    inverted: Tensor = torch.linalg.pinv(_real(A), rtol=rcond, hermitian=hermitian)
    return inverted


def _pinv_each_shape(A: Slot, rcond: Slot, out: Slot, hermitian: bool) -> None:
    _pinv_shape(A, out, hermitian)
    if broadcast_shapes(rcond.known_shape, A.known_shape[:-2]) != A.shape[:-2]:
        raise ShapeError(f"rcond has shape {rcond.shape}, which does not broadcast to the stack's, {A.shape[:-2]}.")


@_linalg("_npi_pinv", shape=_pinv_each_shape, dtype=lambda A, outs: _real_dtype([A], outs), no_gradient=["rcond"])
def pinv_each(A: Tensor, rcond: Tensor, *, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse, with an `rcond` for each matrix."""
    inverted: Tensor = torch.linalg.pinv(_real(A), rtol=rcond.detach().to(_real(A).dtype), hermitian=hermitian)
    return inverted


derive_gradient(pinv, "A")
derive_gradient(pinv_each, "A")


# Equations.


def _solve_shape(A: Slot, B: Slot, out: Slot) -> None:
    letters = "n" if B.ndim == A.ndim - 1 else "nk"
    stacks((A, "nn"), (B, letters), (out, letters))


@_linalg("_npi_solve", shape=_solve_shape)
def solve(A: Tensor, B: Tensor) -> Tensor:
    """Solve `A @ X = B`. If `B` has one axis fewer than `A`, it holds vectors."""
    dtype, is_vector = torch.promote_types(_real(A).dtype, _real(B).dtype), B.ndim < A.ndim
    solution, failed_at = by_lu(torch.linalg.solve_ex, A.to(dtype), (B[..., None] if is_vector else B).to(dtype))
    if failed_at.any():
        refuse((failed_at > 0) & is_finite(A), "is singular, so there is no one solution")
    return solution[..., 0] if is_vector else solution


derive_gradient(solve, "A", "B", jointly=True)


def _tensorinv_shape(a: Slot, out: Slot, ind: int) -> None:
    if ind < 1:
        raise ArgumentError(f"ind must be positive, not {ind}.")
    if math.prod(a.shape[:ind]) != math.prod(a.shape[ind:]):
        raise ShapeError(f"the sizes {a.shape[:ind]} and {a.shape[ind:]} must have the same product.")
    out.has_shape(a.shape[ind:] + a.shape[:ind])


@_linalg("_npi_tensorinv", shape=_tensorinv_shape)
def tensorinv(a: Tensor, *, ind: int = 2) -> Tensor:
    """Invert `a` as a matrix whose rows are its first `ind` axes."""
    side = math.prod(a.shape[:ind])
    return inverse.kernel(_real(a).reshape(side, side)).reshape(a.shape[ind:] + a.shape[:ind])


derive_gradient(tensorinv, "a")


def _unknowns(a: Shape, b_ndim: int, a_axes: Shape) -> tuple[Shape, Shape]:
    """Return the order of the axes of `a` that puts `a_axes` last, and the shape of the solution."""
    last = normalize_axes(a_axes, len(a), "a_axes")
    order = (*(axis for axis in range(len(a)) if axis not in last), *last)
    return order, tuple(a[axis] for axis in order[b_ndim - len(a) :])


def _tensorsolve_shape(a: Slot, b: Slot, out: Slot, a_axes: Shape) -> None:
    _, shape = _unknowns(a.known_shape, b.ndim, a_axes)
    if math.prod(a.shape) != math.prod(shape) ** 2 or math.prod(b.shape) != math.prod(shape):
        raise ShapeError(f"a and b do not make as many equations as there are unknowns, which have shape {shape}.")
    out.has_shape(shape)


@_linalg("_npi_tensorsolve", shape=_tensorsolve_shape)
def tensorsolve(a: Tensor, b: Tensor, *, a_axes: Shape = ()) -> Tensor:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving `a_axes` to the end."""
    order, shape = _unknowns(a.shape, b.ndim, a_axes)
    return solve.kernel(a.permute(order).reshape(b.numel(), b.numel()), b.reshape(-1)).reshape(shape)


derive_gradient(tensorsolve, "a", "b", jointly=True)


# Eigenvalues.

_Triangle = Literal["L", "U"]


def _values_shape(A: Slot, out: Slot) -> None:
    stacks((A, "nn"), (out, "n"))


def _pairs_shape(A: Slot, outs: list[Slot]) -> None:
    stacks((A, "nn"), (outs[0], "n"), (outs[1], "nn"))


@_linalg("_npi_eigh", shape=_pairs_shape, outputs=numbered_outputs(2))
def eigh(A: Tensor, *, UPLO: _Triangle = "L") -> list[Tensor]:
    """Return the ascending eigenvalues of a symmetric matrix, given by one triangle, and eigenvectors as columns."""
    rows, values = syevd.kernel(_real(A if UPLO == "L" else A.mT))
    return [values, rows.mT]


@eigh.gradient("A")
def _(grads: list[Value], outs: list[Value]) -> Value:
    return syevd_gradient([transposed(grads[1]), grads[0]], [transposed(outs[1]), outs[0]])


@_linalg("_npi_eigvalsh", shape=_values_shape)
def eigvalsh(A: Tensor, *, UPLO: _Triangle = "L") -> Tensor:
    """Return the ascending eigenvalues of a symmetric matrix, given by one triangle."""
    values: Tensor = eigh.kernel(A, UPLO=UPLO)[0]
    return values


@eigvalsh.gradient("A")
def _(grad: Value, A: Value, UPLO: _Triangle) -> Value:
    _, vectors = eigh(A, UPLO=UPLO)
    return gemm2(vectors * reshaped(grad, (*A.shape[:-2], 1, A.shape[-1])), vectors, transpose_b=True)


@_linalg("_npi_eig", shape=_pairs_shape, outputs=numbered_outputs(2))
def eig(A: Tensor) -> list[Tensor]:
    """Return the eigenvalues, which must be real, and the eigenvectors as columns."""
    refuse(~is_finite(A), "must hold finite numbers")
    # MKL, which PyTorch calls, fails to converge on some matrices of low rank, and then corrupts the heap.
    found = np.linalg.eig(A.detach().double().cpu().numpy())
    values, vectors = (torch.from_numpy(part.astype(complex)).to(A.device) for part in found)
    # Rounding a matrix can part a double eigenvalue by about the square root of the precision.
    slack = math.sqrt(torch.finfo(_real(A).dtype).eps) * torch.linalg.matrix_norm(A.double())[..., None]
    refuse((values.imag.abs() > slack).any(-1), "has complex eigenvalues, which no dtype can hold")
    return [part.real.to(_real(A).dtype) for part in (values, vectors)]


def _in_eigenbasis(middle: Value, vectors: Value) -> Value:
    return gemm2(inverse(vectors), gemm2(middle, vectors, transpose_b=True), transpose_a=True)


@eig.gradient("A")
def _(grads: list[Value], outs: list[Value]) -> Value:
    # dA = inv(V)' (diag(dw) + S) V', where S[i, j] = X[i, j] / (w[j] - w[i]). X is V' dV, without the part of dV that
    # would change an eigenvector's length.
    (values, vectors), (values_grad, vectors_grad) = outs, grads
    row = reshaped(values, (*values.shape[:-1], 1, values.shape[-1]))
    stretch = reshaped(extractdiag(gemm2(vectors, vectors_grad, transpose_a=True)), row.shape)
    turn = gemm2(vectors, vectors_grad - vectors * stretch, transpose_a=True)
    return _in_eigenbasis(makediag(values_grad) + divided_or_zero(turn, row - transposed(row)), vectors)


@_linalg("_npi_eigvals", shape=_values_shape)
def eigvals(A: Tensor) -> Tensor:
    """Return the eigenvalues, which must be real."""
    values: Tensor = eig.kernel(A)[0]
    return values


eigvals.gradient("A")(lambda grad, A: _in_eigenbasis(makediag(grad), eig(A)[1]))
