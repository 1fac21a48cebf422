from tests.operators.table import FLOATS, Case, Refusal, uniform

ANY = uniform(2, 3, 4)

CASES = [
    Case("Dropout", "training", ANY, p=0.25, dtypes=FLOATS, random=True),
    Case("Dropout", "axes", ANY, axes=(0, -1), dtypes=FLOATS, random=True),
    Case("Dropout", "always", ANY, mode="always", training=False, dtypes=FLOATS, random=True),
    Case("Dropout", "outside training", ANY, training=False, dtypes=FLOATS),
    Case("Dropout", "nothing is dropped", ANY, p=0, dtypes=FLOATS),
]

REFUSED = [
    Refusal("Dropout", "not a probability", ANY, p=1.5, says="between 0 and 1"),
    Refusal("Dropout", "no such axis", ANY, axes=(3,), says="axis 3 is out of range"),
    Refusal("Dropout", "integers", ANY, dtype_of_inputs="int32", says="floating-point"),
]
