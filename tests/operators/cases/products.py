import itertools

from tests.operators.table import FLOATS, Case, Refusal, uniform

FLAGS = list(itertools.product([False, True], repeat=2))


def pair(rows, inner, columns, transpose_a, transpose_b, batch=()):
    lhs = (*inner, *rows) if transpose_a else (*rows, *inner)
    rhs = (*columns, *inner) if transpose_b else (*inner, *columns)
    return uniform(*batch, *lhs), uniform(*batch, *rhs)


def product(op, label, *sizes, batch=()):
    return [
        Case(op, f"{label}, transposes {a} {b}", *pair(*sizes, a, b, batch), transpose_a=a, transpose_b=b)
        for a, b in FLAGS
    ]


CASES = [
    *product("dot", "matrices", [2], [3], [4]),
    *product("dot", "more axes", [2, 3], [4], [5, 2]),
    Case("dot", "vectors", uniform(5), uniform(5)),
    Case("dot", "matrix and vector", uniform(2, 3), uniform(3)),
    Case("dot", "vector and matrix", uniform(3), uniform(3, 2)),
    *product("batch_dot", "one batch axis", [2], [3], [4], batch=[5]),
    *product("batch_dot", "two batch axes", [2], [3], [4], batch=[2, 3]),
    Case("FullyConnected", "matrix", uniform(3, 4), uniform(5, 4), uniform(5), num_hidden=5),
    Case(
        "FullyConnected",
        "bias as a column",
        uniform(3, 4),
        uniform(3, 4),
        uniform(3, 1),
        num_hidden=3,
        reference=lambda x, w, b: x @ w.T + b.T,
    ),
    Case("FullyConnected", "flattened", uniform(3, 2, 2, 3), uniform(5, 12), num_hidden=5, no_bias=True),
    Case("FullyConnected", "last axis", uniform(3, 2, 4), uniform(5, 4), uniform(5), num_hidden=5, flatten=False),
    Case("FullyConnected", "one feature", uniform(3), uniform(2, 1), uniform(2), num_hidden=2, dtypes=FLOATS),
]

REFUSED = [
    Refusal("dot", "misfit", uniform(2, 3), uniform(4, 5), says="lhs has 3 elements .* rhs has 4"),
    Refusal("batch_dot", "batches differ", uniform(2, 3, 4), uniform(3, 4, 5), says="rhs has shape"),
    Refusal("FullyConnected", "features", uniform(2, 3), uniform(4, 5), num_hidden=4, no_bias=True, says="weight has"),
]
