import numpy as np

from tests.operators.table import FLOATS, NUMBERS, Case, Refusal, case_dtype, constant, index, positive, uniform

NUMBERS_OF = {
    "uniform": {"low": -2, "high": 3},
    "normal": {"loc": 1, "scale": 2},
    "gamma": {"alpha": 0.5, "beta": 2},
    "exponential": {"lam": 4},
    "poisson": {"lam": 6},
    "negative_binomial": {"k": 3, "p": 0.25},
    "generalized_negative_binomial": {"mu": 5, "alpha": 0.5},
}
FIRST, SECOND = positive(2, 3), uniform(2, 3, low=0.125, high=1)
CHANCES = uniform(2, 3, 4, low=0.125, high=1)


def drawn(op, label, *inputs, dtypes=FLOATS, smooth=False, **attrs):
    return Case(op, label, *inputs, dtypes=dtypes, smooth=smooth, random=True, **attrs)


def spellings(name, numbers):
    arrays = (FIRST, SECOND)[: len(numbers)]
    return [
        drawn(f"_random_{name}", "matrix", shape=(3, 4), dtype=case_dtype, **numbers),
        drawn(f"_random_{name}", "defaults", shape=5, dtypes=["float32"]),
        drawn(f"_random_{name}", "empty", shape=(0, 2), np_shape=True, dtypes=["float32"], **numbers),
        drawn(f"_random_{name}_like", "matrix", uniform(3, 4), **numbers),
        drawn(f"_sample_{name}", "one draw each", *arrays),
        drawn(f"_sample_{name}", "several draws each", *arrays, shape=(2, 5), dtype=case_dtype),
    ]


CASES = [
    *(case for name, numbers in NUMBERS_OF.items() for case in spellings(name, numbers)),
    drawn("_sample_poisson", "integer rates", constant(FIRST), dtypes=["int32", "uint8"]),
    Case("_sample_normal", "no spread", constant(FIRST), constant(np.zeros((2, 3))), reference=lambda mu, sigma: mu),
    drawn("_random_randint", "matrix", low=-3, high=9, shape=(3, 4), dtype=case_dtype, dtypes=["int32", "int64"]),
    Case("_random_randint", "one choice", low=7, high=8, shape=2, dtypes=["int32"], reference=lambda: np.full(2, 7)),
    drawn("_shuffle", "rows", constant(uniform(5, 3)), dtypes=NUMBERS),
    drawn("_shuffle", "vector", constant(uniform(9)), dtypes=NUMBERS),
    drawn("_sample_multinomial", "one draw each", CHANCES),
    drawn("_sample_multinomial", "one distribution", positive(5), get_prob=True, smooth=True),
    drawn("_sample_multinomial", "repeats", CHANCES, shape=(2, 5), get_prob=True, smooth=True),
    drawn("_sample_multinomial", "float indices", CHANCES, shape=3, get_prob=True, dtype=case_dtype, smooth=True),
    Case("_sample_multinomial", "certain", constant([[0, 0, 1], [1, 0, 0]]), shape=3, get_prob=True, dtypes=FLOATS),
]

REFUSED = [
    Refusal("_random_uniform", "backwards", low=2, high=1, shape=1, says="low must not exceed high"),
    Refusal("_random_uniform", "integers", shape=1, dtype="int32", says="floating-point dtype, not int32"),
    Refusal("_random_normal", "no spread", scale=0, shape=1, says="scale must be positive"),
    Refusal("_random_normal_like", "integers", FIRST, dtype_of_inputs="int32", says="floating-point, not int32"),
    Refusal("_random_gamma", "not a number", beta=float("nan"), shape=1, says="beta is nan"),
    Refusal("_random_exponential_like", "no rate", FIRST, lam=0, says="lam must be positive"),
    Refusal("_random_poisson", "negative", lam=-1, shape=1, says="lam must be 0 or more"),
    Refusal("_random_negative_binomial", "never succeeds", p=0, shape=1, says="p is 0"),
    Refusal("_random_generalized_negative_binomial", "negative", alpha=-1, shape=1, says="alpha is -1"),
    Refusal("_sample_gamma", "negative", constant([1, -1]), constant([1, 1]), says="0 or more, in every element"),
    Refusal("_sample_normal", "shapes differ", FIRST, positive(3), says="needs shape"),
    Refusal("_sample_normal", "dtypes differ", positive(1), index([1], "float64"), says="needs to be float32"),
    Refusal("_random_randint", "no choice", low=5, high=5, shape=1, says="low must be less than high"),
    Refusal("_random_randint", "too wide", low=0, high=2**40, shape=1, says="pass dtype='int64'"),
    Refusal("_random_randint", "floats", low=0, high=2, shape=1, dtype="float32", says="int32 or int64"),
    Refusal("_sample_multinomial", "negative", constant([2, -1]), says="finite and 0 or more"),
    Refusal("_sample_multinomial", "impossible", constant([[1, 0], [0, 0]]), says="cannot all be 0"),
    Refusal("_sample_multinomial", "narrow indices", positive(300), dtype="uint8", says="300 outcomes"),
]
