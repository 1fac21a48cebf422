import copy
import pickle

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Constant, DeferredInitializationError, Parameter, ParameterDict
from tests.helpers import assert_identical, check

TWO = [mx.cpu(0), mx.cpu(1)]


def ones(ctx=None, **kwargs):
    param = Parameter("w", shape=2, init="ones", **kwargs)
    param.initialize(ctx=ctx)
    return param


def backpropagate(param, ctx=None):
    with autograd.record():
        y = param.data(ctx) * 3
    y.backward()


def test_each_context_has_its_own_value_and_gradient():
    param = ones(TWO)
    backpropagate(param, mx.cpu(1))
    check(param.list_grad()[0], [0, 0])
    check(param.list_grad()[1], [3, 3])
    assert param.data(mx.cpu_pinned(1)) is param.list_data()[1]
    with pytest.raises(RuntimeError, match=r"not initialized on cpu\(2\)"):
        param.data(mx.cpu(2))


def test_moving_averages_the_copies():
    param = ones(TWO)
    param.data(mx.cpu(1))[:] = 3
    param.reset_ctx(mx.cpu(2))
    assert param.list_ctx() == [mx.cpu(2)]
    check(param.data(), [2, 2])


def test_grad_req_can_change_at_any_time():
    param = ones(grad_req="null")
    with pytest.raises(RuntimeError, match="grad_req"):
        param.grad()
    param.grad_req = "add"
    backpropagate(param)
    backpropagate(param)
    check(param.grad(), [6, 6])
    param.zero_grad()
    check(param.grad(), [0, 0])
    param.grad_req = "null"
    assert param.data().grad is None
    assert ones(differentiable=False).grad_req == "null"


def test_deferred_parameter_takes_the_value_that_was_set():
    param = Parameter("w", shape=(0, 2), dtype="float64", allow_deferred_init=True)
    param.initialize(ctx=mx.cpu(1))
    with pytest.raises(DeferredInitializationError):
        param.data()
    param.set_data(nd.array([[1, 2]]))
    param._finish_deferred_init()
    check(param.data(mx.cpu(1)), [[1, 2]], "float64")


def test_initializing_twice_needs_force():
    param = ones()
    with pytest.warns(UserWarning, match="already initialized"):
        param.initialize(mx.init.Zero())
    check(param.data(), [1, 1])
    param.initialize(mx.init.Zero(), force_reinit=True)
    check(param.data(), [0, 0])


def test_cast_converts_the_gradient_and_the_variable():
    param = ones()
    param.var()
    param.cast("float64")
    backpropagate(param)
    check(param.grad(), [3, 3], "float64")
    assert param.var().infer_type()[0] == [np.float64]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda param: pickle.loads(pickle.dumps(param))])
def test_a_copy_can_be_trained(duplicate):
    param = ones(TWO)
    twin = duplicate(param)
    backpropagate(twin, mx.cpu(1))
    assert twin.data(mx.cpu(1)).context == mx.cpu(1)
    check(twin.grad(mx.cpu(1)), [3, 3])
    check(param.grad(mx.cpu(1)), [0, 0])


@pytest.mark.parametrize("clone", [lambda each: each, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_module_gives_a_constant_its_value(clone):
    constant = clone(Constant("position_weight", [1, 2]))
    module = mx.mod.Module(mx.sym.var("data") * constant.var(), label_names=None)
    module.bind([("data", (2,))])
    module.init_params()
    check(module.get_params()[0]["position_weight"], [1, 2])
    assert "Constant_position_weight" in module.symbol.tojson()


@pytest.mark.parametrize("value", [np.array([2**40 + 1]), np.array([True, False]), np.array(0.1)])
def test_a_constant_keeps_its_exact_value(value):
    with mx.np_shape(), mx.np_array():
        constant = Constant("c", value)
        constant.initialize()
        assert_identical(constant.data().asnumpy(), value)


def test_constant_ignores_the_default_initializer_and_grad_req():
    params = ParameterDict("net_")
    constant = params.get_constant("c", [0.1, 2])
    params.initialize(mx.init.Zero())
    with pytest.warns(UserWarning, match="ignored"):
        params.setattr("grad_req", "write")
    check(constant.data(), [0.1, 2])
    assert isinstance(constant, Constant)
    assert params.get_constant("c", [0.1, 2]) is constant


def test_sharing_merges_shapes_and_refuses_conflicts():
    first = ParameterDict("a_")
    param = first.get("w", shape=(2, 0))
    second = ParameterDict("a_", shared=first)
    assert second.get("w", shape=(0, 3), dtype="float32") is param
    assert param.shape == (2, 3)
    with pytest.raises(AssertionError, match="shape"):
        second.get("w", shape=(2, 4))


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: Parameter("w", grad_stype="odd"), AssertionError),
        (lambda: Parameter("w", grad_req="odd"), AssertionError),
        (lambda: Parameter("w", shape=(0, 2)).initialize(), ValueError),
        (lambda: Parameter("w", shape=2).initialize(ctx="cpu"), TypeError),
        (lambda: Parameter("w", shape=2).list_ctx(), RuntimeError),
        (lambda: ones().set_data(nd.ones(3)), AssertionError),
        (lambda: ones()._load_init(nd.ones((2, 1)), None), AssertionError),
        (lambda: ones()._load_init(nd.ones(2), mx.cpu(1)), AssertionError),
    ],
)
def test_refusals(action, error):
    with pytest.raises(error):
        action()
