"""What the dispatcher remembers from call to call, and that it never remembers too much."""

import copy
import pickle

import numpy as np
import pytest
from torch import Tensor

from mxnet import autograd, nd
from relight._core.ops.operator import Op
from relight._core.runtime import dispatch
from relight._core.types import specs
from relight._core.types.dtypes import float32
from relight._core.types.specs import Spec, same_shape
from tests.helpers import check, leaf


def test_equal_specs_are_one_object():
    spec = Spec((np.int64(7), 1237), float32)
    specs._spec.cache_clear()
    assert spec is nd.zeros((7, 1237)).handle.spec is copy.deepcopy(spec) is pickle.loads(pickle.dumps(spec))
    assert spec._replace(shape=()).shape == ()
    assert [type(size) for size in spec.shape] == [int, int]


@pytest.fixture
def scaling():
    """Return a function that scales an array, and a list of the hooks that have run for it."""
    ran = []

    def shape(data, out):
        ran.append("shape")
        same_shape(data, out)

    def kernel(data: Tensor, *, factor: float) -> Tensor:
        return data * factor

    op = Op("scaling", kernel, shape=shape, registered=False)
    op.gradient("data")(lambda grad, factor: ran.append("rule") or grad * factor)
    return lambda x, factor: nd.NDArray(dispatch.invoke(op.bind(factor=factor), [x.handle])[0]), ran


def test_a_rule_runs_once_for_any_values(scaling):
    scale, ran = scaling
    x = leaf([1, 2])
    for head in [1, 2], [5, -1]:
        with autograd.record():
            y = scale(scale(x, 3), 3)
        y.backward(nd.array(head))
        check(x.grad, np.multiply(head, 9))
    assert ran.count("rule") == 1


def test_inference_is_not_repeated_for_an_attribute_that_it_ignores(scaling):
    scale, ran = scaling
    for factor in 2, 3, 4:
        check(scale(nd.ones(2), factor), [factor, factor])
    assert ran == ["shape"]


def test_each_pattern_of_absent_gradients_has_its_own_trace():
    x = leaf(np.zeros((1, 20)))
    with autograd.record():
        parts = nd.split(x, 20, axis=1)
    for index in [*range(20), 0]:
        parts[index].backward(retain_graph=True)
        check(x.grad, np.eye(20)[None, index])


@pytest.mark.parametrize("function", [lambda x: x + 0, lambda x: x.reshape((2, 1)).reshape(2)])
def test_a_head_gradient_may_be_a_gradient_buffer(function):
    for which in range(2):
        pair = leaf([0, 0]), leaf([0, 0])
        scaled, passed = pair[which], pair[1 - which]
        with autograd.record():
            total = function(pair[0] if which == 1 else pair[0] * 2) + function(pair[1] if which == 0 else pair[1] * 2)
        scaled.grad[:] = nd.array([1, 3])
        total.backward(scaled.grad)
        check(scaled.grad, [2, 6])
        check(passed.grad, [1, 3])


def test_scalars_keep_their_sign_and_their_precision():
    for dtype in "float32", "float64", "float32":
        one = nd.ones(1, dtype=dtype)
        assert [(1 / (one * zero)).asscalar() for zero in (0.0, -0.0)] == [np.inf, -np.inf]
        assert (one * 0.1).asscalar() == np.dtype(dtype).type(0.1)
    check(nd.ones(1) * 1e300, [np.inf])
