import math

import numpy as np

from tests.operators.table import FLOATS, Case, Input, Refusal, exactly


def distinct(*shape):
    return Input(lambda rng, kind: rng.permutation(math.prod(shape)).reshape(shape).astype(np.float64))


def stable(k, sign, axis=-1):
    """Return the values and positions of the first `k` in a stable sort."""

    def reference(data):
        positions = np.argsort(sign * data, axis, kind="stable").take(range(k), axis)
        return [np.take_along_axis(data, positions, axis), positions]

    return reference


ANY = distinct(2, 4, 3)
LONG = distinct(2, 20, 2)
TIES = exactly([[2, 5, 2, 5, 1, 5]])
MANY_TIES = Input(lambda rng, kind: rng.randint(0, 12, (6, 40)).astype(np.float64))
NANS = exactly([2, np.nan, 1, 3])
MANY_NANS = exactly([np.nan] * 3 + list(range(9)))
ORDERS = {"up the last axis": {"axis": -1}, "down axis 1": {"axis": 1, "is_ascend": False}, "flat": {"axis": None}}

CASES = [
    *(Case(name, label, ANY, **attrs) for name in ("sort", "argsort") for label, attrs in ORDERS.items()),
    *(
        Case(name, f"ties, ascending is {up}", TIES, axis=1, is_ascend=up, smooth=False)
        for name in ("sort", "argsort")
        for up in (True, False)
    ),
    *(Case(name, "default", ANY, mxnet_gradient=False) for name in ("sort", "argsort")),
    Case("sort", "NaN is the largest", NANS, dtypes=FLOATS, smooth=False, reference=np.sort),
    Case("sort", "an empty axis", distinct(2, 0), np_shape=True, reference=np.sort),
    Case("argsort", "as integers", ANY, dtype="int32"),
    Case("argsort", "many ties keep their order", MANY_TIES, smooth=False, reference=lambda a: stable(40, 1)(a)[1]),
    Case("topk", "default", ANY),
    *(
        Case("topk", f"{ret_typ}, {label}", data, ret_typ=ret_typ, **attrs)
        for ret_typ in ("value", "indices", "mask", "both")
        for label, data, attrs in [
            ("most of the last axis", ANY, {"k": 2}),
            ("the smallest few of axis 1", LONG, {"k": 3, "axis": 1, "is_ascend": True}),
            ("flat", ANY, {"k": 4, "axis": None}),
        ]
    ),
    Case("topk", "k of 0 takes all", ANY, k=0, ret_typ="value"),
    Case("topk", "integer positions", ANY, k=2, ret_typ="both", dtype="int32"),
    Case("topk", "ties", TIES, k=4, ret_typ="both", smooth=False),
    Case("topk", "the first of ties", TIES, ret_typ="mask", smooth=False),
    *(
        Case(
            "topk",
            f"{k} of many ties, ascending is {up}",
            MANY_TIES,
            k=k,
            ret_typ="both",
            is_ascend=up,
            smooth=False,
            reference=stable(k, 1 if up else -1),
        )
        for k in (1, 7)
        for up in (True, False)
    ),
    Case("topk", "NaNs tie", MANY_NANS, k=2, dtypes=FLOATS, smooth=False, reference=lambda a: [[0, 1]]),
    Case("topk", "NaN is the largest", NANS, dtypes=FLOATS, smooth=False, reference=lambda a: [[1]]),
]

REFUSED = [
    Refusal("sort", "no such axis", ANY, axis=3, says="axis 3 is out of range"),
    Refusal("topk", "too many", ANY, k=4, says="k is 4, but there are only 3"),
    Refusal("topk", "no such result", ANY, ret_typ="all", says="ret_typ must be one of"),
    Refusal("argsort", "positions would wrap", distinct(300), dtype="uint8", says="cannot hold positions as large as"),
    Refusal("topk", "positions would round", exactly(range(2050)), dtype="float16", says="as large as 2049"),
]
