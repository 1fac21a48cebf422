import math

import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, exactly, uniform

ANY = uniform(2, 3, 4)
AT_ZERO = exactly([[-1, 0, 1]])


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


CASES = [
    Case("relu", "any", ANY),
    Case("relu", "at zero", AT_ZERO, smooth=False, dtypes=FLOATS),
    Case("_npx_relu", "any", ANY, reference=lambda x: np.maximum(x, 0)),
    Case("_npx_sigmoid", "any", ANY, dtypes=FLOATS, reference=lambda x: 1 / (1 + np.exp(-x))),
    *(Case(name, "any", ANY, dtypes=FLOATS) for name in ("sigmoid", "tanh", "softsign")),
    *(
        Case("Activation", kind, ANY, act_type=kind, dtypes=FLOATS)
        for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    ),
    Case("Activation", "softrelu far out", exactly([-96, 32, 96]), act_type="softrelu", dtypes=FLOATS),
    *(Case("LeakyReLU", kind, ANY, act_type=kind, slope=0.375, dtypes=FLOATS) for kind in ("leaky", "elu", "gelu")),
    Case("LeakyReLU", "selu", ANY, act_type="selu", dtypes=FLOATS, mxnet_gradient=False),
    *(
        Case("LeakyReLU", f"{kind} at zero", AT_ZERO, act_type=kind, dtypes=FLOATS, smooth=False)
        for kind in ("leaky", "elu")
    ),
    Case("LeakyReLU", "gelu is exact", ANY, act_type="gelu", dtypes=FLOATS, reference=gelu),
    *(
        Case("LeakyReLU", f"prelu with slopes {shape}", ANY, uniform(*shape), act_type="prelu", dtypes=FLOATS)
        for shape in [(1,), (3,), (2, 3)]
    ),
    Case("LeakyReLU", "rrelu in training", ANY, act_type="rrelu", dtypes=FLOATS, random=True),
    Case(
        "LeakyReLU",
        "rrelu in prediction",
        ANY,
        act_type="rrelu",
        lower_bound=0.25,
        upper_bound=0.75,
        training=False,
        dtypes=FLOATS,
        reference=lambda x: np.where(x > 0, x, x / 2),
    ),
    Case("hard_sigmoid", "all three pieces", ANY, alpha=0.5, beta=0.25, dtypes=FLOATS),
    Case("smooth_l1", "all three pieces", ANY, scalar=1.25, dtypes=FLOATS),
]

REFUSED = [
    Refusal("Activation", "unknown kind", ANY, act_type="swish", says="one of 'relu'"),
    Refusal("LeakyReLU", "too many slopes", ANY, uniform(5), act_type="prelu", says="one slope for each channel"),
]
