"""Native float32 kernels for `linalg`'s products, systems and factors, and for a matrix times a few vectors."""

import math

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._kernels.native.layers import Kernel
from relight._kernels.native.matmul import Factor, multiply, pays, product_kernel
from relight._ops.linalg.blas import gemm, gemm2, require_nonzero_diagonal, scaled, syrk, triangle, trmm, trsm
from relight._ops.linalg.factorizations import inverse, potrf
from relight._ops.linalg.lu import by_lu
from relight._ops.linalg.products import batch_dot, dot, fully_connected, matmul
from relight._ops.numpy.products import np_dot

# Fewer right-hand sides would leave a vector nearly empty, and less work does not repay the call.
_MIN_COLUMNS, _MIN_MULTIPLICATIONS = 8, 1 << 14
_MIN_INVERSE, _BLOCK = 64, 64
_MAX_VECTORS, _MIN_DEPTH, _MIN_MATRIX = 3, 64, 1 << 16


def _stack(spec: Spec, transposed: bool = False) -> Factor:
    return Factor((math.prod(spec.shape[:-2]), *spec.shape[-2:]), transposed)


def _gemm_pays(A: Spec, B: Spec, transpose_a: bool, transpose_b: bool, axis: int) -> bool:
    return axis in (-2, A.ndim - 2) and pays([A, B], _stack(A, transpose_a), _stack(B, transpose_b))


@gemm2.faster(when=_gemm_pays, staged=True)
def _gemm2(A: Spec, B: Spec, out: Spec, transpose_a: bool, transpose_b: bool, alpha: float) -> Kernel:
    product = product_kernel(_stack(A, transpose_a), _stack(B, transpose_b), out.shape)
    return lambda A, B: scaled(product(A, B), alpha)


@gemm.faster(when=_gemm_pays, staged=True)
def _(A: Spec, B: Spec, out: Spec, transpose_a: bool, transpose_b: bool, alpha: float, beta: float) -> Kernel:
    product = _gemm2(A, B, out, transpose_a, transpose_b, alpha)
    return lambda A, B, C: product(A, B).add_(C, alpha=beta) if beta else product(A, B)


@syrk.faster(when=lambda A, transpose: _gemm_pays(A, A, transpose, not transpose, -2), staged=True)
def _(A: Spec, out: Spec, transpose: bool, alpha: float) -> Kernel:
    product = _gemm2(A, A, out, transpose, not transpose, alpha)
    return lambda A: product(A, A)  # It adds up every element's terms in one order, so the result is symmetric.


def _trmm_pays(A: Spec, B: Spec, rightside: bool) -> bool:
    return pays([A, B], *map(_stack, (B, A) if rightside else (A, B)))


@trmm.faster(when=_trmm_pays, staged=True)
def _(A: Spec, B: Spec, transpose: bool, rightside: bool, lower: bool, alpha: float) -> Kernel:
    if rightside:
        product = _gemm2(B, A, B, False, transpose, alpha)
        return lambda A, B: product(B, triangle.kernel(A, lower=lower))
    product = _gemm2(A, B, B, transpose, False, alpha)
    return lambda A, B: product(triangle.kernel(A, lower=lower), B)


def _solve_pays(A: Spec, B: Spec, rightside: bool) -> bool:
    size, columns = A.shape[-1], B.shape[-2 if rightside else -1]
    return columns >= min(size, _MIN_COLUMNS) and B.size * size >= _MIN_MULTIPLICATIONS and has_native_floats([A, B])


def _solve(A: Tensor, B: Tensor, lower: bool = True, transpose: bool = False, rightside: bool = False) -> Tensor:
    if A.mT.is_contiguous():  # LAPACK's results are.
        dense, lower, transpose = (A.mT, B.contiguous()), not lower, not transpose
    else:
        dense = A.contiguous(), B.contiguous()
    turned = transpose != rightside  # X A = B is A' X' = B'.
    sizes, out = (math.prod(A.shape[:-2]), A.shape[-1], B.shape[-2 if rightside else -1]), B.new_empty(B.shape)
    settings = lower != turned, turned, rightside, torch.get_num_threads()
    abi.check(abi.loaded().relight_triangular_solve(*sizes, *addresses(*dense, out), *settings))
    return out


@trsm.faster(when=_solve_pays)
def _(A: Tensor, B: Tensor, *, transpose: bool, rightside: bool, lower: bool, alpha: float) -> Tensor:
    require_nonzero_diagonal(A)
    return scaled(_solve(A, B, lower, transpose, rightside), alpha)


