"""The engine announces each gradient while the backward pass still runs."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from relight._autograd.listeners import listeners
from relight._core.runtime import execution
from tests.helpers import assert_identical


class Log:
    """Listens to some buffers, and notes how many kernels had run when each was announced."""

    def __init__(self, buffers):
        self.buffers, self.kernels = buffers, 0
        self.times, self.announced, self.delivered = {}, {}, []
        self._names = {buffer.handle: name for name, buffer in buffers.items()}
        listeners.update(dict.fromkeys(self._names, self))

    def gradient_complete(self, buffer, contents):
        name = self._names[buffer]
        assert name not in self.announced
        self.times[name], self.announced[name] = self.kernels, contents().to_numpy()

    def gradient_delivered(self, buffer):
        self.delivered.append(self._names[buffer])

    def run(self, backward, monkeypatch):
        def counted(plan, node, run, *tensors, **into):
            self.kernels += 1
            return run(*tensors, **into)

        counter = execution.Interceptor()
        counter.intercept = counted
        with monkeypatch.context() as patch:
            patch.setattr(execution, "interceptors", (counter,))
            backward()

    def check(self):
        assert sorted(self.delivered) == sorted(self.buffers)
        for name, buffer in self.buffers.items():
            assert_identical(self.announced[name], buffer.asnumpy())


def three_layers():
    mx.random.seed(0)
    net = gluon.nn.HybridSequential(prefix="")
    net.add(*[gluon.nn.Dense(4, "tanh", in_units=4, prefix=f"{name}_") for name in "abc"])
    net.initialize(mx.init.Normal(1))
    return net


def eager(req, dtype, hybridize=False):
    net = three_layers()
    net.cast(dtype)
    net.hybridize(hybridize)
    net.collect_params().setattr("grad_req", req)

    def forward():
        with autograd.record():  # Each weight gets three parts, and the last layer's bias a fourth.
            return sum(net(nd.random.normal(shape=(5, 4), dtype=dtype)).sum() for _ in "123") + net[2].bias.data().sum()

    return forward, {name: param.grad() for name, param in net.collect_params().items()}


def hybridized(req, dtype):
    return eager(req, dtype, hybridize=True)


def executor(req, dtype):
    symbol = three_layers()(mx.sym.var("data"))
    names = symbol.list_arguments()
    bound = symbol.simple_bind(mx.cpu(), dict.fromkeys(names[1:], req), dict.fromkeys(names, dtype), data=(5, 4))

    def forward():
        bound.forward(
            True, **{name: nd.random.normal(shape=a.shape, dtype=dtype) for name, a in bound.arg_dict.items()}
        )
        return bound

    return forward, {name: bound.grad_dict[name] for name in names[1:]}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("make", [eager, hybridized, executor])
def test_a_gradient_is_announced_early_with_the_bits_that_its_buffer_gets(make, req, dtype, monkeypatch):
    forward, unheard = make(req, dtype)
    forward().backward()
    forward().backward()
    forward, buffers = make(req, dtype)
    forward().backward()
    log = Log(buffers)
    log.run(forward().backward, monkeypatch)
    log.check()
    assert log.times["c_weight"] < log.times["b_weight"] < log.times["a_weight"]
    for name, buffer in unheard.items():
        np.testing.assert_array_equal(buffers[name].asnumpy(), buffer.asnumpy())


def test_heads_repeated_inputs_zeros_and_buffers_of_another_dtype_are_announced():
    arrays = {name: nd.array([1.1, 2.3]) for name in ("head", "squared", "blocked", "narrow")}
    buffers = {name: nd.ones(2, dtype="float16" if name == "narrow" else "float32") for name in arrays}
    autograd.mark_variables(list(arrays.values()), list(buffers.values()))
    log = Log(buffers)
    with autograd.record():
        loss = arrays["squared"] * arrays["squared"] * arrays["narrow"] + nd.stop_gradient(arrays["blocked"])
    autograd.backward([loss, arrays["head"]])
    log.check()


def test_a_buffer_that_two_variables_share_is_not_announced():
    first, second, buffer = nd.ones(2), nd.ones(2), nd.zeros(2)
    autograd.mark_variables([first, second], [buffer, buffer], "add")
    log = Log({"shared": buffer})
    with autograd.record():
        loss = first * 2 + second * 3
    loss.backward()
    assert (log.announced, log.delivered, buffer.asnumpy().tolist()) == ({}, [], [5, 5])


def test_an_announcement_is_not_confirmed_if_the_buffer_is_written_meanwhile():
    early, late = nd.ones(2), nd.ones(2)
    early.attach_grad()
    late.attach_grad("add")

    class Meddler(autograd.Function):
        def forward(self, data):
            return data * 1

        def backward(self, grad):
            late.grad[:] = 10
            return grad

    log = Log({"early": early.grad, "late": late.grad})
    with autograd.record():
        loss = Meddler()(early) * late
    loss.backward()
    assert (log.delivered, late.grad.asnumpy().tolist()) == (["early"], [11, 11])


def test_a_listener_is_forgotten_when_nothing_else_holds_it():
    buffer = nd.zeros(2)
    log = Log({"only": buffer})
    assert listeners[buffer.handle] is log
    del log
    assert buffer.handle not in listeners
