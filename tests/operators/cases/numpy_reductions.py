from functools import partial

import numpy as np

from tests.operators import table
from tests.operators.table import FLOATS, INTEGERS, NUMBERS, Refusal, exactly, index, positive, uniform

SOME = ("float64", "float16", "int32")
Case = partial(table.Case, np_shape=True, dtypes=SOME)

ANY, EMPTY = uniform(2, 3, 2), exactly(np.zeros((0, 2)))
SOME_ZEROS = exactly([[0, 0, 0], [1, 0, 2], [3, 1, 2]])


def like_numpy(op, label, *inputs, dtypes=SOME, smooth=True, **attrs):
    """The attributes have the names of NumPy's arguments."""
    reference = partial(getattr(np, op.split("_", 2)[2]), **attrs)
    return Case(op, label, *inputs, dtypes=dtypes, smooth=smooth, reference=reference, **attrs)


CASES = []
for _op in ("_np_sum", "_np_prod", "_npi_mean", "_npi_var", "_npi_std", "_np_max", "_np_min"):
    CASES += [
        like_numpy(_op, "some axes", ANY, axis=(0, -1), keepdims=True, dtypes=NUMBERS),
        like_numpy(_op, "to a scalar", uniform(2, 2)),
        like_numpy(_op, "over no axes", uniform(3), axis=()),
    ]

CASES += [
    *(like_numpy(op, "dtype", ANY, axis=1, dtype="float64") for op in ("_np_sum", "_np_prod", "_npi_mean", "_npi_std")),
    *(like_numpy(op, "initial", ANY, axis=1, initial=3) for op in ("_np_sum", "_np_prod")),
    *(
        like_numpy(op, "of nothing", EMPTY, axis=0, smooth=False)
        for op in ("_np_sum", "_np_prod", "_np_all", "_np_any")
    ),
    *(
        like_numpy(op, "booleans", SOME_ZEROS, axis=0, dtypes=("bool",))
        for op in ("_np_sum", "_npi_mean", "_npi_argmax")
    ),
    *(
        like_numpy(op, "zeros", SOME_ZEROS, axis=1, dtypes=(*NUMBERS, "bool"), smooth=False)
        for op in ("_np_all", "_np_any")
    ),
    *(like_numpy(op, "ddof", ANY, axis=1, ddof=1) for op in ("_npi_var", "_npi_std")),
    *(like_numpy(op, "ties", SOME_ZEROS, axis=0, smooth=False) for op in ("_npi_argmax", "_npi_argmin")),
    like_numpy("_npi_argmin", "flattened", ANY),
    like_numpy("_np_prod", "zeros", SOME_ZEROS, axis=1),
    Case("_npi_mean", "truncated", exactly([-1, -2, -4]), dtype="int64", dtypes=("int32",), reference=lambda a: -2),
    Case("_npi_average", "unweighted", ANY, axis=1, weighted=False, reference=lambda a: a.mean(1)),
    Case(
        "_npi_average",
        "a weight for each",
        ANY,
        positive(2, 3, 2),
        axis=(0, 2),
        reference=lambda a, w: np.average(a, (0, 2), w),
    ),
    Case(
        "_npi_average",
        "a vector",
        ANY,
        positive(3),
        axis=-2,
        returned=True,
        reference=lambda a, w: np.average(a, 1, w, True),
    ),
    *(
        Case(
            "_npi_percentile",
            how,
            ANY,
            index([0, 30, 50, 100]),
            axis=(0, 2),
            interpolation=how,
            reference=partial(np.percentile, axis=(0, 2), method=how),
        )
        for how in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    Case(
        "_npi_percentile", "one", ANY, q_scalar=40, keepdims=True, reference=partial(np.percentile, q=40, keepdims=True)
    ),
    Case(
        "_npi_percentile",
        "not finite",
        exactly([[1, np.nan, 2], [1, 2, np.inf]]),
        q_scalar=50,
        axis=1,
        dtypes=FLOATS,
        smooth=False,
        reference=lambda a: np.array([np.nan, 2]),
    ),
    Case("_npi_percentile", "halfway", exactly([1, 3]), q_scalar=50, interpolation="nearest", reference=np.max),
    Case("_npi_bincount", "counts", exactly([3, 0, 3]), dtypes=INTEGERS, reference=lambda a: np.array([1, 0, 0, 2])),
    Case(
        "_npi_bincount",
        "weights",
        index([3, 0, 3], "int32"),
        uniform(3),
        has_weights=True,
        minlength=6,
        reference=lambda a, w: np.bincount(a.astype(int), w, 6),
    ),
    like_numpy("_npi_unique", "flattened", SOME_ZEROS, dtypes=(*NUMBERS, "bool"), smooth=False, return_counts=True),
    like_numpy("_npi_unique", "of nothing", EMPTY, smooth=False),
    like_numpy(
        "_npi_unique",
        "columns",
        exactly([[2, 1, 2, 1], [0, 5, 0, 3]]),
        axis=-1,
        smooth=False,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    ),
    like_numpy("_npi_diff", "once", ANY, dtypes=NUMBERS),
    like_numpy("_npi_diff", "twice", ANY, n=2, axis=1),
    like_numpy("_npi_diff", "not at all", ANY, n=0),
    like_numpy("_npi_diff", "until nothing is left", ANY, n=3, smooth=False),
    Case("_npi_ediff1d", "plain", ANY, reference=np.ediff1d),
    Case(
        "_npi_ediff1d",
        "two arrays",
        ANY,
        uniform(2),
        uniform(1, 3),
        to_begin_arr_given=True,
        to_end_arr_given=True,
        reference=lambda a, begin, end: np.ediff1d(a, end, begin),
    ),
    Case(
        "_npi_ediff1d",
        "a number and an array",
        ANY,
        uniform(2),
        to_begin_scalar=7,
        to_end_arr_given=True,
        reference=lambda a, end: np.ediff1d(a, end, 7),
    ),
    like_numpy("_npi_polyval", "a parabola", uniform(3), ANY, dtypes=NUMBERS),
    like_numpy("_npi_polyval", "a constant", uniform(1), ANY),
]

REFUSED = [
    Refusal("_np_sum", "an axis twice", ANY, axis=(0, -3), says="names an axis twice"),
    Refusal("_np_max", "of nothing", EMPTY, np_shape=True, says="no element to choose"),
    Refusal("_npi_argmax", "of nothing", EMPTY, axis=0, np_shape=True, says="no element to choose"),
    Refusal("_npi_mean", "initial", ANY, initial=1, says="no initial value"),
    Refusal("_npi_average", "a vector without an axis", ANY, uniform(3), says="vector along the one axis"),
    Refusal("_npi_percentile", "too high", ANY, q_scalar=101, says="from 0 to 100"),
    Refusal("_npi_bincount", "negative", exactly([1, -2]), dtype_of_inputs="int32", says="holds -2"),
    Refusal("_npi_bincount", "floats", exactly([1]), says="must hold integers"),
    Refusal("_npi_diff", "negative order", ANY, n=-1, says="must not be negative"),
    Refusal("_npi_polyval", "a matrix of coefficients", ANY, ANY, says="p has 3 axes"),
]
