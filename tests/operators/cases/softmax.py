import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, exactly, index, uniform

ANY = uniform(2, 3, 4)
NAMES = "softmax", "log_softmax", "softmin"
SETTINGS = {"the last axis": {}, "axis": {"axis": 1}, "temperature": {"axis": -3, "temperature": 2.5}}

CASES = [
    *(Case(name, label, ANY, dtypes=FLOATS, **attrs) for name in NAMES for label, attrs in SETTINGS.items()),
    *(Case(name, "into float64", ANY, dtype="float64", dtypes=FLOATS) for name in NAMES),
    *(Case(name, "extremes", exactly([[8192, 0, -8192]]), dtypes=FLOATS, smooth=False) for name in NAMES),
    *(Case(name, "one class", uniform(3, 1), dtypes=FLOATS) for name in NAMES),
    Case("softmax", "no classes", exactly(np.zeros((2, 0))), dtypes=FLOATS, np_shape=True, reference=lambda a: a),
    Case("softmax", "lengths", ANY, index([[4, 1, 0], [2, 3, 4]], "int32"), use_length=True, dtypes=FLOATS),
    Case(
        "softmax",
        "lengths on an inner axis",
        ANY,
        index([[3, 1, 2, 2], [0, 3, 1, 2]], "int64"),
        use_length=True,
        axis=1,
        temperature=0.5,
        dtypes=FLOATS,
    ),
    Case("softmax", "the length of a vector", uniform(4), index([3], "int32"), use_length=True, dtypes=FLOATS),
    Case("SoftmaxActivation", "rows", uniform(3, 4), dtypes=FLOATS),
    Case("SoftmaxActivation", "the last axis", ANY, dtypes=FLOATS, mxnet_gradient=False),
    Case("SoftmaxActivation", "channels", ANY, mode="channel", dtypes=FLOATS),
]

REFUSED = [
    Refusal("softmax", "no such axis", ANY, axis=3, says="axis 3 is out of range"),
    Refusal("softmax", "no temperature", ANY, temperature=0, says="temperature must not be 0"),
    Refusal("softmax", "integers", ANY, dtype_of_inputs="int32", says="floating-point"),
    Refusal("softmax", "too long", uniform(1, 3), index([4], "int32"), use_length=True, says="length 4 is out of"),
    Refusal("softmax", "too few lengths", ANY, index([1, 2], "int32"), use_length=True, says="length has shape"),
    Refusal("log_softmax", "lengths", ANY, use_length=True, says="only softmax takes a length"),
    Refusal("SoftmaxActivation", "a vector", uniform(3), says="at least 2 axes"),
]
