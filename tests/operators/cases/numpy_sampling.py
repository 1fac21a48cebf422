"""NumPy's samplers. Under one seed a draw is a smooth function of its parameters, so finite differences apply."""

from functools import partial

from tests.operators import table
from tests.operators.table import FLOATS, Refusal, case_dtype, constant, exactly, positive, uniform

Drawn = partial(table.Case, np_shape=True, random=True, dtypes=FLOATS)
Float32 = partial(Drawn, dtypes=("float32",))
SHAPES = uniform(3, low=1, high=3)
CHANCES = constant([0.25, 0.125, 0.625])

CASES = [
    Drawn("_npi_uniform", "one bound in an array", constant(positive(3)), low=-1, size=(2, 3), dtype=case_dtype),
    Drawn("_npi_uniform_n", "numbers", low=0, high=2, size=(2,), dtype=case_dtype),
    Drawn("_npi_normal", "arrays that broadcast", uniform(2, 1), positive(3), dtype=case_dtype),
    Drawn("_npi_normal", "a scale alone", positive(3), loc=1, size=(2, 3), dtype=case_dtype),
    Drawn("_npi_normal_n", "a mean alone", uniform(3), scale=2, size=(2,), dtype=case_dtype),
    Drawn("_npi_gamma", "shapes", constant(SHAPES), scale=2, dtype=case_dtype),
    *[Float32(f"_npi_{name}", "arrays", uniform(3), positive(3)) for name in ("logistic", "gumbel")],
    *[Float32(f"_npi_{name}", "an array", SHAPES) for name in ("exponential", "rayleigh", "weibull", "pareto")],
    Float32("_npi_powerd", "a number", a=2, size=(4,)),
    Drawn("_npi_bernoulli", "probabilities", CHANCES, is_logit=False, size=(4, 3), dtype=case_dtype),
    Drawn("_npi_choice", "weighted", CHANCES, a=3, size=(2,), replace=False, weighted=True),
    Drawn("_npi_multinomial", "an array", CHANCES, n=20, size=(2,)),
]

REFUSED = [
    Refusal("_npi_normal", "a negative scale", exactly([1, -1]), loc=0, says="must not be negative"),
    Refusal("_npi_normal", "a size too small", uniform(2, 3), scale=1, size=(3,), says="do not broadcast"),
    Refusal("_npi_uniform", "integers", low=0, high=1, size=(2,), dtype="int32", says="floating-point"),
    Refusal("_npi_choice", "too many", a=2, size=(3,), replace=False, says="cannot choose 3 of 2"),
    Refusal("_npi_multinomial", "too probable", n=1, pvals=(0.75, 0.5, 0), says="add up to 1"),
]
