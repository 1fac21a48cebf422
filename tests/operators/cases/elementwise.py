import numpy as np

from tests.operators.table import FLOATS, INTEGERS, Case, Refusal, exactly, positive, uniform

ANY = uniform(2, 3, 2)
ABOVE_ZERO = positive(2, 3, 2)
WITHIN_ONE = uniform(2, 3, 2, low=-0.9, high=0.9)
HALVES = exactly([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 2.25, -2.75])

EXACT = "negative abs square sign floor ceil trunc fix round rint logical_not"
ON_THE_WHOLE_LINE = "reciprocal cbrt rcbrt exp expm1 sin cos arctan sinh cosh arcsinh degrees radians erf"
ON_POSITIVES = "sqrt rsqrt log log2 log10 log1p gamma gammaln"
NO_GRADIENT_IN_MXNET = "floor ceil trunc fix round rint logical_not".split()

CASES = [
    *(Case(name, "any", ANY, mxnet_gradient=name not in NO_GRADIENT_IN_MXNET) for name in EXACT.split()),
    *(Case(name, "any", ANY, dtypes=FLOATS) for name in ON_THE_WHOLE_LINE.split()),
    *(Case(name, "positive", ABOVE_ZERO, dtypes=FLOATS) for name in ON_POSITIVES.split()),
    *(Case(name, "within one", WITHIN_ONE, dtypes=FLOATS) for name in "tan arcsin arccos arctanh erfinv".split()),
    *(Case(name, "halves", HALVES, dtypes=FLOATS, smooth=False, mxnet_gradient=False) for name in ("round", "rint")),
    *(
        Case(name, "integers", exactly([1, 8, 27]), dtypes=("int32", "int64"), mxnet_gradient=False)
        for name in ("sqrt", "log")
    ),
    Case("cbrt", "cubes", exactly([-27, 64, 125]), dtypes=("int32", "float32"), reference=np.cbrt),
    Case("arccosh", "above one", uniform(2, 3, low=1.25, high=3), dtypes=FLOATS),
    Case("gamma", "negative", exactly([-0.5, -1.5, -2.25]), dtypes=FLOATS, mxnet_gradient=False),
    Case("abs", "at zero", exactly([0, 3]), smooth=False),
    Case("clip", "both sides", ANY, a_min=-1, a_max=1),
    Case("clip", "on the bounds", exactly([0, 1, 2, 3, 4]), a_min=1, a_max=3, smooth=False),
    Case("clip", "bound beyond half precision", ANY, a_min=0, a_max=1e30, dtypes=FLOATS),
    Case("add_n", "one", ANY),
    Case("add_n", "four", ANY, ANY, ANY, ANY),
]

SAME_SHAPE = "elemwise_add elemwise_sub elemwise_mul elemwise_div _maximum _minimum"
ARITHMETIC = "add sub mul div maximum minimum"
PREDICATES = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor".split()
LEFT, RIGHT = exactly([[0, 1, 2], [3, 0, 2]]), exactly([[0, 2, 1], [3, 1, 0]])


def remainders(op, label, *inputs, integers=INTEGERS, **attrs):
    """Recorded gradients come from floats, but that of an integer remainder is zero."""
    yield Case(op, label, *inputs, dtypes=FLOATS, **attrs)
    yield Case(op, f"{label}, integers", *inputs, dtypes=integers, mxnet_gradient=False, **attrs)


CASES += [
    *(Case(name, "same shape", ANY, ANY) for name in SAME_SHAPE.split()),
    *(Case(f"broadcast_{name}", "both ways", uniform(2, 1, 3), uniform(4, 1)) for name in ARITHMETIC.split()),
    Case("_grad_add", "same shape", ANY, ANY, reference=np.add),
    *(
        Case(f"_{name}_scalar", "any", ANY, scalar=3)
        for name in "plus minus rminus mul div rdiv maximum minimum power".split()
    ),
    Case("_mul_scalar", "a fraction is truncated beside integers", ANY, scalar=2.5, mxnet_gradient=False),
    Case("_div_scalar", "beyond int64", ANY, scalar=10**20, dtypes=("float64",), reference=lambda a: a / 1e20),
    Case("_lesser_scalar", "beyond int64", ANY, scalar=10**20, dtypes=("float32", "int64"), reference=np.ones_like),
    Case("_mul_scalar", "unless it is declared one", ANY, scalar=2.5, is_int=False, mxnet_gradient=False),
    *remainders("_mod", "same shape", ANY, ANY),
    *remainders("broadcast_mod", "both ways", uniform(2, 1, 3), uniform(4, 1)),
    *remainders("_mod_scalar", "any", ANY, scalar=3),
    *remainders("_rmod_scalar", "any", ANY, scalar=3),
    *remainders("_mod_scalar", "negative divisor", ANY, scalar=-3, integers=("int32",)),
    Case("_mod", "zero divisor", exactly([7, 3]), exactly([0, 2]), smooth=False, mxnet_gradient=False),
    Case("_power", "same shape", ABOVE_ZERO, ANY, dtypes=FLOATS),
    Case("_power", "integers", positive(2, 3), exactly([[0, 1, 2], [3, 2, 1]]), mxnet_gradient=False),
    Case("broadcast_power", "both ways", positive(2, 1, 3), uniform(4, 1), dtypes=FLOATS),
    Case("_rpower_scalar", "any", ANY, scalar=1.5, dtypes=FLOATS),
    Case("_hypot", "same shape", ANY, ANY, dtypes=FLOATS),
    Case("broadcast_hypot", "both ways", uniform(2, 1, 3), uniform(4, 1), dtypes=FLOATS),
    Case("_hypot_scalar", "any", ANY, scalar=1.5, dtypes=FLOATS),
    *(Case(name, "ties go left", LEFT, RIGHT, smooth=False) for name in ("_maximum", "_minimum")),
    *(Case(f"_{name}", "ties and zeros", LEFT, RIGHT, smooth=False) for name in PREDICATES),
    *(Case(f"_{name}_scalar", "ties and zeros", LEFT, scalar=2, smooth=False) for name in PREDICATES),
    *(Case(f"broadcast_{name}", "ties and zeros", LEFT, exactly([0, 1, 3]), smooth=False) for name in PREDICATES),
    Case(
        "_lesser_scalar", "beyond the dtype", positive(3), scalar=300, dtypes=("uint8", "int8"), reference=np.ones_like
    ),
]

REFUSED = [
    Refusal("elemwise_add", "no broadcasting", uniform(2, 3), uniform(1, 3), says=r"rhs has shape \(1, 3\)"),
    Refusal("broadcast_add", "misfit", uniform(2, 3), uniform(4, 5), says="cannot be broadcast"),
    Refusal("elemwise_div", "by zero", exactly([1]), exactly([0]), dtype_of_inputs="int32", says="Zero"),
    Refusal("clip", "no bounds", ANY, says="a_min and a_max must be given"),
    Refusal("clip", "bad bound", ANY, a_min="low", a_max=1, says="a_min must be a number"),
    Refusal("clip", "unknown attribute", ANY, a_min=0, a_max=1, axis=1, says="no attribute 'axis'"),
]
