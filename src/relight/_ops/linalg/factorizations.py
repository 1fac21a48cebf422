"""Factorisations, inverses and determinants of stacks of matrices.

An operator on symmetric matrices reads one triangle, and its gradient is symmetric: it is right
for every change that keeps the input symmetric. NaN is passed on, and is never an error.
"""

import math

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import reshaped
from relight._ops.internal.derived import derive_gradient
from relight._ops.linalg.blas import (
    gemm2,
    linalg_op,
    makediag,
    refuse,
    require_nonzero_diagonal,
    transposed,
    triangle,
    trmm,
    trsm,
)
from relight._ops.linalg.inference import one_number_each, stacks
from relight._ops.linalg.lu import by_lu
from relight._ops.nn.common import all_same_float

_PAIR = numbered_outputs(2)


def _square(A: Slot, out: Slot) -> None:
    stacks((A, "nn"), (out, "nn"))


def is_finite(matrices: Tensor) -> Tensor:
    """Return whether each matrix holds only finite numbers."""
    return matrices.isfinite().flatten(-2).all(-1)


def divided_or_zero(numerator: Value, divisor: Value) -> Value:
    """Divide, and give zero where the divisor is zero."""
    nonzero = (divisor > 0) + (divisor < 0)
    return numerator * nonzero / (divisor + (1 - nonzero))


def _mirrored(matrices: Value) -> Value:
    """Return the symmetric matrices that have the same lower triangles."""
    return triangle(matrices) + transposed(triangle(matrices, offset=-1))


@linalg_op("potrf", shape=_square)
def potrf(A: Tensor, *, lower: bool = True) -> Tensor:
    """Return the Cholesky factor of a positive definite `A`: `L` with `A = L @ L.T`, or `L.T` unless `lower`."""
    factor, failed_at = torch.linalg.cholesky_ex(A, upper=not lower)
    if failed_at.any():
        failed = failed_at > 0
        refuse(failed & is_finite(triangle.kernel(A, lower=lower)), "is not positive definite")
        return triangle.kernel(factor.masked_fill(failed[..., None, None], math.nan), lower=lower)
    return factor


@potrf.gradient("A")
def _(grad: Value, out: Value, lower: bool) -> Value:
    # dA = inv(L') mirrored(L' dL) inv(L) / 2 (Murray 2016, "Differentiation of the Cholesky decomposition").
    factor, grad = (out, grad) if lower else (transposed(out), transposed(grad))
    middle = _mirrored(trmm(factor, grad, transpose=True))
    return trsm(factor, trsm(factor, middle, transpose=True), rightside=True, alpha=0.5)


@linalg_op("potri", shape=_square)
def potri(A: Tensor, *, lower: bool = True) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor, as `potrf` gives it, is `A`."""
    require_nonzero_diagonal(A)
    return torch.cholesky_inverse(triangle.kernel(A, lower=lower), upper=not lower)


@potri.gradient("A")
def _(grad: Value, A: Value, out: Value, lower: bool) -> Value:
    # For B = inv(L L'), dL = -B (dB + dB') inv(L'). For an upper factor it is the transpose of that.
    both = grad + transposed(grad)
    product = gemm2(out, both) if lower else gemm2(both, out)
    return triangle(trsm(A, product, transpose=True, rightside=lower, lower=lower, alpha=-1), lower=lower)


def _gelqf_shape(A: Slot, outs: list[Slot]) -> None:
    stacks((A, "mn"), (outs[0], "mn"), (outs[1], "mm"))
    if A.shape[-2] > A.shape[-1]:
        raise ShapeError(f"A must not have more rows than columns, but has shape {A.shape}.")


@linalg_op("gelqf", shape=_gelqf_shape, outputs=_PAIR)
def gelqf(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return `Q` with orthonormal rows and a lower triangular `L` such that `A = L @ Q`. The signs are LAPACK's."""
    q, r = torch.linalg.qr(A.mT)
    return q.mT, r.mT


@gelqf.gradient("A")
def _(grads: list[Value], outs: list[Value]) -> Value:
    # dA = inv(L') (dQ + mirrored(L' dL - dQ Q') Q) (Seeger et al. 2017, "Auto-differentiating linear algebra").
    (q, factor), (q_grad, factor_grad) = outs, grads
    middle = _mirrored(trmm(factor, factor_grad, transpose=True) - gemm2(q_grad, q, transpose_b=True))
    return trsm(factor, q_grad + gemm2(middle, q), transpose=True)


