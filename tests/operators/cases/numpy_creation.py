from functools import partial

import numpy as np

from tests.operators import table
from tests.operators.table import FLOATS, Refusal, case_dtype, constant, uniform

Case = partial(table.Case, np_shape=True)
Made = partial(Case, dtype=case_dtype)
Real = partial(Made, dtypes=FLOATS)

CASES = [
    Made("_npi_zeros", "no axes", shape=(), reference=lambda: np.zeros(())),
    Made("_npi_zeros", "an empty axis", shape=(2, 0), reference=lambda: np.zeros((2, 0))),
    Made("_npi_ones", "a matrix", shape=(2, 3), reference=lambda: np.ones((2, 3))),
    Case("_np_copy", "a matrix", uniform(2, 3), reference=np.copy),
    Case("_npi_full_like", "its dtype", constant(uniform(2)), fill_value=3, reference=lambda a: np.full_like(a, 3)),
    Made("_npi_arange", "down", start=5, stop=0, step=-2, reference=lambda: np.arange(5, 0, -2)),
    Made("_npi_arange", "away from stop", start=5, stop=0, reference=lambda: np.arange(5, 0)),
    Real("_npi_logspace", "to the end", start=0, stop=3, num=4, base=2, reference=lambda: np.array([1, 2, 4, 8])),
    Real("_npi_logspace", "short of it", start=-1, stop=1, num=2, endpoint=False, reference=lambda: np.array([0.1, 1])),
    Made("_npi_eye", "square", N=3, k=-1, reference=lambda: np.eye(3, k=-1)),
    Made("_npi_eye", "no columns", N=3, M=0, reference=lambda: np.eye(3, 0)),
    Made("_npi_identity", "three rows", shape=(3, 3), reference=lambda: np.eye(3)),
    Made("_npi_indices", "three axes", dimensions=(2, 1, 3), reference=lambda: np.indices((2, 1, 3))),
    *[
        Real(f"_npi_{window.__name__}", f"{count} points", M=count, reference=partial(window, count))
        for window in (np.hanning, np.hamming, np.blackman)
        for count in (1, 6)
    ],
]

REFUSED = [
    Refusal("_npi_arange", "no step", start=0, stop=2, step=0, says="do not lead from 0 to 2"),
    Refusal("_npi_arange", "repeats", start=2, repeat=2, says="repeat must be 1"),
    Refusal("_npi_identity", "oblong", shape=(2, 3), says="is square"),
    Refusal("_npi_eye", "negative", N=-1, says="negative size"),
]
