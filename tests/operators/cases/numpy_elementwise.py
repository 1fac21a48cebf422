from dataclasses import replace
from functools import partial

import numpy as np

from tests.operators import table
from tests.operators.table import FLOATS, INTEGERS, NUMBERS, Refusal, exactly, index, positive, uniform

Case = partial(table.Case, np_shape=True, dtypes=("float64", "float16", "int32", "uint8"))

ANY, ABOVE_ZERO, WITHIN_ONE = uniform(2, 3), positive(2, 3), uniform(2, 3, low=-0.9, high=0.9)
SPECIAL = exactly([0, 1.5, np.nan, np.inf, -np.inf])
TWO_FLOATS = ("float64", "float16")


def like_numpy(names, label, *inputs, **settings):
    return [Case(f"_npi_{name}", label, *inputs, reference=getattr(np, name), **settings) for name in names.split()]


def with_number(names, data, scalar, reflected=False, **settings):
    for name in names.split():
        function = getattr(np, name)
        yield Case(
            f"_npi_{name}_scalar",
            f"{scalar}",
            data,
            scalar=scalar,
            **settings,
            reference=lambda x, f=function: f(x, scalar),
        )
        if reflected:
            yield Case(
                f"_npi_r{name}_scalar",
                f"{scalar}",
                data,
                scalar=scalar,
                **settings,
                reference=partial(function, scalar),
            )


def on_integers(function):
    return lambda *operands: function(*(np.asarray(each, np.int64) for each in operands))


def typed(given, dtype):
    return replace(given, fixed_dtype=dtype, differentiable=False)


CASES = [
    *like_numpy("negative absolute sign square ceil floor trunc rint", "any", ANY, dtypes=(*TWO_FLOATS, "int32")),
    Case("_npi_fix", "any", ANY, reference=np.trunc, dtypes=(*TWO_FLOATS, "int32")),
    *like_numpy(
        "reciprocal cbrt exp expm1 sin cos arctan sinh cosh tanh arcsinh degrees radians", "any", ANY, dtypes=TWO_FLOATS
    ),
    *like_numpy("sqrt log log2 log10 log1p", "positive", ABOVE_ZERO, dtypes=TWO_FLOATS),
    *like_numpy("tan arcsin arccos arctanh", "within one", WITHIN_ONE, dtypes=TWO_FLOATS),
    *like_numpy("arccosh", "above one", uniform(3, low=1.25, high=3), dtypes=TWO_FLOATS),
    *like_numpy("exp", "no axes", exactly(0.75), dtypes=FLOATS),
    *like_numpy(
        "logical_not isnan isinf isposinf isneginf isfinite", "special", SPECIAL, dtypes=TWO_FLOATS, smooth=False
    ),
    Case("_npi_bitwise_not", "integers", ANY, dtypes=INTEGERS, reference=on_integers(np.invert)),
    Case("_npi_bitwise_not", "booleans", exactly([0, 1]), dtypes=("bool",), reference=np.logical_not),
    Case(
        "_npi_around", "halves", exactly([-2.5, -1.5, 0.5, 1.5, 2.75]), dtypes=FLOATS, smooth=False, reference=np.around
    ),
    Case(
        "_npi_around",
        "tens",
        exactly([5, 14, 15, 25, 26, 115]),
        decimals=-1,
        smooth=False,
        reference=lambda x: np.around(x, -1),
    ),
    Case(
        "_npi_around",
        "negative tens",
        exactly([-5, -15, -26]),
        decimals=-1,
        dtypes=("int32",),
        reference=lambda x: np.around(x, -1),
    ),
    Case("_npi_around", "more places than there are", ANY, decimals=400, smooth=False, reference=lambda x: x),
    Case("_npi_nan_to_num", "finite", ANY, reference=lambda x: x),
    Case(
        "_npi_nan_to_num",
        "special",
        SPECIAL,
        nan=1,
        posinf=2,
        neginf=3,
        dtypes=FLOATS,
        smooth=False,
        reference=lambda x: np.array([0, 1.5, 1, 2, 3]),
    ),
]

BOTH_WAYS = uniform(2, 1, 3), uniform(4, 1)
LEFT, RIGHT = exactly([[0, 1, 2], [3, 0, 2]]), exactly([0, 2, 1])
COMPARISONS = "equal not_equal greater greater_equal less less_equal"


def ldexp(lhs, rhs):
    return lhs * 2.0**rhs


