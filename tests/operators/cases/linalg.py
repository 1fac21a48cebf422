import itertools
from functools import partial, reduce

import numpy as np

from tests.operators import table
from tests.operators.table import FLOATS, NUMBERS, Input, Refusal, exactly, uniform

Case = partial(table.Case, dtypes=FLOATS)
BOTH = False, True
SINGULAR = [[1, 2], [2, 4]]


def dominant(*shape):
    """Well-conditioned matrices. They are not symmetric, so they show which triangle is read."""
    rows, columns = shape[-2:]
    diagonal = np.eye(rows, columns) * (2 + 2 * np.arange(rows))[:, None]
    return Input(lambda rng, kind: rng.choice([-7, -5, -3, -1, 1, 3, 5, 7], shape) / 16 + diagonal)


def products():
    for a, b in itertools.product(BOTH, BOTH):
        factors = uniform(2, *((3, 2) if a else (2, 3))), uniform(2, *((4, 3) if b else (3, 4)))
        flags = {"transpose_a": a, "transpose_b": b}
        yield Case("_linalg_gemm", f"transposes {a} {b}", *factors, uniform(2, 2, 4), alpha=1.5, beta=-0.5, **flags)
        yield Case("_linalg_gemm2", f"transposes {a} {b}", *factors, alpha=-2, **flags)


def triangular(op):
    yield Case(op, "defaults", dominant(3, 3), uniform(3, 2))
    for transpose, rightside, lower in itertools.product(BOTH, BOTH, BOTH):
        flags = {"transpose": transpose, "rightside": rightside, "lower": lower}
        other = uniform(2, 2, 3) if rightside else uniform(2, 3, 2)
        yield Case(
            op,
            f"transpose {transpose}, right {rightside}, lower {lower}",
            dominant(2, 3, 3),
            other,
            alpha=-1.5,
            **flags,
        )


def packing():
    for offset in 0, 1, -2:
        yield Case("_linalg_extractdiag", f"offset {offset}", uniform(2, 3, 3), offset=offset, dtypes=NUMBERS)
        yield Case("_linalg_makediag", f"offset {offset}", uniform(2, 3), offset=offset, dtypes=NUMBERS)
    for offset, lower in itertools.product([0, 1, -1], BOTH):
        label, attrs = f"offset {offset}, lower {lower}", {"offset": offset, "lower": lower, "dtypes": NUMBERS}
        yield Case("_linalg_extracttrian", label, uniform(2, 4, 4), **attrs)
        yield Case("_linalg_maketrian", label, uniform(2, 6), **attrs)


def on_squares(op, **options):
    for label, shape in {"one matrix": (3, 3), "two batch axes": (2, 1, 4, 4), "single numbers": (3, 1, 1)}.items():
        yield Case(op, label, dominant(*shape), **options)


def empty(op, shape, *outputs):
    zeros = [np.zeros(each) for each in outputs]
    return Case(op, f"empty {shape}", uniform(*shape), np_shape=True, smooth=False, reference=lambda _: zeros)


def by_columns(*matrices):
    return np.stack([reduce(np.kron, columns) for columns in zip(*(each.T for each in matrices), strict=True)], 1)


