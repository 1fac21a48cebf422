import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, uniform

FLOAT = {"dtypes": FLOATS}
SPACED = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2)}
PAIR = uniform(2, 3, 5, 6), uniform(2, 3, 5, 6)
SEARCH = {"kernel_size": 3, "max_displacement": 3, "stride1": 2, "stride2": 2, "pad_size": 4}


def columns(data, kernel):
    windows = np.lib.stride_tricks.sliding_window_view(data, kernel, range(2, data.ndim))
    return np.moveaxis(windows.reshape(*data.shape[:2], -1, np.prod(kernel)), 2, 3).reshape(len(data), -1, 4)


def overlapped(data):
    return np.pad(data[:, ::2], [(0, 0), (0, 0), (0, 1)]) + np.pad(data[:, 1::2], [(0, 0), (0, 0), (1, 0)])


CASES = [
    Case("im2col", "one axis", uniform(2, 2, 5), kernel=(2,), reference=lambda data: columns(data, (2,))),
    Case("im2col", "spaced", uniform(2, 2, 4, 3), **SPACED, **FLOAT),
    Case(
        "im2col",
        "three axes",
        uniform(1, 2, 3, 2, 2),
        kernel=(2, 2, 1),
        reference=lambda x: columns(x, (2, 2, 1)),
        **FLOAT,
    ),
    Case("im2col", "single pixels", uniform(1, 2, 2, 2), kernel=(1, 1), **FLOAT),
    Case("col2im", "one axis", uniform(2, 4, 4), output_size=(5,), kernel=(2,), reference=overlapped, **FLOAT),
    Case("col2im", "spaced", uniform(2, 12, 9), output_size=(4, 3), **SPACED, **FLOAT),
    Case("Correlation", "defaults", *PAIR, **FLOAT),
    Case("Correlation", "patches", *PAIR, **SEARCH, **FLOAT),
    Case("Correlation", "differences", *PAIR, is_multiply=False, **SEARCH, smooth=False, **FLOAT),
]

REFUSED = [
    Refusal("im2col", "large window", uniform(1, 1, 2, 2), kernel=(3, 3), says="more than the input"),
    Refusal(
        "col2im", "wrong count", uniform(1, 4, 5), output_size=(3, 3), kernel=(2, 2), says=r"needs shape \(1, 4, 4"
    ),
    Refusal("col2im", "part of a window", uniform(1, 5, 4), output_size=(3, 3), kernel=(2, 2), says="whole windows"),
    Refusal("Correlation", "even kernel", *PAIR, kernel_size=2, says="must be odd"),
    Refusal("Correlation", "far", *PAIR, max_displacement=3, says="too small"),
    Refusal("Correlation", "unlike", PAIR[0], uniform(2, 3, 5, 5), says="needs shape"),
]
