import threading

import numpy as np
import pytest

import mxnet as mx
import relight
from mxnet import autograd, gluon, nd
from relight._core.runtime import execution


class Root(gluon.HybridBlock):
    """NaN forwards for a negative input, and an infinite gradient at zero."""

    def hybrid_forward(self, F, x):
        doubled = x * 2
        root = F.sqrt(doubled, name="root")
        return F.relu(root) + 1


def eagerly(x, block=None):
    x.attach_grad()
    with autograd.record():
        y = (block or Root())(x)
    y.backward()
    return y, x.grad


def hybridized(x):
    block = Root()
    block.hybridize()
    return eagerly(x, block)


def in_an_executor(x):
    executor = Root()(mx.sym.var("x")).simple_bind(mx.cpu(), x=x.shape)
    executor.forward(is_train=True, x=x)
    executor.backward()
    return executor.outputs[0], executor.grad_dict["x"]


def in_a_loop(x):
    class Loop(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.contrib.foreach(lambda row, states: (Root().hybrid_forward(F, row), states), x, [])[0]

    block = Loop()
    block.hybridize()
    return eagerly(x, block)


WAYS = pytest.mark.parametrize("way", [eagerly, hybridized, in_an_executor, in_a_loop])


def anomaly(function, *args, **options):
    with pytest.raises(relight.AnomalyError) as caught, relight.detect_anomaly(**options):
        function(*args)
    return str(caught.value)


@WAYS
def test_names_the_operator_and_the_line_of_a_forward_nan(way):
    message = anomaly(way, nd.array([[1, -2, 3]]))
    assert message.startswith("sqrt")
    assert "made NaN in its output (1 of 3 elements)" in message
    assert "data is from -4 to 6" in message
    assert f'{__file__}:17: root = F.sqrt(doubled, name="root")' in message
    assert ("root')" in message) == (way is not eagerly)


@WAYS
def test_names_the_forward_line_of_a_backward_anomaly(way):
    message = anomaly(way, nd.array([[1, 0, 3]]))
    assert message.startswith("sqrt")
    assert "its backward pass made NaN in the gradient of data (1 of 3" in message
    assert f"{__file__}:17: " in message


@WAYS
def test_changes_no_result(way):
    expected = way(nd.array([[1, 2, 3]]))
    with relight.detect_anomaly():
        found = way(nd.array([[1, 2, 3]]))
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each.asnumpy(), wanted.asnumpy(), rtol=1e-6)


def test_a_block_that_was_compiled_earlier_is_watched_too():
    block = Root()
    block.hybridize()
    assert np.isnan(block(nd.array([-1])).asscalar())
    assert f"written at {__file__}:17: " in anomaly(block, nd.array([-1]))
    assert np.isnan(block(nd.array([-1])).asscalar())
    assert execution.interceptors == ()


def test_training_goes_as_it_would_have():
    def train(watching):
        mx.random.seed(0)
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.Dropout(0.3))
        net.add(gluon.nn.MaxPool2D(), gluon.nn.Dense(3))
        net.initialize()
        net.hybridize()
        trainer, loss = gluon.Trainer(net.collect_params(), "sgd"), gluon.loss.SoftmaxCrossEntropyLoss()
        x = nd.random.normal(shape=(4, 2, 6, 6))
        with watching:
            for _ in range(2):
                with autograd.record():
                    value = loss(net(x), nd.array([0, 1, 2, 1]))
                value.backward()
                trainer.step(4)
            return [net(x), *(parameter.data() for parameter in net.collect_params().values())]

    for found, expected in zip(train(relight.detect_anomaly()), train(mx.cpu()), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), atol=1e-5)


