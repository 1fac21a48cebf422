import numpy as np

from tests.operators.table import Case, Refusal, index, uniform

STEPS, LENGTHS = uniform(4, 3, 2), index([2, 4, 1])
PADDED = {"use_sequence_length": True}


def _last_steps(data, lengths):
    return np.stack([0 * data[0, 0], data[3, 1], data[0, 2]])


CASES = [
    *(Case(name, "no lengths", STEPS) for name in ("SequenceMask", "SequenceReverse")),
    *(Case(name, "lengths", STEPS, LENGTHS, **PADDED) for name in ("SequenceMask", "SequenceLast", "SequenceReverse")),
    Case("SequenceMask", "batch first", uniform(3, 4), index([0, 4, 1], "int32"), axis=1, value=3, **PADDED),
    Case("SequenceMask", "too long", STEPS, index([2, 9, 1]), **PADDED),
    Case("SequenceLast", "batch first", uniform(3, 4), index([2, 4, 1], "int32"), axis=1, **PADDED),
    Case("SequenceLast", "empty and too long", STEPS, index([0, 9, 1]), reference=_last_steps, **PADDED),
    Case("SequenceLast", "no lengths", STEPS, mxnet_gradient=False),
    Case("SequenceLast", "batch first, no lengths", STEPS, axis=1, mxnet_gradient=False),
    Case(
        "SequenceReverse",
        "batch first, and an empty sequence",
        uniform(2, 3),
        index([0, 2]),
        axis=1,
        reference=lambda data, lengths: data[[[0], [1]], [[0, 1, 2], [1, 0, 2]]],
        **PADDED,
    ),
]

REFUSED = [
    Refusal("SequenceMask", "axis", STEPS, axis=2, says="axis must be 0 or 1"),
    Refusal("SequenceMask", "a vector", uniform(3), says="axes for time and for the batch"),
    Refusal("SequenceMask", "too few lengths", STEPS, index([1, 2]), says="sequence_length has shape", **PADDED),
    Refusal("SequenceLast", "a negative length", STEPS, index([2, -1, 1]), says="sequence_length -1", **PADDED),
    Refusal("SequenceReverse", "too long", STEPS, index([2, 5, 1]), says="sequence_length 5", **PADDED),
]