@inverse.faster(when=lambda A: A.shape[-1] >= _MIN_INVERSE and has_native_floats([A]))
def _(A: Tensor) -> Tensor:
    factors, pivots, failed_at = by_lu(torch.linalg.lu_factor_ex, A)
    if failed_at.any():
        return inverse.kernel(A)  # This says what is wrong.
    permutation, unit = torch.lu_unpack(factors, pivots, unpack_data=False)[0], factors.clone()
    unit.diagonal(0, -2, -1).fill_(1)
    return _solve(factors, _solve(unit, permutation.mT), lower=False)


@potrf.faster(when=lambda A: A.shape[-1] >= 4 * _BLOCK and has_native_floats([A]))
def _(A: Tensor, *, lower: bool) -> Tensor:
    """Factor a block of columns at a time, which leaves LAPACK only the blocks on the diagonal."""
    size = A.shape[-1]
    stack = (A if lower else A.mT).reshape(-1, size, size)
    factor = stack.new_zeros(stack.shape)
    for start in range(0, size, _BLOCK):
        end = start + _BLOCK
        panel, known = stack[:, start:, start:end], factor[:, start:, :start]
        panel = panel - multiply(known, known[:, :_BLOCK].mT) if start else panel
        corner, failed_at = torch.linalg.cholesky_ex(panel[:, :_BLOCK])
        if failed_at.any():
            return potrf.kernel(A, lower=lower)  # This says what is wrong.
        factor[:, start:end, start:end] = corner
        if end < size:
            factor[:, end:, start:end] = _solve(corner, panel[:, _BLOCK:], transpose=True, rightside=True)
    return (factor if lower else factor.mT).view(A.shape)


def _matvec_pays(vectors: Spec, matrix: Spec, most: int) -> bool:
    is_large = matrix.size >= _MIN_MATRIX and matrix.shape[-1] >= _MIN_DEPTH
    return is_large and vectors.size <= most * matrix.shape[-1] and has_native_floats([vectors, matrix])


def _matvec(vectors: Tensor, matrices: Tensor, bias: Tensor | None, result: Spec, batch: int = 1) -> Tensor:
    """Return `vectors @ matrices.mT + bias`."""
    depth = matrices.shape[-1]
    if not matrices.is_contiguous():  # A copy would cost more than the product.
        product = vectors.reshape(batch, -1, depth) @ matrices.reshape(batch, -1, depth).mT
        return (product if bias is None else product.add_(bias.flatten())).reshape(result.shape)
    vectors, bias = vectors.contiguous(), None if bias is None else bias.contiguous()
    sizes = batch, vectors.numel() // (batch * depth), matrices.numel() // (batch * depth), depth
    out = matrices.new_empty(result.shape)
    abi.loaded().relight_matvec(*sizes, *addresses(vectors, matrices, bias, out), torch.get_num_threads())
    return out


@fully_connected.faster(when=lambda data, weight: _matvec_pays(data, weight, _MAX_VECTORS))
def _(data: Tensor, weight: Tensor, bias: Tensor | None = None, *, result: Spec) -> Tensor:
    return _matvec(data, weight, bias, result)


@dot.faster(when=lambda lhs, rhs, transpose_a: not transpose_a and _matvec_pays(rhs, lhs, 1))
@np_dot.faster(when=lambda a, b: b.ndim > 0 and _matvec_pays(b, a, 1))
def _(matrix: Tensor, vector: Tensor, *, result: Spec) -> Tensor:
    return _matvec(vector, matrix, None, result)


def _rhs_is_vectors(lhs: Spec, rhs: Spec, out: Spec, transpose_a: bool) -> bool:
    return not transpose_a and _matvec_pays(rhs, lhs, math.prod(out.shape[:-2]))


def _lhs_is_vectors(lhs: Spec, rhs: Spec, out: Spec, transpose_a: bool, transpose_b: bool) -> bool:
    return transpose_b and _matvec_pays(lhs, rhs, math.prod(out.shape[:-2]) * (1 if transpose_a else _MAX_VECTORS))


@matmul.faster(when=_rhs_is_vectors)
@batch_dot.faster(when=_rhs_is_vectors)
def _(lhs: Tensor, rhs: Tensor, *, result: Spec) -> Tensor:
    return _matvec(rhs, lhs, None, result, math.prod(result.shape[:-2]))


@matmul.faster(when=_lhs_is_vectors)
@batch_dot.faster(when=_lhs_is_vectors)
def _(lhs: Tensor, rhs: Tensor, *, result: Spec) -> Tensor:
    return _matvec(lhs, rhs, None, result, math.prod(result.shape[:-2]))
