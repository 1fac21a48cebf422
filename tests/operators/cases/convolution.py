import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, uniform


def layer(op, label, data, filters, kernel, groups=1, bias=True, kind=Case, **attrs):
    channels = (data[1], filters // groups) if op == "Deconvolution" else (filters, data[1] // groups)
    inputs = [uniform(*data), uniform(*channels, *kernel), *[uniform(filters)] * bias]
    attrs |= {"kernel": kernel, "num_filter": filters, "num_group": groups, "no_bias": not bias}
    return kind(op, label, *inputs, **attrs) if kind is Refusal else kind(op, label, *inputs, dtypes=FLOATS, **attrs)


def tiled(data, weight):
    """A deconvolution whose stride is its kernel."""
    return np.einsum("ncdhw,coijk->nodihjwk", data, weight).reshape(1, 3, 4, 3, 6)


def channels_last(data, weight, bias):
    windows = np.lib.stride_tricks.sliding_window_view(data, weight.shape[1:3], axis=(1, 2))
    return np.einsum("nhwcij,oijc->nhwo", windows, weight) + bias


CASES = [
    case
    for op in ("Convolution", "Deconvolution")
    for case in [
        layer(op, "1-D", (2, 3, 7), 4, (3,), stride=(2,), pad=(1,)),
        layer(op, "2-D with defaults", (2, 3, 5, 4), 4, (3, 2)),
        layer(op, "2-D, uneven", (2, 3, 6, 7), 2, (2, 3), stride=(1, 2), pad=(0, 2), dilate=(2, 1), bias=False),
        layer(op, "groups", (2, 4, 4, 4), 6, (3, 3), groups=2, pad=(1, 1)),
        layer(op, "depthwise", (1, 4, 5, 5), 4, (3, 3), groups=4, stride=(2, 2), pad=(1, 1)),
        layer(op, "pointwise", (2, 1, 3, 3), 3, (1, 1)),
    ]
]
CASES += [
    layer("Convolution", "3-D", (1, 2, 4, 3, 4), 3, (2, 2, 3), stride=(2, 1, 1), pad=(1, 0, 1)),
    layer("Deconvolution", "3-D", (1, 2, 2, 3, 2), 3, (2, 1, 3), stride=(2, 1, 3), bias=False, reference=tiled),
    layer("Convolution", "the stride leaves a remainder", (1, 2, 6, 6), 2, (3, 3), stride=(2, 2)),
    layer("Convolution", "padding beyond the window", (1, 2, 3, 3), 2, (1, 1), pad=(2, 1)),
    layer("Convolution_v1", "2-D", (2, 3, 5, 4), 4, (3, 2), pad=(1, 0)),
    layer("Deconvolution", "adj", (2, 3, 3, 4), 2, (3, 3), stride=(2, 3), pad=(1, 1), adj=(1, 2)),
    layer("Deconvolution", "target_shape", (2, 3, 4, 4), 2, (3, 3), stride=(2, 2), pad=(9, 9), target_shape=(8, 7)),
    Case(
        "Convolution",
        "channels last",
        uniform(2, 5, 4, 3),
        uniform(6, 3, 2, 3),
        uniform(6),
        kernel=(3, 2),
        num_filter=6,
        layout="NHWC",
        dtypes=FLOATS,
        reference=channels_last,
    ),
]

REFUSED = [
    layer("Convolution", "window too large", (1, 1, 2, 2), 1, (3, 3), kind=Refusal, says="window spans"),
    layer("Convolution", "rank", (1, 1, 5), 1, (3, 3), kind=Refusal, says="needs data with 4 axes"),
    layer("Convolution", "zero stride", (1, 1, 5), 1, (3,), stride=(0,), kind=Refusal, says="stride needs 1 values"),
    layer("Convolution", "groups", (1, 3, 5), 2, (3,), groups=2, kind=Refusal, says="3 channels"),
    layer("Deconvolution", "adj", (1, 1, 5), 1, (3,), adj=(1,), kind=Refusal, says="less than the stride"),
    layer("Deconvolution", "target", (1, 1, 2), 1, (3,), target_shape=(9,), kind=Refusal, says="target_shape"),
]
