import numpy as np

from tests.operators.table import Case, Refusal, constant, index, uniform

OLD = uniform(4, 3)


def last_stays(old, _, new):
    return np.stack([new[1], old[1], new[2], old[3]])


CASES = [
    Case("_contrib_index_copy", "rows", OLD, index([3, 0]), uniform(2, 3)),
    Case("_contrib_index_copy", "repeats", OLD, index([2, 0, 2], "int64"), uniform(3, 3), reference=last_stays),
    Case("_contrib_index_array", "all axes", constant(uniform(2, 3))),
    Case("_contrib_index_array", "some axes", constant(uniform(2, 3, 2)), axes=(-1, 1)),
]

REFUSED = [
    Refusal("_contrib_index_copy", "no such row", OLD, index([4]), uniform(1, 3), says="index 4 is out of bounds"),
    Refusal("_contrib_index_copy", "other width", OLD, index([1]), uniform(1, 2), says="new_tensor has shape"),
    Refusal("_contrib_index_array", "no such axis", OLD, axes=(2,), says="axis 2 is out of range"),
]
