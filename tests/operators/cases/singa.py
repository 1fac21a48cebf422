import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, positive, uniform


def statistics(running_mean, running_var, mean, inverse_std):
    return [0.75 * running_mean + 0.25 * mean, 0.75 * running_var + 0.25 * (inverse_std**-2 - 1e-5) * 5 / 4]


def contraction(label, subscripts, *shapes):
    inputs = [constant(uniform(*shape)) for shape in shapes]
    return Case(
        "_contract",
        label,
        *inputs,
        subscripts=subscripts,
        dtypes=FLOATS,
        reference=lambda *a: np.einsum(subscripts, *a),
    )


CASES = [
    Case("_round_even", "ties", constant([-2.5, -1.5, -0.25, 0.5, 1.5, 1.75]), dtypes=FLOATS, reference=np.rint),
    Case(
        "_running_statistics",
        "the variance is unbiased",
        *[constant(positive(3)) for _ in range(4)],
        rate=0.25,
        count=5,
        eps=1e-5,
        dtypes=FLOATS,
        reference=statistics,
    ),
    contraction("batched and transposed", "bij,bkj->kbi", (2, 3, 4), (2, 5, 4)),
    contraction("a diagonal", "ii,j->ji", (3, 3), (2,)),
]
REFUSED = [
    Refusal("_contract", "no output", uniform(2), uniform(2), subscripts="i,i", says="must name the axes"),
    Refusal("_contract", "sizes differ", uniform(2), uniform(3), subscripts="i,i->i", says="size 2 in one place"),
]
