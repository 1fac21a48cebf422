import numpy as np

from tests.operators.table import Case, Refusal, index, uniform

ANY = uniform(2, 6, 3)
PAIR = uniform(2, 3)

CASES = [
    Case("Concat", "channels", uniform(2, 1, 2, 3), uniform(2, 3, 2, 3), uniform(2, 2, 2, 3)),
    Case("Concat", "from the end", PAIR, uniform(2, 1), dim=-1),
    Case("Concat", "one array", PAIR, dim=0),
    Case("Concat", "an empty part", PAIR, uniform(0, 3), PAIR, dim=0, np_shape=True),
    Case("Concat", "booleans", PAIR, PAIR, dtypes=("bool",), reference=lambda *parts: np.hstack(parts)),
    Case("_rnn_param_concat", "vectors", uniform(4), uniform(6), uniform(2), dim=0),
    *(Case("stack", f"axis {axis}", PAIR, PAIR, PAIR, axis=axis) for axis in (0, 1, -1)),
    Case("stack", "one array", PAIR),
    Case("SliceChannel", "channels", ANY, num_outputs=3),
    Case("SliceChannel", "the first axis", ANY, num_outputs=2, axis=0),
    Case("SliceChannel", "squeezed", ANY, num_outputs=3, axis=-1, squeeze_axis=True),
    Case("SliceChannel", "one part", ANY, num_outputs=1),
    Case("SliceChannel", "an empty axis", uniform(2, 0), num_outputs=2, np_shape=True, reference=lambda a: [a, a]),
    Case("_split_v2", "at points", ANY, indices=(0, 1, 4)),
    Case("_split_v2", "one part", ANY, indices=(0,), axis=-1),
    Case("_split_v2", "sections", ANY, indices=(), sections=2),
    Case("_split_v2", "unequal sections", ANY, indices=(), sections=4),
    Case("_split_v2", "squeezed", ANY, indices=(0, 1), axis=0, squeeze_axis=True),
    Case(
        "_split_v2",
        "empty parts",
        ANY,
        indices=(0, 2, 2, 6),
        np_shape=True,
        reference=lambda a: np.split(a, (2, 2, 6), 1),
    ),
]

REFUSED = [
    Refusal("Concat", "other axes differ", PAIR, uniform(3, 3), says=r"data\[1\] has shape \(3, 3\)"),
    Refusal("Concat", "ranks differ", PAIR, uniform(2), says=r"data\[1\] has shape \(2,\)"),
    Refusal("Concat", "dtypes differ", PAIR, index(np.ones((2, 3)), "int32"), says="int32"),
    Refusal("Concat", "vectors have no channels", uniform(2), uniform(2), says="dim 1 is out of range"),
    Refusal("stack", "shapes differ", PAIR, uniform(2, 2), says=r"data\[1\] has shape \(2, 2\)"),
    Refusal("stack", "no such axis", PAIR, PAIR, axis=3, says="axis 3 is out of range"),
    Refusal("SliceChannel", "a remainder", ANY, num_outputs=4, says="cannot be split into 4 equal parts"),
    Refusal("SliceChannel", "no parts", ANY, num_outputs=0, says="number of outputs"),
    Refusal("SliceChannel", "long parts", ANY, num_outputs=2, squeeze_axis=True, says="one has size 3"),
    Refusal("_split_v2", "out of order", ANY, indices=(0, 4, 2), says="must be in order"),
    Refusal("_split_v2", "past the end", ANY, indices=(0, 7), says="between 0 and 6"),
    Refusal("_split_v2", "a lost start", ANY, indices=(2, 4), says="must begin with 0"),
    Refusal("_split_v2", "long parts", ANY, indices=(0, 1), squeeze_axis=True, says="one has size 5"),
]
