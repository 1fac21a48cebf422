"""A gradient is that of the forward pass as it ran, whatever has been written since. Only weights are read live."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from relight._compiler.runtime import snapshots
from tests.helpers import check, leaf

DATA = np.random.RandomState(0).randn(5, 4)
WRITES = {
    "whole": lambda array: array.__setitem__(slice(None), array.sign()),
    "in place": lambda array: array.__imul__(0),
    "out": lambda array: nd.round(array, out=array),
    "row": lambda array: array.__setitem__(1, 0),
    "columns": lambda array: array.__setitem__((slice(None), [0, 2]), 1),
    "through a view": lambda array: array.reshape(-1).__imul__(3),
    "through a detached twin": lambda array: array.detach()[2:].__iadd__(1),
    "copy": lambda array: nd.ones(array.shape).copyto(array),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("target", ["input", "output"])
def test_a_write_reaches_the_array_and_its_views_but_not_the_gradient(write, hybrid, target):
    net = gluon.nn.Dense(3, "tanh", weight_initializer=mx.init.Constant(0.2))
    net.initialize()
    net.hybridize(hybrid)
    found = []
    for writes in False, True:
        arrays = {"input": nd.array(DATA)}
        with autograd.record():
            arrays["output"] = net(arrays["input"])
            loss = arrays["output"].reshape(-1).square()
        view, expected = arrays[target].reshape(-1), arrays[target].copy()
        if writes:
            write(arrays[target])
            write(expected)
        loss.backward()
        check(view, expected.reshape(-1))
        found.append(net.weight.grad().asnumpy())
    check(*found)


@pytest.mark.parametrize("part", [lambda data: data[1:3], lambda data: data.reshape(-1), nd.NDArray.detach])
@pytest.mark.parametrize("hybrid", [False, True])
def test_a_view_that_was_recorded_may_be_gone_when_its_array_is_written(part, hybrid):
    data, multiply = nd.array(DATA), gluon.nn.HybridLambda(lambda F, x, weight: x * weight)
    expected = part(data).copy()
    weight = leaf(expected)
    multiply.hybridize(hybrid)
    with autograd.record():
        product = multiply(part(data), weight)
    data[:] = 0
    product.backward()
    check(weight.grad, expected)


def test_an_output_may_be_gone_when_its_twin_is_written():
    x = leaf([0])
    with autograd.record():
        y = x.exp()
        loss = y * 2
    twin = y.detach()
    del y
    twin[:] = 0
    loss.backward()
    check(x.grad, [2])


def test_a_buffer_stays_where_it_is_unless_the_tape_holds_all_of_it():
    buffer, weight, losses = nd.zeros((9, 2)), leaf([[1, 1]]), []
    address = buffer.handle.tensor.data_ptr()
    for step in range(9):
        buffer[step] = step
        with autograd.record():
            losses.append(buffer[step : step + 1] * weight)
    autograd.backward(losses)
    check(weight.grad, [[36, 36]])
    with autograd.record():
        loss = buffer * weight
    loss.backward()
    buffer[0] = 1
    assert buffer.handle.tensor.data_ptr() == address


def test_a_weight_that_was_updated_is_read_as_it_is_now():
    x, weight = leaf([1]), leaf([2])
    with autograd.record():
        y = x * weight
    weight[:] = 5
    y.backward()
    check(x.grad, [5])


def small_executor():
    hidden = sym.tanh(sym.FullyConnected(sym.var("data"), num_hidden=4, name="first"))
    executor = sym.FullyConnected(hidden, num_hidden=2).simple_bind(mx.cpu(), data=DATA.shape)
    for array in executor.arg_arrays:
        array[:] = np.random.RandomState(0).randn(*array.shape)
    return executor


@pytest.mark.parametrize("name", ["data", "first_weight"])
@pytest.mark.parametrize("is_train", [False, True])
@pytest.mark.parametrize("most_copied", [0, 1000])
def test_an_executor_differentiates_the_pass_that_it_made(name, is_train, most_copied, monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_COPIED_BYTES", most_copied)
    found = []
    for writes in False, True:
        executor = small_executor()
        executor.forward(is_train, data=-DATA)
        executor.forward(is_train, data=DATA)
        if writes:
            executor.arg_dict[name][:] = 1
        executor.backward(nd.ones((5, 2)))
        found.append(nd.concat(*[grad.reshape(-1) for grad in executor.grad_arrays], dim=0))
    check(*found)


def test_it_raises_if_a_large_input_that_cannot_move_was_written(monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_COPIED_BYTES", 70)
    executor = small_executor()
    executor.arg_dict["data"].to_dlpack_for_write()
    executor.forward()
    executor.backward()
    executor.forward()
    executor.arg_dict["data"][:] = 1
    with pytest.raises(mx.MXNetError, match="data has been written since the forward pass"):
        executor.backward()


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("shape", [(8, 3), (8, 40, 6, 6)])
def test_only_a_recorded_training_pass_moves_a_batch_norms_statistics(hybrid, shape):
    norm, data = gluon.nn.BatchNorm(), nd.ones(shape)
    norm.initialize()
    norm.hybridize(hybrid)
    for scope in autograd.train_mode(), autograd.pause(train_mode=True):
        with scope:
            check(norm(data), np.zeros(shape), tol=1e-3)
    with autograd.record(), autograd.pause(train_mode=True):
        norm(data)
    check(norm.running_mean.data(), np.zeros(shape[1]))
    with autograd.train_mode(), autograd.record():
        norm(data)
    check(norm.running_mean.data(), np.full(shape[1], 0.1))


@pytest.mark.parametrize(("grad_req", "mean"), [("null", 0), ("write", 0.1)])
def test_an_executor_moves_them_only_if_it_has_gradients(grad_req, mean):
    executor = sym.BatchNorm(sym.var("data")).simple_bind(mx.cpu(), grad_req, data=(8, 1))
    with autograd.train_mode():
        executor.forward(is_train=True, data=nd.ones((8, 1)))
    check(executor.aux_arrays[0], [mean])
