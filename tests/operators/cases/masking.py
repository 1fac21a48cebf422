import numpy as np

from tests.operators.table import Case, Refusal, index, uniform

MASK = "_contrib_boolean_mask"

CASES = [
    Case(MASK, "rows", uniform(4, 3), index([0, 0.5, 0, -1]), reference=lambda data, mask: data[[1, 3]]),
    Case(MASK, "a vector", uniform(3), index([1, 0, 1], "bool"), reference=lambda data, mask: data[[0, 2]]),
    Case(MASK, "last axis", uniform(2, 2, 3), index([0, 1, 1], "int32"), axis=-1, reference=lambda d, m: d[..., 1:]),
    Case(MASK, "nothing", uniform(2, 3), index([0, 0]), np_shape=True, reference=lambda data, mask: np.zeros((0, 3))),
]

REFUSED = [
    Refusal(MASK, "a short mask", uniform(3, 2), index([1, 0]), says=r"index has shape \(2,\), but needs shape \(3,\)"),
    Refusal(MASK, "a matrix as mask", uniform(2, 2), index([[1, 0], [0, 1]]), says="index has 2 axes"),
    Refusal(MASK, "axis", uniform(2), index([1, 0]), axis=1, says="axis 1 is out of range"),
]
