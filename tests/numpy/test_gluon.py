"""Gluon, autograd and the rest of the library on `mx.np` arrays."""

import json

import numpy as onp
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, np, npx
from mxnet._kinds import as_numpy
from mxnet.gluon import nn, rnn
from mxnet.gluon.data.vision import transforms
from tests.helpers import check, random_array

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
both_ways = pytest.mark.parametrize("hybridize", [False, True])


def concurrent():
    block = gluon.contrib.nn.HybridConcurrent()
    block.add(nn.Dense(2), nn.Flatten())
    return block


class Unrolled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = rnn.BidirectionalCell(rnn.ResidualCell(rnn.GRUCell(4)), rnn.LSTMCell(2))

    def hybrid_forward(self, F, x):
        return self.cell.unroll(3, x, merge_outputs=True)[0]


BLOCKS = {
    "dense": lambda: nn.Dense(2, "relu"),
    "convolution": lambda: nn.Conv1D(2, 2),
    "transposed": lambda: nn.Conv1DTranspose(2, 2),
    "pooling": nn.GlobalAvgPool1D,
    "batch norm": nn.BatchNorm,
    "layer norm": nn.LayerNorm,
    "instance norm": nn.InstanceNorm,
    "embedding": lambda: nn.Embedding(3, 2),
    "named function": lambda: nn.HybridLambda("tanh"),
    "swish": nn.Swish,
    "prelu": nn.PReLU,
    "concurrent": concurrent,
    "lstm": lambda: rnn.LSTM(2, bidirectional=True),
    "unrolled": Unrolled,
}


def trained(make, inputs, hybridize):
    """Return the output of a new block, and its weights after a step."""
    mx.random.seed(1)
    block = make()
    block.initialize()
    block.hybridize(hybridize)
    with autograd.record():
        output = block(*inputs)
    params = block.collect_params()
    if params.keys():
        output.backward()
        gluon.Trainer(params, "adam", {"learning_rate": 0.1, "epsilon": 0.1}).step(1)
    return [output, *(param.data() for param in params.values())]


def check_like_classic(make, inputs, hybridize):
    results = npx.use_np(trained)(make, as_numpy(inputs), hybridize)
    for result, expected in zip(results, trained(make, inputs, hybridize), strict=True):
        assert type(result) is np.ndarray
        check(result, expected)


@both_ways
@pytest.mark.parametrize("name", BLOCKS)
def test_a_layer_trains_as_it_does_on_classic_arrays(name, hybridize):
    check_like_classic(BLOCKS[name], [random_array(2, 3, 4)], hybridize)


@both_ways
@pytest.mark.parametrize("name", ["L2Loss", "HuberLoss", "SigmoidBCELoss", "KLDivLoss", "SDMLLoss"])
def test_a_loss_is_what_it_is_on_classic_arrays(name, hybridize):
    check_like_classic(getattr(gluon.loss, name), [random_array(2, 3), random_array(2, 3).sigmoid()], hybridize)


@both_ways
@pytest.mark.parametrize(("labels", "result"), [("int32", "float32"), ("bool", "float32"), ("float64", "float64")])
@npx.use_np
def test_a_loss_takes_labels_and_weights_of_any_dtype(labels, result, hybridize):
    loss = gluon.loss.L1Loss()
    loss.hybridize(hybridize)
    check(loss(np.array([[0.5, 3], [1, 1]]), np.eye(2, dtype=labels), np.array([[1], [0]]) > 0), [1.75, 0], result)


class Gated(rnn.HybridRecurrentCell):
    """A user's cell, which works only on mx.np arrays."""

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 2), "__layout__": "NC"}]

    def hybrid_forward(self, F, x, states):
        output = F.np.add(x, states[0])
        return output, [output]


WRAPPERS = {
    "residual": (rnn.ResidualCell, [2, 3, 4]),
    "zoneout": (lambda cell: rnn.ZoneoutCell(cell, 0.5, 0.5), [1, 2, 3]),
    "variational": (lambda cell: gluon.contrib.rnn.VariationalDropoutCell(cell, 0.5, 0, 0.5), [1, 2, 3]),
    "variational states": (lambda cell: gluon.contrib.rnn.VariationalDropoutCell(cell, 0.5, 0.5, 0.5), [1, 2, 3]),
}


def run(function, hybridize, *inputs):
    block = nn.HybridLambda(function)
    block.hybridize(hybridize)
    output = block(*inputs)
    assert type(output) is np.ndarray
    return output


@both_ways
@pytest.mark.parametrize("name", WRAPPERS)
@npx.use_np
def test_a_users_cell_gets_numpy_arrays_inside_a_modifier(name, hybridize):
    wrap, expected = WRAPPERS[name]

    def unrolled(F, x, state, lengths):
        return wrap(Gated()).unroll(3, x, [state], merge_outputs=True, valid_length=lengths)[0][0, :, 0]

    def stepped(F, x, state):
        return wrap(Gated())(x[:, 0], [state])[0][0, 0]

    inputs = np.ones((1, 3, 2)), np.zeros((1, 2)), np.array([3])
    check(run(unrolled, hybridize, *inputs), expected)
    check(run(stepped, hybridize, *inputs[:2]), expected[0])


