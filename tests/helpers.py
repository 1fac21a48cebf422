"""Small things that many tests need."""

import sys

import numpy as np
import pytest
import torch

from mxnet import autograd, nd
from relight._core.state.modes import switched


def not_on_windows(lacking):
    """Return a mark for a test that needs what Windows does not have."""
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {lacking}")


needs_fork, needs_named_pipes = not_on_windows("fork"), not_on_windows("pipes among its files")
needs_symlinks = not_on_windows("symbolic links without a privilege")


def check(actual, expected, dtype=None, tol=1e-5):
    """Compare shape, values and, if it is given, dtype."""
    actual = actual.asnumpy() if hasattr(actual, "asnumpy") else np.asarray(actual)
    expected = np.asarray(expected.asnumpy() if hasattr(expected, "asnumpy") else expected, np.float64)
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == np.dtype(dtype)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tol, atol=tol / 10)


def leaf(values, dtype="float32", grad_req="write"):
    """Return an array that has a gradient buffer."""
    array = nd.array(values, dtype=dtype)
    array.attach_grad(grad_req)
    return array


def grad_of(function, values, head=None, dtype="float32", grad_req="write", passes=1):
    """Return the gradient that is left on the input after some forward and backward passes."""
    x = leaf(values, dtype, grad_req)
    for _ in range(passes):
        with autograd.record():
            y = function(x)
        y.backward(None if head is None else nd.array(head, dtype=y.dtype))
    return x.grad


def random_array(*shape, dtype="float32"):
    """Return normally distributed values, from NumPy's seeded stream."""
    return nd.array(np.random.randn(*shape), dtype=dtype)


def plainly(function, *args):
    """Call a function with plain kernels only, and no fusion."""
    with switched(tuned=False):
        return function(*args)


def with_threads(count, function):
    """Call a function while kernels use this many threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return function()
    finally:
        torch.set_num_threads(before)


def assert_identical(found, expected):
    """Compare NumPy arrays' values, shapes and dtypes. NumPy 1.23's assertions have no `strict`."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(found, expected)
