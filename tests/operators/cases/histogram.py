import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, uniform

VALUES = constant([[0, 1, 1, 2], [3, 4, 5, 9]])

CASES = [
    Case("_histogram", "equal bins", VALUES, bin_cnt=2, range=(1, 5)),
    Case("_histogram", "fractions", constant(uniform(4, 5)), bin_cnt=3, range=(-1.5, 1.5), dtypes=FLOATS),
    Case("_histogram", "an empty range", VALUES, bin_cnt=1, range=(1, 1), dtypes=FLOATS),
    Case("_histogram", "given edges", VALUES, constant([1, 2, 2, 5]), reference=np.histogram),
    Case(
        "_histogram",
        "not numbers",
        constant([np.nan, 1, np.inf]),
        constant([0, 2]),
        dtypes=FLOATS,
        reference=lambda _, bins: [[1], bins],
    ),
]

REFUSED = [
    Refusal("_histogram", "no range", VALUES, bin_cnt=2, says="either bin_cnt and range"),
    Refusal("_histogram", "backwards", VALUES, bin_cnt=2, range=(5, 1), says="lower and upper bound"),
    Refusal("_histogram", "disorder", VALUES, constant([2, 1, 3]), says="ascending order"),
    Refusal("_histogram", "one edge", VALUES, constant([2]), says="at least 2 edges"),
]
