import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, index, positive, uniform

A = uniform(4, 3)
HOLES = constant(exactly([[0, 2, 0], [0, 0, 0], [1, 0, 3], [0, 5, 0]]))


def kept(data, indices):
    return data * np.isin(np.arange(len(data)), indices).reshape(-1, *[1] * (data.ndim - 1))


# MXNet refuses dense inputs to those that have a reference.
CASES = [
    Case("_scatter_plus_scalar", "dense", A, scalar=2, dtypes=FLOATS),
    Case("_scatter_minus_scalar", "dense", A, scalar=2, dtypes=FLOATS),
    Case("_scatter_elemwise_div", "dense", A, positive(4, 3), dtypes=FLOATS),
    Case("_square_sum", "everything", A, reference=lambda a: np.sum(a * a).reshape(1), dtypes=FLOATS),
    Case("_square_sum", "columns", A, axis=0, reference=lambda a: np.sum(a * a, 0)),
    Case("_square_sum", "rows", A, axis=1, keepdims=True, reference=lambda a: np.sum(a * a, 1, keepdims=True)),
    Case("_square_sum", "exclude", uniform(2, 3, 2), axis=1, exclude=True, reference=lambda a: np.sum(a * a, (0, 2))),
    Case("_sparse_retain", "in order", A, index([0, 3]), reference=kept),
    Case("_sparse_retain", "repeats", uniform(4, 2, 2), index([2, 0, 2], "int64"), reference=kept),
    Case(
        "_contrib_SparseEmbedding",
        "repeats",
        index([3, 0, 3]),
        A,
        input_dim=4,
        output_dim=3,
        reference=lambda data, weight: weight[data.astype(int)],
    ),
    Case("_contrib_getnnz", "everything", HOLES, reference=lambda a: [[4]]),
    Case("_contrib_getnnz", "columns", HOLES, axis=0, reference=lambda a: np.count_nonzero(a, 0)),
    Case("_contrib_getnnz", "rows", HOLES, axis=1, reference=lambda a: np.count_nonzero(a, 1)),
    Case("_contrib_quadratic", "through zero", A, a=2, b=-1, dtypes=FLOATS),
    Case("_contrib_quadratic", "shifted", A, a=1, b=2, c=3),
]

REFUSED = [
    Refusal("_sparse_retain", "no such row", A, index([4]), says="index 4 is out of bounds"),
    Refusal("_contrib_getnnz", "not a matrix", uniform(3), says="needs 2"),
    Refusal("_square_sum", "no such axis", A, axis=2, says="axis"),
]
