import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, positive, uniform, wide

IMAGE = uniform(2, 3, 2, 4)


def parameters(channels):
    vector = wide(uniform(channels))
    return vector, vector, constant(vector), constant(wide(positive(channels)))


def normalize(label, data, channels=3, op="BatchNorm", **attrs):
    return Case(op, label, data, *parameters(channels), dtypes=FLOATS, **{"fix_gamma": False, **attrs})


def with_fixed_gamma(label, **attrs):
    """MXNet overwrites gamma with ones, so only ones can be compared."""
    return Case("BatchNorm", label, IMAGE, wide(exactly([1, 1, 1])), *parameters(3)[1:], dtypes=FLOATS, **attrs)


CASES = [
    normalize("training", IMAGE),
    normalize("eps and momentum", IMAGE, eps=0.25, momentum=0.5),
    normalize("outside training", IMAGE, training=False),
    normalize("global statistics", IMAGE, use_global_stats=True, eps=0.25),
    normalize("a matrix", uniform(5, 3)),
    normalize("a volume", uniform(2, 3, 2, 1, 2)),
    *(normalize(f"axis {axis}", IMAGE, size, axis=axis) for axis, size in [(0, 2), (2, 2), (-1, 4)]),
    normalize("the last axis, outside training", IMAGE, 4, axis=3, training=False),
    normalize("one element for each channel", uniform(1, 3), eps=0.25),
    normalize("a vector", uniform(3), axis=0, eps=0.25),
    normalize("statistics", IMAGE, output_mean_var=True, smooth=False),
    normalize("statistics outside training", IMAGE, output_mean_var=True, training=False),
    normalize("an empty batch", exactly(np.zeros((0, 3))), np_shape=True, reference=lambda data, *_: data),
    normalize(
        "outside training",
        IMAGE,
        op="_contrib_BatchNormWithReLU",
        axis=-1,
        channels=4,
        training=False,
        reference=lambda x, gamma, beta, mean, var: np.maximum((x - mean) / np.sqrt(var + 1e-3) * gamma + beta, 0),
    ),
    with_fixed_gamma("fixed gamma"),
    with_fixed_gamma("fixed gamma outside training", training=False),
]

REFUSED = [
    Refusal("BatchNorm", "no such axis", IMAGE, *parameters(3), axis=4, says="axis 4 is out of range"),
    Refusal("BatchNorm", "other channels", IMAGE, *parameters(2), says=r"gamma has shape \(2,\)"),
    Refusal("BatchNorm", "integers", IMAGE, *parameters(3), dtype_of_inputs="int32", says="floating-point"),
    Refusal("BatchNorm", "half parameters", IMAGE, *[uniform(3)] * 4, dtype_of_inputs="float16", says="be float32"),
]


def _v1(data, gamma, beta, mean, var):
    standard = (np.moveaxis(data, 1, -1) - mean) / np.sqrt(var + 1e-3)
    return [np.moveaxis(standard * gamma + beta, -1, 1), mean, var]


# MXNet can run this operator only in a graph.
CASES += [normalize("statistics", IMAGE, op="BatchNorm_v1", output_mean_var=True, training=False, reference=_v1)]
CASES += [
    normalize("one device", IMAGE, op="_contrib_SyncBatchNorm", key="one"),
    normalize("predicting on two", IMAGE, op="_contrib_SyncBatchNorm", key="two", ndev=2, training=False),
]
REFUSED += [Refusal("_contrib_SyncBatchNorm", "no devices", IMAGE, *parameters(3), key="k", ndev=0, says="at least 1")]
