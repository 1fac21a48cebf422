import numpy as np

from tests.operators.table import Case, Refusal, case_dtype, constant, index, uniform

ANY, MATRIX = uniform(3, 4, 2), uniform(3, 4)
STRAY = index([[2, 0, 2], [-1, 1.75, 7]])
PLACES, REPEATS = [[2, 0, 1], [1, 3, 1]], [[2, 0, 2], [1, 3, -3]]


def assigned(target, key, values):
    target = target.copy()
    target[key] = values
    return target


def scattered(target, values, indices):
    return assigned(target, tuple(indices.astype(int)), values)


CASES = [
    *(
        Case("take", f"{mode} on axis {axis}", ANY, STRAY, axis=axis, mode=mode, mxnet_gradient=axis == 0)
        for mode in ("clip", "wrap")
        for axis in (0, 1, -1)
    ),
    Case("take", "raise", MATRIX, index([3, 0, 3], "int32"), axis=1, mode="raise"),
    Case("take", "from a vector", uniform(4), index([1, 1, 3], "int64")),
    Case("take", "nothing", MATRIX, index([]), np_shape=True, reference=lambda a, i: a[:0]),
    Case("Embedding", "repeats and strays", STRAY, MATRIX, input_dim=3, output_dim=4),
    Case("Embedding", "one column", index([1, 1, 0], "int32"), uniform(2, 1), input_dim=2, output_dim=1),
    Case("pick", "the last axis", MATRIX, index([3, -1, 9])),
    Case("pick", "wrap", MATRIX, index([2, -1, 4, 0], "int32"), axis=0, mode="wrap"),
    Case("pick", "a middle axis, kept", ANY, index([[0, 3], [1, 1], [2, 0]]), axis=1, keepdims=True),
    Case("pick", "an index that keeps the axis", MATRIX, index([[1], [0], [3]], "int64")),
    Case("pick", "from a vector", uniform(4), index([2])),
    Case("batch_take", "clipped", MATRIX, index([-1, 9, 1], "int32"), mxnet_gradient=False),
    Case(
        "fill_element_0index",
        "one in each row",
        MATRIX,
        uniform(3),
        index([1, 0, 3]),
        reference=lambda lhs, mhs, rhs: assigned(lhs, ([0, 1, 2], rhs.astype(int)), mhs),
    ),
    Case("one_hot", "strays mark nothing", STRAY, depth=3, dtype=case_dtype),
    Case("one_hot", "values", constant([1, 0, 3]), depth=4, on_value=2.5, off_value=-1),
    Case("gather_nd", "elements, repeated", MATRIX, index([[2, 0, 2], [1, 3, 1]])),
    Case("gather_nd", "negative indices", MATRIX, index(REPEATS, "int32"), mxnet_gradient=False),
    Case("gather_nd", "rows, by a matrix", ANY, index([[[1, 0], [1, 2]]], "int64")),
    Case("_backward_gather_nd", "repeats add", uniform(3, 2), index([[2, 0, 2], [1, 3, 1]]), shape=(3, 4, 2)),
    Case("scatter_nd", "slices", uniform(3, 2), index(PLACES), shape=(3, 4, 2)),
    Case(
        "scatter_nd",
        "the last of repeats stays",
        uniform(3),
        index(REPEATS),
        shape=(3, 4),
        reference=lambda data, indices: scattered(np.zeros((3, 4)), data, indices),
    ),
    Case("_scatter_set_nd", "repeats", ANY, uniform(3, 2), index(REPEATS), shape=(3, 4, 2), reference=scattered),
    Case("where", "elements", constant([[1, 0, 2, 0]] * 3), MATRIX, MATRIX),
    Case("where", "rows", index([1, 0, -2], "int32"), ANY, ANY),
    *(Case("ravel_multi_index", f"{shape}", constant(PLACES), shape=shape) for shape in [(3, 4), (-1, 5)]),
    *(Case("unravel_index", f"{shape}", constant([0, 23, 9]), shape=shape) for shape in [(3, 4, 2), (-1, 5)]),
    Case(
        "unravel_index",
        "a matrix",
        constant([[5, 11]]),
        shape=(3, 4),
        reference=lambda flat: np.stack(np.unravel_index(flat.astype(int), (3, 4))),
    ),
]

REFUSED = [
    Refusal("take", "too large", MATRIX, index([3]), mode="raise", says="index 3 is out of bounds"),
    Refusal("take", "negative", MATRIX, index([-1]), mode="raise", says="index -1 is out of bounds"),
    Refusal("take", "no such axis", MATRIX, index([0]), axis=2, says="axis 2 is out of range"),
    Refusal("Embedding", "another table", STRAY, MATRIX, input_dim=5, output_dim=4, says="weight has shape"),
    Refusal("pick", "too few indices", MATRIX, index([0, 1]), says="index has shape"),
    Refusal("pick", "no axis", MATRIX, index([0, 1, 2]), axis="None", says="axis must be given"),
    Refusal("batch_take", "too few indices", MATRIX, index([0], "int32"), says="each of the 3 rows"),
    Refusal("fill_element_0index", "too large", MATRIX, uniform(3), index([0, 4, 0]), says="index 4"),
    Refusal("one_hot", "depth", STRAY, depth=-1, says="cannot be negative"),
    Refusal("gather_nd", "spills into the next row", MATRIX, index([[0], [4]]), says="index 4 is out of bounds"),
    Refusal("gather_nd", "too many axes", MATRIX, index([[0], [0], [0]]), says="addresses 3 axes"),
    Refusal("gather_nd", "a vector of indices", MATRIX, index([0, 0]), says="at least 2 axes"),
    Refusal("scatter_nd", "too small", uniform(1), index([[-4]]), shape=(3,), says="index -4 is out of bounds"),
    Refusal("_backward_gather_nd", "too large", uniform(1), index([[3]]), shape=(3,), says="index 3"),
    Refusal("where", "no broadcasting", constant([[1], [0], [1]]), MATRIX, MATRIX, says="condition has shape"),
    Refusal("ravel_multi_index", "too large", constant([[0], [4]]), shape=(3, 4), says="index 4"),
    Refusal("unravel_index", "too large", constant([12]), shape=(3, 4), says="index 12"),
    Refusal("unravel_index", "no shape", constant([1]), says="shape must be given"),
]
