import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, index, uniform

BUCKETS, SIGNS = index([[2, 0, 2, 3]]), constant([[1, -1, -1, 1]])


def sketch(data, h, s):
    return data @ (np.eye(5)[h[0].astype(int)] * s.T)


def transform(data):
    return np.ascontiguousarray(np.fft.fft(data)).view(np.float64)


def inverse(data):
    return np.fft.ifft(data[..., ::2] + 1j * data[..., 1::2], norm="forward").real


# MXNet runs these only on a GPU.
CASES = [
    Case("_contrib_count_sketch", "rows", uniform(3, 4), BUCKETS, SIGNS, out_dim=5, dtypes=FLOATS, reference=sketch),
    Case(
        "_contrib_count_sketch", "maps", uniform(2, 1, 3, 4), BUCKETS, SIGNS, out_dim=5, dtypes=FLOATS, reference=sketch
    ),
    Case("_contrib_fft", "odd length", uniform(2, 5), dtypes=FLOATS, reference=transform),
    Case("_contrib_fft", "maps", uniform(2, 1, 3, 4), dtypes=FLOATS, reference=transform),
    Case("_contrib_ifft", "any", uniform(2, 6), dtypes=FLOATS, reference=inverse),
]

REFUSED = [
    Refusal("_contrib_count_sketch", "no such sum", uniform(3, 4), BUCKETS, SIGNS, out_dim=3, says="index 3 is out"),
    Refusal(
        "_contrib_count_sketch", "too few signs", uniform(3, 4), BUCKETS, uniform(3), out_dim=5, says="s has shape"
    ),
    Refusal("_contrib_ifft", "half a pair", uniform(2, 5), says="pairs of real and imaginary parts"),
]
