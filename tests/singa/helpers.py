"""Moving values between NumPy and SINGA."""

import numpy as np

from singa import tensor
from tests import helpers


def put(values, param=False):
    result = tensor.from_numpy(np.asarray(values))
    result.stores_grad = param
    return result


def get(given):
    return tensor.to_numpy(given if isinstance(given, tensor.Tensor) else tensor.from_raw_tensor(given))


def draw(*shape):
    return np.random.uniform(-1, 1, shape).astype(np.float32).astype(np.float64)


def check(actual, expected, tol=1e-5):
    helpers.check(get(actual), expected, tol=tol)


def slopes(function, arrays, step=1e-6):
    """Return the gradients of a function that gives a number, by central differences in float64."""
    arrays = [np.array(each, np.float64) for each in arrays]
    gradients = [np.zeros_like(each) for each in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for at in np.ndindex(array.shape):
            middle = array[at]
            for sign in (1, -1):
                array[at] = middle + sign * step
                gradient[at] += sign * function(*arrays) / (2 * step)
            array[at] = middle
    return gradients


def windows(x, kernel, stride, pads, fill):
    """Return the windows of images as two further axes. `pads` is (top, bottom, left, right)."""
    x = np.pad(x, [(0, 0), (0, 0), pads[:2], pads[2:]], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, kernel, axis=(2, 3))[:, :, :: stride[0], :: stride[1]]


def convolve(x, w, b=0, stride=(1, 1), pads=(0, 0, 0, 0), groups=1):
    pairs = zip(np.split(windows(x, w.shape[2:], stride, pads, 0), groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1) + np.reshape(b, (-1, 1, 1))


def pool(x, reduce, kernel, stride, pads=(0, 0, 0, 0)):
    return reduce(windows(x, kernel, stride, pads, np.nan), axis=(4, 5))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
