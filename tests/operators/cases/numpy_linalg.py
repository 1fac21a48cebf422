"""NumPy's products and linear algebra."""

from functools import partial

import numpy as np
from numpy import linalg

from tests.operators import table
from tests.operators.table import FLOATS, Refusal, constant, exactly, uniform

Case = partial(table.Case, np_shape=True)
Real = partial(Case, dtypes=FLOATS)
VECTOR, MATRIX, BLOCK = uniform(3), uniform(2, 3), uniform(2, 3, 4)
SQUARE = exactly([[3, 1, -0.5], [0.25, -2, 1], [1, 0.5, 4]])
# Their gradients are right for symmetric changes only, which finite differences are not. See tests/numpy.
SYMMETRIC = exactly([[4, 1, 0.5], [1, 3, -1], [0.5, -1, 6]])
Symmetric = partial(Real, smooth=False)


def einsum(subscripts, *inputs):
    return Case("_npi_einsum", subscripts, *inputs, subscripts=subscripts, reference=partial(np.einsum, subscripts))


def norm(order, axis, flag=-1):
    attrs = {"ord": 2 if isinstance(order, str) else order, "axis": axis, "flag": flag, "keepdims": order == 1}
    reference = partial(linalg.norm, ord=order, axis=axis, keepdims=order == 1)
    return Real("_npi_norm", f"{order} over {axis}", BLOCK, reference=reference, **attrs)


def eigh(a):
    values, columns = linalg.eigh(a)
    return values, columns * np.sign(columns[np.abs(columns).argmax(0), range(len(a))])


CASES = [
    Case("_np_dot", "vectors", VECTOR, VECTOR, reference=np.dot),
    Case("_np_dot", "a number", uniform(), MATRIX, reference=np.dot),
    Case("_np_dot", "a matrix and a block", MATRIX, BLOCK, reference=lambda a, b: np.tensordot(a, b, (-1, -2))),
    Case("_npi_matmul", "a stack and a vector", BLOCK, uniform(4), reference=np.matmul),
    Case("_npi_matmul", "a vector and a stack", VECTOR, BLOCK, reference=np.matmul),
    Case("_npi_matmul", "stacks that broadcast", uniform(3, 1, 2, 3), BLOCK, reference=np.matmul),
    Case(
        "_npi_tensordot",
        "crossed axes",
        BLOCK,
        uniform(4, 3, 2),
        a_axes_summed=(-1, 0),
        b_axes_summed=(0, 2),
        reference=partial(np.tensordot, axes=((2, 0), (0, 2))),
    ),
    Case("_npi_tensordot_int_axes", "two axes", MATRIX, BLOCK, axes=2, reference=np.tensordot),
    einsum("ii", uniform(3, 3)),
    einsum("ba,...ac", MATRIX, BLOCK),
    einsum("i...,i,ij->j...", BLOCK, uniform(1), MATRIX),
    Real("_npi_norm", "flattened", BLOCK, flag=-2, reference=linalg.norm),
    norm(3, 1),
    norm(1, (2, 0)),
    norm(-2, (0, 2), flag=0),
    norm("fro", (1, 2), flag=1),
    norm("nuc", (1, 2), flag=2),
    # The signs of singular vectors and eigenvectors are arbitrary, so these rows ask only for agreement.
    Real("_npi_svd", "wide", exactly([[3, 1, -0.5], [0.25, -2, 1]]), random=True),
    Real("_npi_svd", "tall", exactly([[3, 1], [0.25, -2], [1, 0.5]]), random=True),
    Real("_npi_eig", "real eigenvalues", exactly([[3, 1, -0.5], [0.25, -2, 1], [1, 0.5, 9]]), random=True),
    Real("_npi_eigvals", "triangular", exactly([[1, 2], [0, 3]]), reference=np.diag),
    Symmetric("_npi_eigh", "upper", SYMMETRIC, UPLO="U", reference=eigh),
    Symmetric("_npi_eigvalsh", "lower", SYMMETRIC, reference=linalg.eigvalsh),
    Symmetric("_npi_cholesky", "a matrix", SYMMETRIC, reference=linalg.cholesky),
    Real("_npi_pinv_scalar_rcond", "wide", MATRIX, reference=linalg.pinv),
    Real("_npi_pinv", "a stack", BLOCK, constant([0, 1 / 1024]), reference=linalg.pinv),
    Real("_npi_solve", "a vector", SQUARE, VECTOR, reference=linalg.solve),
    Real("_npi_solve", "a matrix", SQUARE, uniform(3, 2), reference=linalg.solve),
    Real("_npi_tensorinv", "rows of two axes", exactly([[[3, 1], [0.5, 2]]]), reference=linalg.tensorinv),
    Real(
        "_npi_tensorsolve", "a moved axis", SQUARE, VECTOR, a_axes=(0,), reference=partial(linalg.tensorsolve, axes=[0])
    ),
]

REFUSED = [
    Refusal("_np_dot", "misfit", MATRIX, MATRIX, says="summed over"),
    Refusal("_npi_matmul", "a number", uniform(), MATRIX, says="at least one axis", np_shape=True),
    Refusal("_npi_einsum", "too few subscripts", MATRIX, subscripts="i", says="do not fit"),
    Refusal("_npi_einsum", "a new subscript", MATRIX, subscripts="ij->k", says="may name each"),
    Refusal("_npi_norm", "three axes", BLOCK, ord=1, says="over 3 axes"),
    Refusal("_npi_solve", "singular", exactly([[1, 2], [2, 4]]), uniform(2), says="singular"),
    Refusal("_npi_eig", "a rotation", exactly([[0, -1], [1, 0]]), says="complex eigenvalues"),
]
