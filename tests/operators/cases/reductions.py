import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, uniform

ANY = uniform(2, 3, 4)
NANS = exactly([[1.5, np.nan, 2], [np.nan, np.nan, np.nan]])
AXES = {
    "everything": {},
    "everything, kept": {"keepdims": True},
    "one axis": {"axis": 1},
    "two axes, kept": {"axis": (0, -1), "keepdims": True},
    "the other axes": {"axis": 1, "exclude": True},
    "no axis is left to reduce": {"axis": (0, 1, 2), "exclude": True},
}

CASES = [
    *(Case(name, label, ANY, **axes) for name in ("sum", "mean", "max", "min") for label, axes in AXES.items()),
    *(Case("prod", label, uniform(2, 3, 2), dtypes=FLOATS, **axes) for label, axes in AXES.items()),
    Case("prod", "integers", uniform(2, 2), axis=0),
    Case("prod", "zeros", exactly([[5, 0, 2], [0, 0, 3]]), axis=1, mxnet_gradient=False),
    *(Case(name, "numbers", uniform(2, 3), axis=1, dtypes=FLOATS) for name in ("nansum", "nanprod")),
    *(Case(name, "NaNs", NANS, axis=1, dtypes=FLOATS, smooth=False) for name in ("nansum", "nanprod")),
    *(Case(name, "every tie gets the gradient", exactly([7, 2, 7, 2]), smooth=False) for name in ("max", "min")),
    Case("sum", "a partial sum overflows", exactly([49152, 49152, -49152]), dtypes=FLOATS, smooth=False),
    *(Case("norm", f"L{p} of everything", ANY, ord=p, dtypes=FLOATS) for p in (1, 2)),
    *(Case("norm", f"L{p} of axes", ANY, ord=p, axis=(1, 2), keepdims=True, dtypes=FLOATS) for p in (1, 2)),
    Case("norm", "into float64", ANY, axis=0, out_dtype="float64", dtypes=FLOATS, reference=lambda a: np.hypot(*a)),
    Case("norm", "squares overflow", exactly([768, -1024]), dtypes=FLOATS),
    Case("moments", "everything", ANY, dtypes=FLOATS, reference=lambda a: [a.mean()[None], a.var()[None]]),
    Case("moments", "axes", ANY, axes=(0, 2), dtypes=FLOATS, mxnet_gradient=False),
    *(
        Case(name, label, ANY, **attrs)
        for name in ("argmax", "argmin")
        for label, attrs in [("flat", {}), ("axis", {"axis": -2}), ("kept", {"axis": 0, "keepdims": True})]
    ),
    Case("argmax", "the first of ties", exactly([[5, 9, 9, 1]]), axis=1, smooth=False),
    Case("argmax_channel", "rows", uniform(3, 4), mxnet_gradient=False),
    *(
        Case("_contrib_allclose", f"within {atol}", constant([1, 2]), constant([1, 4]), atol=atol, dtypes=FLOATS)
        for atol in (1, 3)
    ),
    Case("cumsum", "flat", ANY),
    Case("cumsum", "axis", ANY, axis=1),
]

REFUSED = [
    Refusal("sum", "no such axis", ANY, axis=3, says="axis 3 is out of range"),
    Refusal("sum", "an axis twice", ANY, axis=(0, -3), says="twice"),
    Refusal("norm", "order", ANY, ord=3, says="ord must be 1 or 2"),
]
