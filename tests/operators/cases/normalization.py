import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, exactly, uniform

IMAGE = uniform(2, 4, 3, 2)
EMPTY = exactly(np.zeros((0, 4, 2)))


def standardize(op, label, data, size, **attrs):
    return Case(op, label, data, uniform(size), uniform(size), dtypes=FLOATS, **attrs)


def _unit_vectors(data):
    return data / np.sqrt((data * data).sum(1, keepdims=True) + 1e-10)


def _lrn_of_all(data):
    return data / (2 + 4 / 11 * (data * data).sum(1, keepdims=True)) ** 0.75


CASES = [
    standardize("LayerNorm", "the last axis", uniform(2, 3, 5), 5),
    standardize("LayerNorm", "an inner axis", IMAGE, 4, axis=1, eps=0.25),
    standardize("LayerNorm", "a vector", uniform(5), 5, axis=0),
    standardize("LayerNorm", "one feature", uniform(3, 1), 1, eps=0.25),
    standardize("LayerNorm", "statistics", IMAGE, 3, axis=-2, output_mean_var=True, smooth=False),
    standardize("GroupNorm", "one group", IMAGE, 1),
    standardize("GroupNorm", "groups", IMAGE, 2, num_groups=2, eps=0.25),
    standardize("GroupNorm", "statistics", IMAGE, 2, num_groups=2, output_mean_var=True, smooth=False),
    standardize("InstanceNorm", "images", IMAGE, 4),
    standardize("InstanceNorm", "sequences", uniform(2, 3, 5), 3, eps=0.25),
    standardize("InstanceNorm", "one place", uniform(2, 3, 1), 3, eps=0.25),
    *(
        standardize(op, "an empty batch", EMPTY, size, np_shape=True, reference=lambda data, *_: data)
        for op, size in [("LayerNorm", 2), ("GroupNorm", 1), ("InstanceNorm", 4)]
    ),
    *(Case("L2Normalization", mode, IMAGE, mode=mode, dtypes=FLOATS) for mode in ("instance", "channel", "spatial")),
    Case("L2Normalization", "a vector", uniform(3), eps=0.25, dtypes=FLOATS),
    Case("L2Normalization", "zeros", exactly([[0, 0], [3, 4]]), eps=0.25, dtypes=FLOATS),
    Case("L2Normalization", "squares overflow", exactly([[768, -1024]]), dtypes=FLOATS),
    Case(
        "L2Normalization", "channels of a matrix", uniform(2, 3), mode="channel", dtypes=FLOATS, reference=_unit_vectors
    ),
    Case("LRN", "defaults", IMAGE, nsize=3, dtypes=FLOATS),
    Case("LRN", "strong", IMAGE, nsize=3, alpha=2, dtypes=FLOATS),
    Case("LRN", "every attribute", uniform(1, 6, 2, 2), nsize=5, alpha=0.5, beta=1.25, knorm=1.5, dtypes=FLOATS),
    Case("LRN", "one channel at a time", IMAGE, nsize=1, alpha=0.5, dtypes=FLOATS),
    Case("LRN", "more neighbours than channels", IMAGE, nsize=11, alpha=4, dtypes=FLOATS, reference=_lrn_of_all),
]

REFUSED = [
    Refusal("LayerNorm", "no such axis", IMAGE, uniform(2), uniform(2), axis=4, says="axis 4 is out of range"),
    Refusal("LayerNorm", "other features", IMAGE, uniform(3), uniform(2), says=r"gamma has shape \(3,\)"),
    Refusal("GroupNorm", "uneven groups", IMAGE, uniform(3), uniform(3), num_groups=3, says="4 channels cannot"),
    Refusal("GroupNorm", "no groups", IMAGE, uniform(1), uniform(1), num_groups=0, says="must be positive"),
    Refusal("InstanceNorm", "a matrix", uniform(2, 3), uniform(3), uniform(3), says="at least 3 axes"),
    Refusal("L2Normalization", "no spatial axes", uniform(2, 3), mode="spatial", says="at least 3 axes"),
    Refusal("L2Normalization", "integers", IMAGE, dtype_of_inputs="int32", says="floating-point"),
    Refusal("LRN", "an even window", IMAGE, nsize=2, says="odd"),
]
