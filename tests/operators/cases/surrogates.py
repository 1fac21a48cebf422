from tests.operators.table import FLOATS, Case, Refusal, constant, uniform

ACTIVITY, AVERAGE = uniform(4, 3, low=0.1, high=0.9), constant(uniform(3, low=0.1, high=0.9))

CASES = [
    Case("_contrib_round_ste", "any", uniform(2, 3), smooth=False),
    Case("_contrib_sign_ste", "any", uniform(2, 3), smooth=False),
    Case("_contrib_gradientmultiplier", "reversed", uniform(2, 3), scalar=-0.5, dtypes=FLOATS, smooth=False),
    # MXNet can run this operator only in a graph.
    Case(
        "IdentityAttachKLSparseReg",
        "prediction",
        ACTIVITY,
        AVERAGE,
        penalty=0.5,
        training=False,
        reference=lambda data, _: data,
        dtypes=FLOATS,
        smooth=False,
    ),
]

REFUSED = [Refusal("IdentityAttachKLSparseReg", "momentum", ACTIVITY, AVERAGE, momentum=2, says=r"must be in \[0, 1\]")]