CASES += [
    *like_numpy("add subtract multiply true_divide copysign", "both ways", *BOTH_WAYS),
    *like_numpy("mod", "both signs", exactly([[7], [-7]]), exactly([2, -3, 5]), dtypes=(*FLOATS, "int32")),
    *like_numpy("hypot arctan2", "both ways", *BOTH_WAYS, dtypes=(*FLOATS, "int32")),
    *like_numpy("power", "both ways", positive(2, 1, 3), uniform(4, 1), dtypes=FLOATS),
    *like_numpy(
        "add multiply true_divide power", "integers on the right", ABOVE_ZERO, index([1, 2, 3], "int64"), dtypes=FLOATS
    ),
    *like_numpy(
        "subtract mod power",
        "a narrower float on the left",
        typed(positive(3), "float16"),
        ABOVE_ZERO,
        dtypes=("float64",),
    ),
    *like_numpy("multiply", "by a mask", ANY, index([1, 0, 1], "bool")),
    *like_numpy("subtract", "signed and unsigned", index([-100], "int8"), index([200], "uint8"), dtypes=("int32",)),
    *like_numpy("multiply", "no axes", exactly(3), exactly(2)),
    Case("_npi_add", "booleans", exactly([0, 1, 1]), exactly([0, 0, 1]), dtypes=("bool",), reference=np.logical_or),
    *with_number("add multiply", ANY, 3),
    *with_number("subtract true_divide mod copysign", ANY, 3, reflected=True),
    *with_number("add multiply", ANY, 1.5, is_int=False),
    *with_number("power arctan2", ABOVE_ZERO, 1.5, reflected=True, is_int=False, dtypes=(*FLOATS, "int32")),
    Case("_npi_ldexp", "both ways", *BOTH_WAYS, dtypes=FLOATS, reference=ldexp),
    Case(
        "_npi_ldexp",
        "a power that overflows alone",
        exactly([2**-8]),
        exactly([20]),
        dtypes=("float16",),
        reference=ldexp,
    ),
    Case("_npi_ldexp_scalar", "any", ANY, scalar=3, reference=lambda x: x * 8),
    Case("_npi_rldexp_scalar", "any", ANY, scalar=3, dtypes=FLOATS, reference=partial(ldexp, 3)),
    *like_numpy(COMPARISONS, "ties", LEFT, RIGHT, smooth=False, dtypes=("float32", "uint8")),
    *like_numpy("less", "mixed dtypes", LEFT, index([0.5, 1.5, 1.5]), smooth=False),
    *with_number(COMPARISONS, LEFT, 2, smooth=False, dtypes=("float32", "uint8")),
    *with_number("equal greater_equal", LEFT, 2.5, smooth=False),
    *with_number("less", LEFT, 257, smooth=False),
]
for _name in ("lcm", "bitwise_and", "bitwise_or", "bitwise_xor"):
    _reference = on_integers(getattr(np, _name))
    CASES += [
        Case(f"_npi_{_name}", "both ways", *BOTH_WAYS, dtypes=INTEGERS, reference=_reference),
        Case(f"_npi_{_name}_scalar", "any", ANY, scalar=6, dtypes=INTEGERS, reference=partial(_reference, 6)),
    ]

CONDITION = index([[1], [0]], "bool")
CASES += [
    Case(
        "_npi_where",
        "all broadcast",
        CONDITION,
        uniform(3),
        uniform(4, 1, 1),
        dtypes=(*NUMBERS, "bool"),
        reference=np.where,
    ),
    Case("_npi_where", "mixed dtypes", index([0.5, 0, -1]), ANY, index(7, "int8"), dtypes=FLOATS, reference=np.where),
    Case("_npi_where_lscalar", "any", CONDITION, uniform(3), scalar=7, reference=lambda c, x: np.where(c, 7, x)),
    Case("_npi_where_rscalar", "any", CONDITION, uniform(3), scalar=7, reference=lambda c, x: np.where(c, x, 7)),
    Case(
        "_npi_where_scalar2",
        "any",
        CONDITION,
        x=1.5,
        y=-2,
        dtypes=("float32",),
        reference=lambda c: np.where(c, 1.5, -2),
    ),
]

REFUSED = [
    Refusal("_npi_add", "misfit", uniform(2, 3), uniform(4, 5), says="cannot be broadcast"),
    Refusal("_npi_where", "misfit", uniform(2), uniform(3), uniform(3), says="cannot be broadcast"),
    Refusal("_npi_exp", "booleans", exactly([0, 1]), dtype_of_inputs="bool", says="not booleans"),
    Refusal("_npi_bitwise_not", "floats", ANY, says="must hold integers"),
    Refusal("_npi_lcm", "floats", ANY, ANY, says="must hold integers"),
    Refusal(
        "_npi_bitwise_or_scalar", "a fraction", ANY, scalar=0.5, dtype_of_inputs="int32", says="must be an integer"
    ),
]