@op(
    "_linalg_syevd",
    shape=lambda A, outs: stacks((A, "nn"), (outs[0], "nn"), (outs[1], "n")),
    dtype=all_same_float,
    outputs=_PAIR,
    widen="always",
    fresh=True,
)
def syevd(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvectors of a symmetric `A` as the rows of `U`, and its eigenvalues in ascending order.

    Only the lower triangle is read. In each eigenvector, the first element of the largest magnitude is positive.
    """
    read = A.tril()
    broken = ~is_finite(read)[..., None, None]
    values, columns = torch.linalg.eigh(read.masked_fill_(broken, 0))
    rows = columns.mT
    if rows.numel():
        rows = rows * rows.gather(-1, rows.abs().argmax(-1, keepdim=True)).sign()
    return rows.masked_fill_(broken, math.nan), values.masked_fill_(broken[..., 0], math.nan)


@syevd.gradient("A")
def syevd_gradient(grads: list[Value], outs: list[Value]) -> Value:
    """Return the gradient of a symmetric matrix from those of its eigenvectors, as rows, and its eigenvalues."""
    # dA = U' (diag(dw) + S) U, where S[i, j] = (X[i, j] - X[j, i]) / (2 (w[i] - w[j])) and X = dU U'.
    # Eigenvectors that share an eigenvalue can be rotated freely, so that rotation gets no gradient.
    (vectors, values), (vectors_grad, values_grad) = outs, grads
    column = reshaped(values, (*values.shape, 1))
    turn = gemm2(vectors_grad, vectors, transpose_b=True, alpha=0.5)
    middle = makediag(values_grad) + divided_or_zero(turn - transposed(turn), column - transposed(column))
    return gemm2(vectors, gemm2(middle, vectors), transpose_a=True)


@linalg_op("inverse", "_npi_inv", shape=_square)
def inverse(A: Tensor) -> Tensor:
    """Invert each square matrix."""
    inverted, failed_at = by_lu(torch.linalg.inv_ex, A)
    if failed_at.any():
        refuse((failed_at > 0) & is_finite(A), "is singular, so it has no inverse")
    return inverted


@op("_inverse_or_zero", internal=True, widen="always", needs_blas=True, fresh=True)
def _inverse_or_zero(A: Tensor) -> Tensor:
    """Invert each square matrix, and give zeros for a singular one."""
    inverted, failed_at = by_lu(torch.linalg.inv_ex, A)
    return inverted.masked_fill_((failed_at > 0)[..., None, None], 0)


@inverse.gradient("A")
@_inverse_or_zero.gradient("A")
def _(grad: Value, out: Value) -> Value:
    return gemm2(out, gemm2(grad, out, transpose_b=True), transpose_a=True, alpha=-1)


@linalg_op("slogdet", "_npi_slogdet", shape=one_number_each, outputs=_PAIR)
def slogdet(A: Tensor, *, result: Spec) -> list[Tensor]:
    """Return the sign of each determinant and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    return [part.reshape(result.shape) for part in by_lu(torch.linalg.slogdet, A)]


@slogdet.gradient("A")
def _(grads: list[Value], A: Value) -> Value:
    # A singular matrix has no slope here. It gets zeros, as in MXNet, so that a loss can mask it out of a batch.
    return reshaped(grads[1], (*A.shape[:-2], 1, 1)) * transposed(_inverse_or_zero(A))


@linalg_op("det", "_npi_det", shape=one_number_each)
def det(A: Tensor, *, result: Spec) -> Tensor:
    """Return the determinant of each square matrix."""
    return by_lu(torch.linalg.det, A).reshape(result.shape)


@det.gradient("A")
def _(grad: Value, A: Value) -> Value:
    return reshaped(grad, (*A.shape[:-2], 1, 1)) * _cofactors(A)


@op("_cofactors", internal=True, widen="always", needs_blas=True, fresh=True)
def _cofactors(A: Tensor) -> Tensor:
    """Return the derivative of the determinant, which is `det(A) inv(A).T` wherever that exists."""
    # With both from one factorisation, the rounding error of a tiny pivot cancels.
    factors, pivots, _ = by_lu(torch.linalg.lu_factor_ex, A)
    side = A.shape[-1]
    swaps = (pivots != torch.arange(1, side + 1, device=A.device)).sum(-1)
    determinant = factors.diagonal(0, -2, -1).prod(-1) * (1 - 2 * (swaps % 2))
    identity = torch.eye(side, dtype=A.dtype, device=A.device).expand(A.shape)
    found = determinant[..., None, None] * torch.linalg.lu_solve(factors, pivots, identity, adjoint=True)
    singular = ~is_finite(found) & is_finite(A)
    if singular.any():
        found[singular] = _cofactors_at_any_rank(A[singular])
    return found


def _cofactors_at_any_rank(A: Tensor) -> Tensor:
    """Compute cofactors by a formula that holds around a singular matrix too, so that all its derivatives do.

    If E has rank r, the cofactors of A + t E are polynomials of degree r in t, and their value at 0 is their
    mean over r + 1 roots of unity. E is chosen to fill the null space of A, which makes all those invertible.
    """
    if not A.numel():
        return A
    left, sizes, right = torch.linalg.svd(A.detach().nan_to_num(0, 0, 0))
    null = sizes <= sizes[..., :1] * math.sqrt(torch.finfo(A.dtype).eps)
    smallest_kept = sizes.masked_fill(null, math.inf).amin(-1, keepdim=True).nan_to_num(posinf=1)
    filling = left * (2 * smallest_kept * null)[..., None, :] @ right
    count = int(null.sum(-1).max()) + 1
    roots = torch.exp(2j * math.pi / count * torch.arange(count, dtype=A.dtype, device=A.device))
    around = A + roots.reshape(count, *[1] * A.ndim) * filling
    cofactors: Tensor = by_lu(torch.linalg.det, around)[..., None, None] * by_lu(torch.linalg.inv_ex, around)[0].mT
    return cofactors.real.mean(0)


derive_gradient(_cofactors, "A", formula=_cofactors_at_any_rank)
