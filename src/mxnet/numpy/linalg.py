"""Linear algebra, as `numpy.linalg` has it. Leading axes hold stacks of matrices."""

import math
from collections.abc import Sequence
from typing import Any

from mxnet.numpy._calls import Operand, apply, apply_many, is_operand

__all__ = """
    cholesky det eig eigh eigvals eigvalsh inv norm pinv slogdet solve svd tensorinv tensorsolve
""".split()


def norm(x: Operand, ord: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Any:
    """Return the norms of vectors along one axis, or of matrices along two. By default, that of the flattened array.

    `ord` is a number, `"fro"` or `"nuc"`. It may also be `"inf"` or `"-inf"`, which flatten unless given an axis.
    """
    axes = tuple(axis) if isinstance(axis, Sequence) else axis if axis is None else (axis,)
    if ord in (None, "fro", "f", "nuc"):
        flag = 2 if ord == "nuc" else -2 if ord is None and axes is None else 1
        return apply("_npi_norm", x, ord=2, axis=axes, keepdims=keepdims, flag=flag)
    order = float(ord)
    is_matrix = axes is not None and len(axes) == 2
    # MXNet's operator lacks the norms that are extremes, so a graph that it is to read must spell them out.
    if (math.isinf(order) and (axes or isinstance(ord, str))) or (is_matrix and abs(order) == 1):
        sizes = apply("_npi_absolute", x)
        if axes and is_matrix:
            sizes = apply("_np_sum", sizes, axis=axes[math.isinf(order)], keepdims=True)
        return apply("_np_max" if order > 0 else "_np_min", sizes, axis=axes, keepdims=keepdims)
    return apply("_npi_norm", x, ord=ord, axis=axes, keepdims=keepdims, flag=0 if is_matrix else -1)


def svd(a: Operand) -> tuple[Any, ...]:
    """Return `u`, descending singular values `s` and `v` such that `a = u @ diag(s) @ v`, in their reduced forms."""
    return tuple(apply_many("_npi_svd", a))


def cholesky(a: Operand) -> Any:
    """Return the lower triangular `L` for which a positive definite `a` is `L @ L.T`."""
    return apply("_npi_cholesky", a)


def inv(a: Operand) -> Any:
    """Invert each square matrix."""
    return apply("_npi_inv", a)


def pinv(a: Operand, rcond: float | Operand = 1e-15, hermitian: bool = False) -> Any:
    """Return the pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    if is_operand(rcond):
        return apply("_npi_pinv", a, rcond, hermitian=hermitian)
    return apply("_npi_pinv_scalar_rcond", a, rcond=rcond, hermitian=hermitian)


def det(a: Operand) -> Any:
    """Return the determinant of each square matrix."""
    return apply("_npi_det", a)


def slogdet(a: Operand) -> tuple[Any, ...]:
    """Return the sign of each determinant, and the logarithm of its magnitude."""
    return tuple(apply_many("_npi_slogdet", a))


def solve(a: Operand, b: Operand) -> Any:
    """Solve `a @ x = b`. If `b` has one axis fewer than `a`, it holds vectors."""
    return apply("_npi_solve", a, b)


def tensorinv(a: Operand, ind: int = 2) -> Any:
    """Invert `a` as a matrix whose rows are its first `ind` axes."""
    return apply("_npi_tensorinv", a, ind=ind)


def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Any:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving `axes` of `a` to the end."""
    return apply("_npi_tensorsolve", a, b, a_axes=tuple(axes or ()))


def eig(a: Operand) -> tuple[Any, ...]:
    """Return the eigenvalues, which must be real, and the eigenvectors as columns."""
    return tuple(apply_many("_npi_eig", a))


def eigvals(a: Operand) -> Any:
    """Return the eigenvalues, which must be real."""
    return apply("_npi_eigvals", a)


def eigh(a: Operand, UPLO: str = "L") -> tuple[Any, ...]:
    """Return the ascending eigenvalues of a symmetric matrix, given by one triangle, and eigenvectors as columns."""
    return tuple(apply_many("_npi_eigh", a, UPLO=UPLO))


def eigvalsh(a: Operand, UPLO: str = "L") -> Any:
    """Return the ascending eigenvalues of a symmetric matrix, given by its lower or upper triangle."""
    return apply("_npi_eigvalsh", a, UPLO=UPLO)
