import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import HybridBlock, nn
from mxnet.gluon.block import _flatten, _regroup
from relight._core.types.errors import UnsupportedError
from tests.helpers import check, grad_of


def compiled(function):
    net = nn.HybridLambda(function)
    net.hybridize()
    return net


@pytest.fixture
def dense():
    net = nn.Dense(1, use_bias=False)
    net.initialize(mx.init.One())
    net.hybridize()
    check(net(nd.ones((1, 2))), [[2]])
    return net


def test_python_runs_once_for_all_shapes():
    calls = []
    net = compiled(lambda F, x: calls.append(F) or x * 2)
    check(net(nd.ones(2)), [2, 2])
    check(net(nd.ones((1, 3))), [[2, 2, 2]])
    assert calls == [mx.sym]


def test_nested_and_missing_arguments():
    net = compiled(lambda F, x, pair, gap, last=None: (x + pair[0], [pair[1] * 2, None]))
    x = nd.ones(1)
    total, (double, nothing) = net(x, [x * 2, x * 3], None)
    assert (total.asscalar(), double.asscalar(), nothing) == (3, 6, None)
    assert (net._in_format, net._out_format) == ([0, [0, 0], -1], [0, [0, -1]])
    check(net(x, (x, x), None, None)[0], [2])
    with pytest.raises(ValueError, match="nested"):
        net(x, [x, x], x)
    assert _regroup(*_flatten([None, [x]], "input"))[1][0] is x


def test_a_block_may_return_its_input():
    net = compiled(lambda F, x: (x, x * 2))
    check(grad_of(lambda x: nd.add_n(*net(x)), [1, 2]), [3, 3])


def test_a_block_may_return_its_parameter():
    class Prior(HybridBlock):
        def __init__(self):
            super().__init__()
            self.mean = self.params.get("mean", shape=(2,), init="ones")

        def hybrid_forward(self, F, x, mean):
            return mean

    net = Prior()
    net.initialize()
    net.hybridize()
    with autograd.record(), pytest.warns(UserWarning, match="not used"):
        y = net(nd.zeros(2)) * nd.array([3, 4])
    y.backward()
    check(net.mean.grad(), [3, 4])


def test_every_change_to_a_parameter_is_noticed(dense, tmp_path):
    x, path = nd.ones((1, 2)), tmp_path / "dense.params"
    dense.save_parameters(path)
    dense.weight.set_data(nd.array([[2, 3]]))
    check(dense(x), [[5]])
    dense.load_parameters(path)
    check(dense(x), [[2]])
    dense.initialize(mx.init.Constant(4), force_reinit=True)
    check(dense(x), [[8]])
    dense.weight.cast("float64")
    dense.weight.reset_ctx([mx.cpu(1), mx.cpu(2)])
    dense.weight.grad_req = "add"
    for _ in range(2):
        with autograd.record():
            y = dense(nd.ones((1, 2), mx.cpu(2), "float64"))
        y.backward()
    check(dense.weight.grad(mx.cpu(2)), [[2, 2]], "float64")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_compiled_block_can_be_copied(dense, duplicate):
    twin = duplicate(dense)
    twin.weight.set_data(nd.array([[2, 3]]))
    check(twin(nd.ones((1, 2))), [[5]])
    check(dense(nd.ones((1, 2))), [[2]])


@pytest.mark.parametrize("active", [False, True])
def test_threads_may_race_to_make_the_first_call(active):
    net, start = nn.HybridSequential(), threading.Barrier(4)
    net.add(*[nn.Dense(8) for _ in range(6)])
    net.initialize()
    net.hybridize(active)

    def call(_):
        start.wait()
        return net(nd.ones((1, 3))).asnumpy()

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(call, range(4))
    assert all(np.array_equal(first, other) for other in others)


def test_shapes_and_dtypes_can_be_inferred_without_running():
    net, x = nn.Dense(2, dtype=None), nd.ones((1, 5), dtype="float64")
    net.infer_shape(x)
    net.infer_type(x)
    assert (net.weight.shape, net.bias.dtype) == ((2, 5), np.float64)


def test_only_the_fusing_backends_are_accepted(tmp_path):
    net = nn.Dense(2, prefix="fc_")
    net.initialize()
    with pytest.raises(UnsupportedError):
        net.hybridize(backend="TensorRT")
    net.optimize_for(nd.ones((1, 5)), backend="MKLDNN")
    net.export(tmp_path / "net", epoch=3)
    assert nd.load(tmp_path / "net-0003.params")["arg:fc_weight"].shape == (2, 5)


def test_operators_can_be_watched(dense):
    seen = []
    dense.register_op_hook(lambda name, operator, array: seen.append((name, operator, array.asscalar())))
    check(dense(nd.ones((1, 2))), [[2]])
    assert seen == [(b"dense0_fwd_output", b"FullyConnected", 2)]


@pytest.mark.parametrize("other", [lambda: mx.sym.var("y"), lambda: nd.ones(1, mx.cpu(1)), lambda: 3])
def test_inputs_that_cannot_be_compiled_together(other):
    with pytest.raises(ValueError, match=r"mix|share a context|only arrays"):
        compiled(lambda F, x, y: x + y)(nd.ones(1), other())


def test_arrays_that_are_put_into_a_parameter_directly_are_seen(dense):
    dense.weight._data = [nd.full((1, 2), 2)]
    check(dense(nd.ones((1, 2))), [[4]])
    dense.weight._data[0] = nd.full((1, 2), 3)
    check(dense(nd.ones((1, 2))), [[6]])


def test_folded_weights_follow_writes_when_several_networks_take_turns():
    nets = [nn.Conv2D(1, 1, in_channels=1, use_bias=False) for _ in range(2)]
    for net in nets:
        net.initialize(mx.init.One())
        net.hybridize()
    x, weights = nd.ones((1, 1, 1, 1)), [1, 1]
    for value, which in enumerate([0, 0, 1, 0, 1], start=2):
        nets[which].weight.data()[0][:] = weights[which] = value
        for net, weight in [*zip(nets, weights, strict=True)] * 2:
            check(net(x), [[[[weight]]]])
