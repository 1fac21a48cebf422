import numpy as np

from tests.operators.table import NUMBERS, Case, Refusal, index, uniform

ANY = uniform(2, 3, 4)
THIN = uniform(1, 3, 1)
EMPTY = uniform(0, 2, 3)
CODES = [(4, 6), (0, -1), (-1, 0), (-2,), (6, 1, -2), (-2, 1), (-3, 0), (0, -3), (0, 0, -4, -1, 2), (-1, -4, 1, 3, 0)]


def like(*shape):
    return index(np.zeros(shape), "int32")


def in_shape(*shape):
    return lambda data: data.reshape(shape)


CASES = [
    *(Case("Reshape", str(codes), ANY, shape=codes, dtypes=("float32", "float64")) for codes in CODES),
    *(Case("Reshape", f"{codes} reversed", ANY, shape=codes, reverse=True) for codes in [(-1, 0), (-2, 2, -1, -4)]),
    Case("Reshape", "-1 after a split", ANY, shape=(-4, 1, 2, -1, 1), reference=in_shape(1, 2, 12, 1)),
    Case("Reshape", "booleans", ANY, shape=-1, dtypes=("bool",), reference=np.ravel),
    Case("Reshape", "the old spelling", ANY, target_shape=(0, 4)),
    Case("Reshape", "the old spelling keeps the batch", ANY, target_shape=(7, 0, 2), keep_highest=True),
    Case("Reshape", "an empty batch", EMPTY, shape=(0, -1), np_shape=True, reference=in_shape(0, 6)),
    Case("Reshape", "the empty axis is inferred", EMPTY, shape=(3, -1), np_shape=True, reference=in_shape(3, 0)),
    Case("Flatten", "three axes", ANY),
    Case("Flatten", "a vector", uniform(3)),
    Case("Flatten", "an empty batch", EMPTY, np_shape=True, reference=in_shape(0, 6)),
    *(Case("expand_dims", f"axis {axis}", uniform(2, 3), axis=axis) for axis in (0, 2, -2)),
    Case("squeeze", "every axis of size 1", THIN),
    Case("squeeze", "one axis", THIN, axis=-1),
    Case("squeeze", "no axis", THIN, axis=()),
    Case("squeeze", "one axis always stays", uniform(1, 1)),
    Case("reshape_like", "the whole shape", ANY, like(4, 6)),
    Case("reshape_like", "some axes", uniform(2, 6, 2), like(5, 3, 2), lhs_begin=1, lhs_end=-1, rhs_begin=-2),
    Case("reshape_like", "the first axes", uniform(6, 2), like(3, 2, 5), lhs_end=1, rhs_end=2),
    Case("broadcast_to", "two axes", THIN, shape=(2, 3, 4)),
    Case("broadcast_to", "0 keeps a size", THIN, shape=(0, 0, 2)),
    Case("broadcast_to", "nothing to do", THIN, shape=(1, 3, 1)),
    Case("broadcast_axis", "one axis", THIN, axis=2, size=2),
    Case("broadcast_axis", "two axes", THIN, axis=(2, 0), size=(2, 4)),
    Case("broadcast_axis", "from the end", THIN, axis=-1, size=2, reference=lambda a: a.repeat(2, -1)),
    Case("broadcast_like", "the whole shape", THIN, like(2, 3, 2)),
    Case("broadcast_like", "some axes", THIN, like(4, 2), lhs_axes=(0, -1), rhs_axes=(-1, 0)),
    Case("_copyto", "a copy", ANY, dtypes=(*NUMBERS, "bool"), reference=np.copy),
    Case("_identity_with_attr_like_rhs", "only lhs counts", uniform(2, 3), uniform(2, 3)),
]

REFUSED = [
    Refusal("Reshape", "fewer elements", ANY, shape=(2, 3), says=r"24 elements .* shape \(2, 3\)"),
    Refusal("Reshape", "more elements", ANY, shape=(5, 5), says="24 elements"),
    Refusal("Reshape", "a remainder", ANY, shape=(-1, 5), says="5 does not divide 24"),
    Refusal("Reshape", "two unknowns", ANY, shape=(-1, -1), says="only one size"),
    Refusal("Reshape", "no such code", ANY, shape=(-5, 2), says="-5 is neither"),
    Refusal("Reshape", "nothing to copy", ANY, shape=(0, 0, 0, 0), says="code 0 refers to an axis"),
    Refusal("Reshape", "nothing to merge", ANY, shape=(-3, -3), says="code -3 refers to an axis"),
    Refusal("Reshape", "one factor", ANY, shape=(0, 0, -4, 2), says="two positive sizes"),
    Refusal("Reshape", "two unknown factors", ANY, shape=(-4, -1, -1, -2), says="two positive sizes"),
    Refusal("Reshape", "wrong factors", ANY, shape=(0, -4, 2, -1, 0), says="size 3 cannot be split"),
    Refusal("Reshape", "no shape", ANY, says="shape must be given"),
    Refusal("expand_dims", "no such axis", ANY, axis=4, says="axis 4 is out of range"),
    Refusal("squeeze", "a long axis", THIN, axis=1, says="axis 1 has size 3"),
    Refusal("squeeze", "an axis twice", THIN, axis=(0, -3), says="twice"),
    Refusal("reshape_like", "another size", ANY, like(5, 5), says="24 elements"),
    Refusal("reshape_like", "no such axes", ANY, like(4, 6), rhs_end=3, says="rhs has 2 axes"),
    Refusal("broadcast_to", "a long axis", THIN, shape=(1, 6, 1), says="cannot be broadcast to 6"),
    Refusal("broadcast_to", "a negative size", THIN, shape=(-1, 3, 1), says="cannot be broadcast to -1"),
    Refusal("broadcast_to", "more axes", THIN, shape=(2, 1, 3, 1), says="has 3 axes, but needs 4"),
    Refusal("broadcast_axis", "unpaired", THIN, axis=(0, 2), size=2, says="same length"),
    Refusal("broadcast_like", "smaller", THIN, like(1, 1, 1), says="cannot be broadcast to 1"),
    Refusal("broadcast_like", "unpaired", THIN, like(2), lhs_axes=(0, 2), rhs_axes=0, says="same length"),
]
