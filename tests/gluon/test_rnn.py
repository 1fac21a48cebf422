"""Gluon's recurrent layers and cells. The fused operator, which the table checks against MXNet, is the reference."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import rnn
from mxnet.gluon.contrib import rnn as contrib
from tests.helpers import check, leaf, random_array

LAYERS = {"lstm": rnn.LSTM, "gru": rnn.GRU, "relu": rnn.RNN, "tanh": lambda *a, **k: rnn.RNN(*a, "tanh", **k)}


def ready(block):
    for parameter in block.collect_params().values():
        parameter.initialize(mx.init.Uniform(0.6))  # The biases too.
    return block


def with_gradients(function, block, values):
    x = leaf(values)
    with autograd.record():
        outputs, states = function(x)
        total = (outputs * nd.arange(outputs.size).reshape_like(outputs).sin()).sum()
        total = total + sum(state.square().sum() for state in states)
    total.backward()
    return [outputs, total, x.grad, *[each.grad().copy() for each in block.collect_params().values()]]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("layout", "bidirectional", "lengths"), [("TNC", False, None), ("NTC", True, [1, 4, 2])])
def test_a_layer_equals_its_stack_of_cells(kind, layout, bidirectional, lengths):
    layer = ready(LAYERS[kind](3, 2, layout=layout, bidirectional=bidirectional, use_sequence_length=bool(lengths)))
    values, lengths = (
        np.random.randn(*[{"T": 4, "N": 3, "C": 2}[axis] for axis in layout]),
        lengths and nd.array(lengths),
    )
    layer.hybridize(bidirectional)
    fused = with_gradients(lambda x: layer(x, layer.begin_state(3), lengths), layer, values)
    stack = layer._unfuse()
    stepped = with_gradients(lambda x: stack.unroll(4, x, None, layout, True, lengths), layer, values)
    for ours, theirs in zip(fused, stepped, strict=True):
        check(ours, theirs, tol=2e-4)


def test_a_projected_layer_equals_the_projected_cell():
    layer = ready(rnn.LSTM(4, projection_size=2, prefix="a_"))
    cell, x = contrib.LSTMPCell(4, 2, prefix="a_l0_"), random_array(3, 2, 5)
    outputs = layer(x)
    cell.collect_params().load_dict({name: each.data() for name, each in layer.collect_params().items()})
    check(cell.unroll(3, x, layout="TNC", merge_outputs=True)[0], outputs)
    assert repr(cell) == "LSTMPCell(5 -> 16 -> 2)"


def test_parameters_have_mxnets_names_and_paths():
    layer = rnn.GRU(2, 11, bidirectional=True, dropout=0.5, prefix="g_")
    parts = ["i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"]
    assert list(layer.collect_params())[:8] == [f"g_{side}0_{part}" for side in "lr" for part in parts]
    assert layer._collect_params_with_prefix("top")["top._unfused.10.r_cell.h2h_bias"] is layer.r10_h2h_bias
    assert list(rnn.RNN(2)._collect_params_with_prefix()) == [f"_unfused.0.{part}" for part in parts]
    assert repr(layer) == "GRU(None -> 2, TNC, num_layers=11, dropout=0.5, bidirectional)"


def test_a_hybridized_layer_returns_states_whenever_it_is_given_them():
    layer, x = ready(rnn.LSTM(3)), random_array(4, 2, 5)
    layer.hybridize()
    alone = layer(x)
    outputs, (last, _) = layer(x, layer.begin_state(2))
    check(outputs, alone)
    check(last[0], layer(x)[-1])


def test_a_network_with_a_layer_can_be_exported_for_any_length(tmp_path):
    net = gluon.nn.HybridSequential()
    net.add(rnn.LSTM(3, 2, bidirectional=True, layout="NTC"), gluon.nn.Dense(2, flatten=False))
    ready(net).hybridize()
    net(random_array(2, 4, 5))
    net.export(str(tmp_path / "net"))
    loaded = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params"))
    x = random_array(3, 7, 5)
    check(loaded(x), net(x))


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_default_states_follow_the_dtype_of_the_input(dtype):
    layer, x = ready(rnn.GRU(3, input_size=2)), random_array(4, 1, 2)
    expected = layer(x)
    layer.cast(dtype)
    check(layer(x.astype(dtype)), expected, dtype, tol=2e-2)
    check(layer._unfuse().unroll(4, x.astype(dtype), None, "TNC", True)[0], expected, dtype, tol=2e-2)


@pytest.mark.parametrize("merge", [None, False, True])
@pytest.mark.parametrize("length", [1, 3])
def test_a_residual_bidirectional_cell_ignores_padding(merge, length):
    cell = ready(rnn.ResidualCell(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.LSTMCell(2))))
    x = random_array(2, length, 4)
    outputs, states = cell.unroll(length, x, merge_outputs=merge, valid_length=nd.array([length, 1]))
    assert isinstance(outputs, list) == (merge is False)
    outputs = nd.stack(*outputs, axis=1) if merge is False else outputs
    (alone,), last = cell.unroll(1, [x[1:, 0]])
    check(outputs[1], np.pad(alone.asnumpy(), [(0, length - 1), (0, 0)]))
    for state, expected in zip(states, last, strict=True):
        check(state[1:], expected)


def test_a_valid_length_may_be_zero_or_beyond_the_steps():
    cell, x = ready(rnn.GRUCell(2)), random_array(2, 3, 4)
    whole, (last,) = cell.unroll(3, x, merge_outputs=True)
    outputs, (state,) = cell.unroll(3, x, merge_outputs=True, valid_length=nd.array([0, 7]))
    check(outputs, whole * nd.array([0, 1]).reshape(2, 1, 1))
    check(state, last * nd.array([[0], [1]]))


def test_zoneout_keeps_old_values_only_in_training():
    stack = rnn.HybridSequentialRNNCell()
    stack.add(rnn.RNNCell(200))
    cell, x, old = ready(rnn.ZoneoutCell(stack, 0.5, 0.25)), random_array(5, 3), nd.full((5, 200), 7)
    new, _ = cell(x, [old])
    with autograd.train_mode():
        output, (state,) = cell.unroll(1, [x], [old])
    assert ((output[0] == new) + (output[0] == 0)).asnumpy().all()
    assert (output[0] == 0).mean().asscalar() == pytest.approx(0.5, abs=0.07)
    assert (state == 7).mean().asscalar() == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_dropout_has_one_mask_for_each_sequence(drop_states):
    cell = ready(contrib.VariationalDropoutCell(rnn.RNNCell(40), 0.3, drop_states, 0.5))
    with autograd.train_mode():
        first, second = (cell.unroll(3, nd.ones((2, 3, 4)), merge_outputs=True)[0].asnumpy() == 0 for _ in range(2))
    assert (first == first[:, :1]).all()
    assert (first != second).any()


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("layout", ["NCW", "NHWC", "NCDHW"])
def test_a_convolutional_cell_of_size_one_is_a_dense_cell_at_each_place(kind, layout):
    dims, axis = len(layout) - 2, layout.index("C")
    rows = random_array(2, 2**dims, 5)
    images = nd.moveaxis(rows.reshape(2, 1, *[2] * dims, 5), -1, axis + 1)
    conv = ready(getattr(contrib, f"Conv{dims}D{kind}Cell")(images.shape[2:], 3, 1, 1, conv_layout=layout))
    dense = getattr(rnn, f"{kind}Cell")(3, prefix=conv.prefix)
    weights = {name: each.data() for name, each in conv.collect_params().items()}
    dense.collect_params().load_dict({name: w.flatten() if w.ndim > 1 else w for name, w in weights.items()})
    check(nd.moveaxis(conv.unroll(2, list(images))[0][1], axis, -1).reshape(-1, 3), dense.unroll(2, list(rows))[0][1])


def test_a_convolutional_state_has_the_size_of_the_convolved_input():
    cell = ready(contrib.Conv2DLSTMCell((2, 9, 8), 4, (3, 2), 3, i2h_pad=(1, 0), i2h_dilate=2, h2h_dilate=2))
    assert cell.unroll(2, random_array(1, 2, 2, 9, 8))[1][1].shape == cell.state_info(1)[1]["shape"] == (1, 4, 7, 6)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("lengths", [None, [2, 4]])
def test_dynamic_unroll_equals_unroll(hybridize, lengths):
    class Loop(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = rnn.LSTMCell(3, input_size=5)

        def hybrid_forward(self, F, x, states, lengths):
            return contrib.dynamic_unroll(self.cell, x, states, layout="NTC", valid_length=lengths)

    loop, values, lengths = ready(Loop()), np.random.randn(2, 4, 5), lengths and nd.array(lengths, dtype="int32")
    expected = with_gradients(lambda x: loop.cell.unroll(4, x, None, "NTC", True, lengths), loop, values)
    loop.hybridize(hybridize)
    found = with_gradients(lambda x: loop(x, loop.cell.begin_state(2), lengths), loop, values)
    for ours, theirs in zip(found, expected, strict=True):
        check(ours, theirs, tol=1e-4)


def test_an_activation_may_be_a_block():
    cell, x = ready(rnn.RNNCell(3, gluon.nn.LeakyReLU(0.5))), random_array(4, 2)
    (output,), _ = cell.unroll(1, [x])
    inner = nd.dot(x, cell.i2h_weight.data().T) + cell.i2h_bias.data() + cell.h2h_bias.data()
    check(output, nd.maximum(inner, inner / 2))


def wrapped():
    return rnn.ResidualCell(rnn.GRUCell(2)).base_cell


def both_ways():
    return rnn.BidirectionalCell(rnn.GRUCell(2), rnn.GRUCell(2))


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda _: rnn.LSTM(2, layout="CNT"), AssertionError, "layout must be"),
        (lambda _: rnn.RNN(2, activation="sigmoid"), ValueError, "not 'rnn_sigmoid'"),
        (lambda x: ready(rnn.LSTM(2))(x[0]), ValueError, "needs the axes TNC"),
        (lambda x: ready(rnn.LSTM(2, input_size=2))(x, [nd.zeros((1, 9, 2))] * 2), ValueError, "must have shapes"),
        (lambda x: rnn.GRU(2, use_sequence_length=True)(x), ValueError, "needs sequence_length"),
        (lambda x: rnn.GRU(2)(x, None, nd.ones(3)), UserWarning, "has no effect"),
        (lambda x: rnn.GRUCell(2).unroll(5, x), AssertionError, "length is 5, but the sequence has 3"),
        (lambda x: both_ways()(x, []), NotImplementedError, "cannot step"),
        (lambda x: both_ways().unroll(3, x, [x]), ValueError, "2 states in all"),
        (lambda _: rnn.ZoneoutCell(both_ways()), AssertionError, "cannot step"),
        (lambda _: wrapped().begin_state(), AssertionError, "wrapped in a modifier"),
        (lambda _: rnn.ZoneoutCell(wrapped()), AssertionError, "already wrapped"),
        (lambda _: contrib.Conv1DGRUCell((2, 5), 2, 3, 2), AssertionError, "odd sizes"),
    ],
)
def test_misuse_is_explained(call, error, says):
    with pytest.raises(error, match=says):
        call(nd.ones((4, 3, 2)))


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(("kind", "count"), [("LSTM", 1), ("GRU", 2)])
def test_a_layer_counts_its_states(kind, count, hybrid):
    layer = getattr(mx.gluon.rnn, kind)(3)
    layer.initialize()
    layer.hybridize(hybrid)
    with pytest.raises(ValueError, match=f"states, but was given {count}"):
        layer(mx.nd.ones((2, 2, 2)), [mx.nd.ones((1, 2, 3))] * count)
