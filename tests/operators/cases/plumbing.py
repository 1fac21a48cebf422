import numpy as np

from tests.operators.table import FLOATS, NUMBERS, Case, Refusal, case_dtype, constant, exactly, index, uniform

ANY = uniform(2, 3, 4)
ALL = (*NUMBERS, "bool")

CASES = [
    Case("_copy", "any", ANY, dtypes=ALL),
    Case("BlockGrad", "any", ANY, smooth=False),
    Case("Cast", "to float64", ANY, dtype="float64", dtypes=ALL),
    Case("Cast", "to its own dtype", ANY, dtype=case_dtype),
    Case("Cast", "to int32 truncates", constant(ANY), dtype="int32"),
    Case("Cast", "to uint8 wraps", constant([-1.5, 300, 7]), dtype="uint8", dtypes=FLOATS),
    Case("cast_storage", "dense stays dense", ANY, stype="default"),
    Case("amp_cast", "floats only", ANY, dtype="float64"),
    Case("amp_multicast", "widest", ANY, index([1.5], "float64"), num_outputs=2, dtypes=FLOATS, reference=lambda *a: a),
    Case("_np_reshape", "one size is inferred", ANY, newshape=(4, -1), reference=lambda a: a.reshape(4, -1)),
    Case("_np_reshape", "to a scalar", uniform(1, 1), newshape=(), reference=np.squeeze),
    Case("_npi_broadcast_to", "more axes", uniform(3, 1), shape=(2, 3, 4), reference=lambda a: a + np.zeros((2, 3, 4))),
    *(Case(name, "matrix", shape=(2, 3), dtype=case_dtype, dtypes=ALL[:4]) for name in ("_zeros", "_ones")),
    Case("_zeros", "empty", shape=(0, 3), np_shape=True, dtypes=["float32"]),
    Case("_zeros_without_dtype", "alone", shape=(2,), dtypes=["float32"], reference=lambda: np.zeros(2)),
    Case("_full", "matrix", shape=(2, 3), value=5, dtype=case_dtype),
    *(Case(name, "any", ANY) for name in ("zeros_like", "ones_like", "shape_array", "size_array")),
    Case("_arange", "stop only", start=4, dtype=case_dtype),
    Case("_arange", "down, repeated", start=5, stop=0, step=-2, repeat=2, dtype=case_dtype),
    Case("_arange", "fractions", start=0.5, stop=2, step=0.375, dtype=case_dtype, dtypes=FLOATS),
    Case("_arange", "fractions as integers", start=1.5, stop=12, step=1.75, dtype=case_dtype, dtypes=("int32",)),
    Case("_contrib_arange_like", "elements", constant(ANY), start=1, step=2),
    Case("_contrib_arange_like", "axis", constant(ANY), axis=-1),
    Case("_linspace", "closed", start=1, stop=3, num=5, dtype=case_dtype, dtypes=FLOATS),
    Case("_linspace", "open", start=1, stop=3, num=4, endpoint=False, dtype=case_dtype, dtypes=FLOATS),
    Case("_eye", "square", N=3, dtype=case_dtype),
    Case("_eye", "below the diagonal", N=3, M=4, k=-1, dtype=case_dtype),
]

REFUSED = [
    Refusal("Cast", "no such dtype", ANY, dtype="complex64", says="dtype must be a dtype"),
    Refusal("_np_reshape", "elements would be lost", ANY, newshape=(5, -1), says="24 elements"),
    Refusal("_zeros", "unknown size", shape=(0, 3), says="0 means unknown"),
    Refusal("_zeros", "negative size", shape=(-2, 3), says="negative size"),
    Refusal("_arange", "never arrives", start=3, stop=1, says="do not lead from 3 to 1"),
    Refusal("_npi_broadcast_to", "misfit", exactly([1, 2]), shape=(1,), says="does not broadcast"),
]
