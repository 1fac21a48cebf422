import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, positive, uniform

COUNTS = constant([[0, 1, 4], [2, 0, 7]])
INPUTS = {
    "uniform": (uniform(2, 3, low=-1, high=1), uniform(2, low=-3, high=-1), uniform(2, low=1, high=3)),
    "normal": (uniform(2, 3, 2), uniform(2), uniform(2, low=1, high=2)),
    "gamma": (positive(2, 3), positive(2), positive(2)),
    "exponential": (positive(2, 3), positive(2, 3)),
    "poisson": (COUNTS, positive(2)),
    "negative_binomial": (COUNTS, exactly([2, 3.5]), uniform(2, low=0.2, high=0.8)),
    "generalized_negative_binomial": (COUNTS, positive(2), positive(2)),
    "dirichlet": (uniform(2, 4, 3, low=0.1, high=0.6), positive(2, 3)),
}


def fixed(name, label, expected, *inputs):
    return Case(f"_random_pdf_{name}", label, *inputs, dtypes=FLOATS, reference=lambda *_: np.array(expected))


CASES = [
    *(
        Case(f"_random_pdf_{name}", "logarithm" if is_log else "density", *inputs, is_log=is_log, dtypes=FLOATS)
        for name, inputs in INPUTS.items()
        for is_log in (False, True)
    ),
    Case("_random_pdf_dirichlet", "one sample", exactly([0.25, 0.75]), positive(2), dtypes=FLOATS),
    # MXNet applies its formulas outside the support too.
    fixed("uniform", "outside", [[0, 0.5, 0]], exactly([[-1, 1, 3]]), exactly([0]), exactly([2])),
    fixed("exponential", "outside", [[0, 2 / np.e]], exactly([[-1, 0.5]]), exactly([2])),
    fixed("gamma", "outside", [[0, 1 / np.e]], exactly([[-1, 1]]), exactly([2]), exactly([1])),
    fixed("poisson", "a rate of zero", [[1, 0]], constant([[0, 2]]), constant([0])),
]

REFUSED = [
    Refusal("_random_pdf_poisson", "trailing axes", COUNTS, positive(3), says=r"lam has shape \(3,\)"),
    Refusal("_random_pdf_dirichlet", "other length", positive(2, 3), positive(2), says=r"alpha has shape \(2,\)"),
    Refusal("_random_pdf_poisson", "integers", COUNTS, positive(2), dtype_of_inputs="int32", says="floating-point"),
]