@both_ways
@pytest.mark.parametrize("has_lengths", [False, True])
@npx.use_np
def test_a_users_cell_gets_numpy_arrays_in_a_loop(has_lengths, hybridize):
    def looped(F, x, state, lengths=None):
        unroll = gluon.contrib.rnn.rnn_cell.dynamic_unroll
        return unroll(Gated(), x, [state], valid_length=lengths)[0][:, 0, 0]

    inputs = np.ones((3, 1, 2)), np.zeros((1, 2)), np.array([2])
    check(run(looped, hybridize, *inputs[: 2 + has_lengths]), [1, 2, 0 if has_lengths else 3])


@both_ways
@npx.use_np
def test_a_cells_own_activation_gets_numpy_arrays(hybridize):
    activation = nn.HybridLambda(lambda F, x: F.np.exp(x))
    cell = rnn.RNNCell(2, activation, "zeros", "zeros")
    cell.initialize()
    cell.hybridize(hybridize)
    check(cell(np.ones((1, 3)), cell.begin_state(1))[0], [[1, 1]])


class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="scaled_")
        self.dense = nn.Dense(3)
        self.scale = self.params.get("scale", shape=(), init=mx.init.Constant(2))
        self.shift = self.params.get_constant("shift", [1, 2])

    def hybrid_forward(self, F, x, scale, shift):
        y = F.npx.relu(self.dense(x))[:, 1:] * scale + shift
        return y + F.np.ones((2,)), y.sum()


@npx.use_np
def test_a_block_is_exported_under_numpy_names_and_imported(tmp_path):
    net, x = Scaled(), np.ones((4, 2))
    net.initialize()
    eager = net(x)
    net.hybridize()
    net(x)
    net.export(tmp_path / "net")
    graph = json.loads((tmp_path / "net-symbol.json").read_text())
    assert {"_npx_relu", "_npi_add", "_npi_ones", "_np_sum"} <= {node["op"] for node in graph["nodes"]}
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    outer = nn.HybridLambda(lambda F, x: [each.T.T for each in outer.inner(x)])
    outer.inner = loaded
    outer.hybridize()
    for block in net, loaded, outer:
        for result, expected in zip(block(x), eager, strict=True):
            assert type(result) is np.ndarray
            check(result, expected)


@npx.use_np
def test_parameters_stay_numpy_arrays(tmp_path):
    class Rising(mx.init.Initializer):
        def _init_weight(self, name, data):
            data[:] = np.arange(2)
            data *= np.abs(data) >= 1

    net = nn.Dense(1, in_units=2)
    net.initialize(Rising(), [mx.cpu(0), mx.cpu(1)])
    net.save_parameters(tmp_path / "net")
    net.weight.set_data(np.ones((1, 2)))
    net.load_parameters(tmp_path / "net")
    net.cast("float64")
    net.collect_params().reset_ctx(mx.cpu(2))
    net.collect_params().zero_grad()
    assert type(net.weight.data()) is type(net.weight.grad()) is np.ndarray
    check(net.weight.data(), [[0, 1]], "float64")


@both_ways
@npx.use_np
def test_outputs_of_both_kinds_are_refused(hybridize):
    block = nn.HybridLambda(lambda F, x: (x * 2, x.as_nd_ndarray() * 2))
    block.hybridize(hybridize)
    with pytest.raises(TypeError, match="mix classic arrays"):
        block(np.ones(2))


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "thread_pool": True}])
@npx.use_np
def test_a_loader_gives_numpy_batches(workers):
    images = gluon.data.ArrayDataset(np.full((2, 4, 4, 3), 255, "uint8"), onp.arange(2))
    steps = transforms.Compose(
        [transforms.CenterCrop(2), transforms.Resize(3), transforms.ToTensor(), transforms.Rotate(0)]
    )
    ((data, labels),) = gluon.data.DataLoader(images.transform_first(steps), 2, **workers)
    assert type(data) is type(labels) is np.ndarray
    check(data, onp.ones((2, 3, 3, 3)))


@npx.use_np
def test_utilities_and_metrics():
    parts = gluon.utils.split_and_load([[3, 4]], [mx.cpu(0), mx.cpu(1)], batch_axis=1)
    assert gluon.utils.clip_global_norm(parts, 1) == 5
    assert [type(part) for part in parts] == [np.ndarray] * 2
    check(parts[1], [[0.8]])
    accuracy = mx.metric.Accuracy()
    accuracy.update(np.array([0, 0]), np.eye(2))
    assert accuracy.get()[1] == 0.5


class Triple(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], np.multiply(in_data[0], 3))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], np.multiply(out_grad[0], 3))


@mx.operator.register("numpy_triple")
class TripleProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Triple()


class Double(autograd.Function):
    def forward(self, x):
        return np.add(x, x)

    def backward(self, grad):
        return np.add(grad, grad)


@npx.use_np
def test_users_own_gradients_see_numpy_arrays():
    x = np.array([1, 2])
    x.attach_grad()
    with autograd.record():
        y = Double()(nd.np._internal.Custom(x, op_type="numpy_triple"))
    (grad,) = autograd.grad(y, [x])
    assert type(y) is type(grad) is np.ndarray
    check(grad, [6, 6])
