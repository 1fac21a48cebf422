"""NumPy's operators that move, join, split, insert, delete and pad."""

from functools import partial

import numpy as np

from tests.operators import table
from tests.operators.table import Refusal, constant, index, uniform

Case = partial(table.Case, np_shape=True)
VECTOR, MATRIX, BLOCK = uniform(3), uniform(2, 3), uniform(2, 3, 4)


def like(op, function, label, *inputs, **attrs):
    """A row whose attributes have NumPy's names."""
    return Case(op, label, *inputs, reference=partial(function, **attrs), **attrs)


def joining(name, label, *inputs, **attrs):
    return Case(f"_npi_{name}", label, *inputs, reference=lambda *parts: getattr(np, name)(parts, **attrs), **attrs)


def padding(mode, widths, **attrs):
    reference = partial(np.pad, pad_width=widths, mode=mode, **{f"{name}s": value for name, value in attrs.items()})
    return Case("_npi_pad", mode, MATRIX, pad_width=widths, mode=mode, reference=reference, **attrs)


CASES = [
    like("_np_squeeze", np.squeeze, "to no axes", uniform(1, 1)),
    like("_np_squeeze", np.squeeze, "one axis", uniform(1, 3, 1), axis=-1),
    like("_np_transpose", np.transpose, "a cycle", BLOCK, axes=(1, -1, 0)),
    like("_np_moveaxis", np.moveaxis, "two axes", BLOCK, source=(0, -1), destination=(1, 0)),
    like("_npi_flip", np.flip, "every axis", MATRIX, axis=None),
    like("_np_roll", np.roll, "flattened", MATRIX, shift=-2),
    like("_np_roll", np.roll, "one shift for two axes", BLOCK, shift=1, axis=(1, 2)),
    like("_npi_rot90", np.rot90, "three turns", BLOCK, k=3, axes=(2, 0)),
    like("_npi_tril", np.tril, "a stack", BLOCK, k=1),
    like("_npi_tril", np.tril, "a vector", VECTOR, k=-1),
    like("_np_diagonal", np.diagonal, "outer axes", BLOCK, offset=1, axis1=0, axis2=2),
    like("_np_trace", np.trace, "below", BLOCK, offset=-1, axis1=2, axis2=1),
    like("_np_diagflat", np.diagflat, "a matrix", uniform(2, 2), k=-1),
    like("_np_diag", np.diag, "of a vector", VECTOR, k=1),
    like("_np_diag", np.diag, "of a matrix", MATRIX, k=1),
    Case("_npi_diag_indices_from", "square", constant(uniform(3, 3)), reference=lambda a: np.array(np.diag_indices(3))),
    Case("_npi_broadcast_to", "a kept size", VECTOR, shape=(2, -2), reference=lambda a: np.array([a, a])),
    joining("concatenate", "last axis", MATRIX, uniform(2, 1), axis=-1),
    joining("concatenate", "flattened", MATRIX, uniform(), axis=None),
    joining("stack", "last axis", VECTOR, VECTOR, axis=-1),
    joining("vstack", "a matrix and a row", MATRIX, VECTOR),
    joining("hstack", "vectors", VECTOR, uniform()),
    joining("hstack", "matrices", MATRIX, uniform(2, 1)),
    joining("dstack", "a matrix and a block", MATRIX, BLOCK),
    joining("column_stack", "a matrix and a column", MATRIX, uniform(2)),
    *[
        Case(f"_np_{lift.__name__}", "each rank", uniform(), VECTOR, MATRIX, num_args=3, reference=lift)
        for lift in (np.atleast_1d, np.atleast_2d, np.atleast_3d)
    ],
    Case("_npi_hsplit", "a vector", uniform(5), indices=(0, 1, -2), reference=lambda a: np.hsplit(a, (1, -2))),
    Case(
        "_npi_hsplit", "uneven parts", uniform(2, 8), indices=(), sections=3, reference=lambda a: np.hsplit(a, (3, 6))
    ),
    Case("_npi_dsplit", "halves", BLOCK, indices=(), axis=2, sections=2, reference=lambda a: np.dsplit(a, 2)),
    Case("_npi_delete", "one index", MATRIX, int_ind=-1, axis=1, reference=lambda a: np.delete(a, -1, 1)),
    Case("_npi_delete", "a range", MATRIX, start=4, step=-2, reference=lambda a: np.delete(a, np.s_[4::-2])),
    Case("_npi_delete", "repeated and outside", VECTOR, index([1, 1, 7], "int32"), reference=lambda a, _: a[::2]),
    Case(
        "_npi_insert_scalar",
        "two columns",
        MATRIX,
        uniform(2, 2),
        int_ind=-1,
        axis=1,
        reference=lambda a, v: np.insert(a, -1, v, 1),
    ),
    Case("_npi_insert_slice", "a number", MATRIX, val=3, step=2, reference=lambda a: np.insert(a, np.s_[::2], 3)),
    Case(
        "_npi_insert_tensor",
        "out of order",
        MATRIX,
        VECTOR,
        index([3, -3, 3], "int64"),
        axis=1,
        reference=lambda a, v, at: np.insert(a, at.astype(int), v, 1),
    ),
    padding("constant", ((1, 0), (0, 2)), constant_value=3),
    *[padding(mode, ((3, 1), (2, 5))) for mode in ("edge", "reflect", "symmetric", "maximum", "minimum")],
]

REFUSED = [
    Refusal("_np_squeeze", "a long axis", MATRIX, axis=0, says="cannot be removed"),
    Refusal("_np_roll", "uneven lengths", BLOCK, shift=(1, 2, 3), axis=(0, 1), says="same length"),
    Refusal("_np_diag", "three axes", BLOCK, says="vector or a matrix"),
    Refusal("_npi_hsplit", "out of order", MATRIX, indices=(0, 2, 1), says="in order"),
    Refusal("_npi_insert_scalar", "outside", VECTOR, val=1, int_ind=4, says="out of bounds"),
    Refusal("_npi_insert_scalar", "misfit", MATRIX, uniform(2), int_ind=0, axis=0, says="cannot fill"),
    Refusal("_npi_delete", "floats as indices", VECTOR, index([1]), says="must hold integers"),
    Refusal("_npi_pad", "a negative width", VECTOR, pad_width=((-1, 1),), says="0 or more"),
]