def test_overflow_counts_but_masks_do_not():
    assert "exp: made an infinity" in anomaly(nd.exp, nd.array([1000]))
    with relight.detect_anomaly():
        scores = nd.array([[1, 2]]) + nd.concat(nd.zeros((1, 1)), nd.full((1, 1), -np.inf))
        scores *= 2
        assert scores.softmax().asnumpy().tolist() == [[1, 0]]
    with relight.detect_anomaly(infinities=False):
        huge = nd.exp(nd.array([1000]))
    assert "made NaN" in anomaly(lambda: huge - huge, infinities=False)


def test_nan_from_outside_is_told_apart():
    assert "data held NaN already" in anomaly(nd.relu, nd.array([np.nan]))
    garbage = nd.full((2, 2), np.nan)
    with relight.detect_anomaly():
        garbage[:, 0] = 1
        garbage[[0, 1], [1, 1]] = nd.ones(2)
        assert garbage.sum().asscalar() == 4


def test_updates_in_place_sparse_arrays_and_other_front_ends():
    weight = nd.array([3e38])
    assert "made an infinity" in anomaly(lambda: nd.sgd_update(weight, nd.array([-3e38]), lr=1, out=weight))
    assert "(1 of 2 elements)" in anomaly(nd.sqrt, nd.array([[0, -1], [4, 0]]).tostype("csr"))
    assert "log: made NaN" in anomaly(mx.np.log, mx.np.array([-1]))

    from singa import tensor

    assert "log: made NaN" in anomaly(tensor.log, tensor.from_numpy(np.float32([-1])))


def test_a_function_with_its_own_gradient_is_named():
    class Careless(autograd.Function):
        def forward(self, x):
            return x

        def backward(self, grad):
            return nd.array([np.nan])

    message = anomaly(eagerly, nd.ones(1), lambda x: Careless()(x))
    assert message.startswith("Careless: its backward pass made NaN")
    assert "Careless()(x)" in message


def test_a_python_operator_is_named_and_so_is_a_call_inside_it():
    class Careless(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], nd.log(in_data[0]))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], nd.array([np.nan]))

    @mx.operator.register("careless")
    class CarelessProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Careless()

    def apply(x):
        return nd.Custom(x, op_type="careless")

    message = anomaly(eagerly, nd.ones(1), apply)
    assert "its backward pass made NaN" in message
    assert 'op_type="careless"' in message
    assert "nd.log(in_data[0])" in anomaly(eagerly, -nd.ones(1), apply)


def test_a_nan_that_a_rule_masks_is_none():
    with relight.detect_anomaly():
        _, grad = eagerly(nd.array([0, 2]), lambda x: nd.prod(x) + nd.power(x, 2).sum())
    assert grad.asnumpy().tolist() == [2, 4]


def test_second_derivatives_are_watched():
    def twice(x):
        x.attach_grad()
        with autograd.record():
            (slope,) = autograd.grad(x**1.5, [x], create_graph=True)
        slope.backward()

    assert "x**1.5" in anomaly(twice, nd.zeros(1))


def test_other_threads_and_the_profiler_carry_on():
    results = []
    mx.profiler.set_config(continuous_dump=False)
    mx.profiler.set_state("run")
    try:
        with relight.detect_anomaly():
            thread = threading.Thread(target=lambda: results.append(nd.log(nd.array([-1]))))
            thread.start()
            thread.join()
        nd.arcsinh(results[0])
    finally:
        mx.profiler.set_state("stop")
        mx.profiler._control.profiler.recording.events.clear()
        mx.profiler.set_config()
    assert {"log", "arcsinh"} <= set(mx.profiler.dumps(reset=True).split())


def test_a_watched_graph_keeps_the_part_of_an_array_that_it_read():
    op, data, weight = nd.CachedOp(mx.sym.var("x") * mx.sym.var("w")), nd.ones(4), nd.ones(2)
    weight.attach_grad()
    with relight.detect_anomaly():
        with autograd.record():
            y = op(data[:2], weight)
        data[:] = 5
        y.backward()
    assert weight.grad.asnumpy().tolist() == [1, 1]