CASES = [
    *products(),
    Case("_linalg_gemm", "defaults", uniform(2, 3), uniform(3, 4), uniform(2, 4)),
    Case("_linalg_gemm", "C is not read", uniform(1, 3), uniform(3, 2), table.constant([[np.nan, np.inf]]), beta=0),
    Case("_linalg_gemm", "rows first", uniform(2, 5, 2, 3), uniform(3, 5, 2, 4), uniform(2, 5, 2, 4), axis=0),
    Case("_linalg_gemm2", "defaults", uniform(2, 3), uniform(3, 4)),
    Case("_linalg_gemm2", "rows inside", uniform(2, 3, 5, 2), uniform(2, 3, 5, 4), axis=-3, transpose_a=True),
    Case("_linalg_syrk", "defaults", uniform(2, 3)),
    Case("_linalg_syrk", "transposed", uniform(2, 4, 3), transpose=True, alpha=-0.5),
    *triangular("_linalg_trmm"),
    *triangular("_linalg_trsm"),
    *packing(),
    Case("_linalg_extractdiag", "one number", uniform(1, 1)),
    Case("_linalg_makediag", "one vector", uniform(3)),
    Case("_linalg_extracttrian", "a corner", uniform(3, 3), offset=2),
    Case("_linalg_maketrian", "one vector", uniform(3)),
    # Symmetrised gradients are not the slope along one element; test_linalg.py checks them.
    *on_squares("_linalg_potrf", smooth=False),
    Case("_linalg_potrf", "upper", dominant(2, 3, 3), lower=False, smooth=False),
    *on_squares("_linalg_syevd", smooth=False),
    *on_squares("_linalg_potri"),
    Case("_linalg_potri", "upper", dominant(2, 3, 3), lower=False),
    *on_squares("_linalg_gelqf"),
    Case("_linalg_gelqf", "wide", dominant(2, 3, 5)),
    Case("_linalg_gelqf", "one row", uniform(1, 4)),
    *on_squares("_linalg_sumlogdiag"),
    *on_squares("_linalg_inverse"),
    *on_squares("_linalg_det"),
    *on_squares("_linalg_slogdet"),
    *(Case(f"_linalg_{op}", "NumPy shapes", dominant(2, 2), np_shape=True) for op in ("det", "slogdet", "sumlogdiag")),
    Case("_linalg_inverse", "rows are swapped", exactly([[0, 2, 1], [3, 0.5, 0], [1, 0, 4]])),
    Case("_linalg_det", "rows are swapped", exactly([[0, 2, 1], [3, 0.5, 0], [1, 0, 4]])),
    Case("_linalg_slogdet", "negative", exactly([[0.5, 2], [3, 1]])),
    Case("_linalg_det", "singular", exactly([SINGULAR, [[1, 2], [3, 4]]]), mxnet_gradient=False),
    Case("_linalg_slogdet", "singular", exactly(SINGULAR), smooth=False),
    *(
        empty(f"_linalg_{op}", shape, shape)
        for op in ("potrf", "potri", "inverse", "syrk")
        for shape in [(0, 2, 2), (0, 0)]
    ),
    *(empty(f"_linalg_{op}", (0, 2, 2), (0,)) for op in ("det", "sumlogdiag")),
    empty("_linalg_slogdet", (0, 2, 2), (0,), (0,)),
    empty("_linalg_syevd", (2, 0, 0), (2, 0, 0), (2, 0)),
    empty("_linalg_gelqf", (0, 3), (0, 3), (0, 0)),
    empty("_linalg_extracttrian", (2, 0, 0), (2, 0)),
    empty("_linalg_maketrian", (0, 3), (0, 2, 2)),
    Case("khatri_rao", "one matrix", uniform(3, 2), mxnet_gradient=False),
    Case("khatri_rao", "three matrices", uniform(2, 3), uniform(4, 3), uniform(3, 3), mxnet_gradient=False),
    Case("khatri_rao", "integers too", uniform(2, 2), uniform(3, 2), dtypes=NUMBERS, reference=by_columns),
]

REFUSED = [
    Refusal(
        "_linalg_gemm2", "misfit", uniform(2, 3), uniform(4, 5), says=r"B has shape \(4, 5\), but needs shape \(3, "
    ),
    Refusal("_linalg_gemm2", "batches differ", uniform(1, 2, 2), uniform(3, 2, 2), says="B has shape"),
    Refusal("_linalg_gemm2", "vectors", uniform(3), uniform(3), says="A has 1 axes, but needs at least 2"),
    Refusal("_linalg_gemm2", "rows last", uniform(2, 2), uniform(2, 2), axis=-1, says="other than the last"),
    Refusal("_linalg_gemm2", "integers", uniform(2, 2), uniform(2, 2), dtype_of_inputs="int32", says="floating-point"),
    Refusal("_linalg_gemm", "C does not broadcast", uniform(2, 3), uniform(3, 4), uniform(1, 4), says="C has shape"),
    Refusal("_linalg_trmm", "wrong side", uniform(2, 2), uniform(2, 3), rightside=True, says="B has shape"),
    Refusal("_linalg_trsm", "singular", exactly([[1, 5], [1, 0]]), uniform(2, 2), says="A is singular"),
    Refusal("_linalg_potri", "singular", exactly([[1, 5], [1, 0]]), says="A is singular"),
    Refusal("_linalg_inverse", "singular", exactly([np.eye(2), SINGULAR]), says=r"A\[1\] is singular"),
    Refusal("_linalg_potrf", "indefinite", exactly([[1, 2], [2, 1]]), says="A is not positive definite"),
    Refusal("_linalg_potrf", "semidefinite", exactly([[np.eye(2), SINGULAR]]), says=r"A\[0, 1\] is not positive"),
    *(
        Refusal(f"_linalg_{op}", "not square", uniform(2, 3), says="A must hold square matrices")
        for op in ("potrf", "potri", "syevd", "inverse", "det", "slogdet", "sumlogdiag", "extractdiag", "extracttrian")
    ),
    Refusal("_linalg_gelqf", "tall", uniform(3, 2), says="more rows than columns"),
    Refusal("_linalg_extractdiag", "offset", uniform(2, 2), offset=-2, says="offset -2 lies outside"),
    Refusal("_linalg_maketrian", "no triangle", uniform(4), says="4 elements .* do not fill a triangle"),
    Refusal("khatri_rao", "columns differ", uniform(2, 3), uniform(2, 4), says=r"args\[1\] has shape"),
    Refusal("khatri_rao", "vector", uniform(3), says="has 1 axes, but needs 2"),
]
