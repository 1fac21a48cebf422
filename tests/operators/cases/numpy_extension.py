from functools import partial

import numpy as np

from tests.operators import table
from tests.operators.table import Refusal, constant, index, uniform

Case = partial(table.Case, np_shape=True)

FILL, ASSIGN = "_npi_boolean_mask_assign_scalar", "_npi_boolean_mask_assign_tensor"
MASK = index([1, 0, 1], "bool")


def reshaping(label, source, target, **attrs):
    return Case("_npx_reshape", label, uniform(*source), reference=lambda a: a.reshape(target), **attrs)


def assigned(data, mask, value=3, start_axis=0):
    data = data.copy()
    data[(*[slice(None)] * start_axis, mask.astype(bool))] = value
    return data


CASES = [
    reshaping("copy and infer", (2, 3, 2), (2, 6), newshape=(-2, -1)),
    reshaping("drop and keep the rest", (1, 2, 3), (2, 3), newshape=(-3, -4)),
    reshaping("merge and split", (2, 2, 6), (4, 2, 3), newshape=(-5, -6, -1, 3)),
    reshaping("from the end", (2, 6), (2, 2, 3), newshape=(-4, -1, 3, -6), reverse=True),
    reshaping("to no axes", (1, 1), (), newshape=(-3, -3)),
    Case("_npx_nonzero", "a matrix", constant([[0, 2], [1, 0]]), reference=np.argwhere),
    Case("_npx_nonzero", "no axes", constant(2), reference=lambda x: np.zeros((1, 1))),
    Case(FILL, "rows", uniform(3, 2), MASK, value=3, reference=assigned),
    Case(FILL, "columns", uniform(2, 3), MASK, value=3, start_axis=1, reference=partial(assigned, start_axis=1)),
    Case(ASSIGN, "each its own", uniform(3, 2), MASK, uniform(2, 2), reference=assigned),
    Case(
        ASSIGN, "broadcast", uniform(2, 3), MASK, uniform(2, 1), start_axis=1, reference=partial(assigned, start_axis=1)
    ),
    Case("_npx_constraint_check", "all hold", index([1, 1], "bool"), reference=lambda holds: np.array(True)),
    Case("_npi_share_memory", "apart", index([1, 2]), index([1, 2]), reference=lambda a, b: np.array(False)),
]

REFUSED = [
    Refusal("_npx_reshape", "a wide axis", uniform(2, 3), newshape=(-3, -2), says="size 2 cannot be dropped"),
    Refusal("_npx_reshape", "too few axes", uniform(2), newshape=(-5,), says="an axis that a does not have"),
    Refusal("_npx_reshape", "a bad split", uniform(6), newshape=(-6, 4, -1), says="6 elements cannot be given"),
    Refusal("_npx_reshape", "two to infer", uniform(6), newshape=(-1, -1), says="one may be -1"),
    Refusal("_npx_reshape", "no such code", uniform(6), newshape=(-7,), says="neither a size nor"),
    Refusal(FILL, "a short mask", uniform(4), MASK, value=0, says="does not match the axes of data"),
]
