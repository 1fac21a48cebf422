"""What the table cannot say about `RNN` and `CTCLoss`."""

import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._ops.rnn import backward, cells
from tests.helpers import check, leaf, plainly, random_array

MODES = list(cells.GATES)


def network(mode, shape=(3, 2, 4), lengths=None, **attrs):
    """Return a function of the differentiable inputs, and values for those."""
    attrs = {"mode": mode, "state_size": 3, "num_layers": 2, "state_outputs": True} | attrs
    shapes = sym.RNN(sym.var("data"), **attrs).infer_shape(data=shape)[0]
    inputs = [leaf(np.random.randn(*each) / (attrs["state_size"] ** 0.5 if len(each) == 1 else 1)) for each in shapes]
    more = [] if lengths is None else [nd.array(lengths)]
    return lambda *given: nd.RNN(*given, *more, use_sequence_length=bool(more), **attrs), inputs


def trained(function, inputs):
    mx.random.seed(0)
    with autograd.record():
        outputs = function(*inputs)
    autograd.backward(outputs, [out.cos() for out in outputs])
    return [*outputs, *[each.grad.copy() for each in inputs]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("lengths", [None, np.arange(40) % 7])
def test_large_sweeps_match_the_plain_one(mode, lengths):
    function, inputs = network(mode, (6, 40, 200), lengths, state_size=240, num_layers=1)
    for tuned, plain in zip(trained(function, inputs), plainly(lambda: trained(function, inputs)), strict=True):
        assert (tuned - plain).norm().asscalar() < 2e-4 * plain.norm().asscalar()


@pytest.mark.parametrize("mode", MODES)
def test_backward_repeats_no_forward_work_and_can_run_twice(mode, monkeypatch):
    function, inputs = network(mode, p=0.3, bidirectional=True)
    with autograd.record():
        total = function(*inputs)[0].square().sum()
    monkeypatch.setattr(cells.Network, "run", lambda *_: pytest.fail("the forward pass ran again"))
    total.backward(retain_graph=True)
    first = [each.grad.copy() for each in inputs]
    total.backward()
    for each, expected in zip(inputs, first, strict=True):
        check(each.grad, expected)


def test_the_trace_is_freed_with_the_outputs(monkeypatch):
    traces, save = [], backward.save
    monkeypatch.setattr(backward, "save", lambda context, it: traces.append(weakref.ref(it)) or save(context, it))
    function, inputs = network("gru")
    with autograd.record():
        outputs = function(*inputs)
    assert traces[-1]() is not None
    del outputs
    assert traces[-1]() is None


@pytest.mark.parametrize("mode", MODES)
def test_a_compiled_consumer_does_not_overwrite_what_backward_reads(mode):
    class Doubled(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return [F.RNN(*inputs, mode=mode, state_size=3, num_layers=2) * 2 + 1]

    block, (_, inputs) = Doubled(), network(mode)
    expected = trained(block, inputs)
    block.hybridize()
    for found, each in zip(trained(block, inputs), expected, strict=True):
        check(found, each)


@pytest.mark.parametrize("mode", MODES)
def test_nan_spreads_through_its_own_sequence_but_not_from_padding(mode):
    function, inputs = network(mode)
    inputs[0][1, 0, 0] = np.nan
    assert np.isnan(function(*inputs)[0].asnumpy()).all(2).tolist() == [[False, False], [True, False], [True, False]]
    padded, _ = network(mode, lengths=[1, 3])
    assert all(np.isfinite(each.asnumpy()).all() for each in trained(padded, inputs))


def test_clipping_can_stop_nan():
    function, inputs = network(
        "lstm", num_layers=1, lstm_state_clip_min=-1, lstm_state_clip_max=2, lstm_state_clip_nan=True
    )
    inputs[3][:] = np.nan
    found = function(*inputs)[0]
    inputs[3][:] = -np.inf
    check(found, function(*inputs)[0])


def test_dropout_is_unbiased_and_spares_the_last_layer():
    size = 50
    packed = nd.concat(*[nd.eye(size).reshape(-1), nd.zeros(size * size)] * 2, nd.zeros(4 * size), dim=0)
    with autograd.train_mode():
        out = nd.RNN(
            nd.ones((5, 8, size)),
            packed,
            nd.zeros((2, 8, size)),
            mode="rnn_relu",
            state_size=size,
            num_layers=2,
            p=0.75,
        )
    assert np.unique(out.asnumpy()).tolist() == [0, 4]
    assert out.mean().asscalar() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("shape", [(0, 2, 4), (3, 0, 4)])
@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_an_empty_input_leaves_the_states(mode, shape):
    with mx.np_shape():
        function, inputs = network(mode, shape)
        output, state, *_ = trained(function, inputs)
        assert output.shape == (*shape[:2], 3)
        check(state, inputs[2])
        check(inputs[1].grad, np.zeros(inputs[1].shape))


def test_the_shape_of_the_data_follows_from_the_other_inputs():
    graph = sym.RNN(sym.var("data"), sym.var("w"), sym.var("h"), mode="gru", state_size=2, num_layers=1)
    assert graph.infer_shape(data=(7, 0, 0), w=(54,), h=(1, 3, 0)) == ([(7, 3, 5), (54,), (1, 3, 2)], [(7, 3, 2)], [])


def test_ctc_has_a_true_gradient_for_a_blank_label_and_none_for_too_few_steps():
    scores, step = random_array(4, 2, 3, dtype="float64"), random_array(4, 2, 3, dtype="float64") * 1e-6

    def losses(x):
        return nd.ctc_loss(x, nd.array([[1, 0, 0], [2, 2, 2]]), nd.array([2, 3]), use_label_lengths=True)

    scores.attach_grad()
    with autograd.record():
        found = losses(scores)
    found.backward()
    assert found[1].asscalar() == scores.grad[:, 1].norm().asscalar() == 0
    check((scores.grad * step).sum() * 2e6, (losses(scores + step) - losses(scores - step)).sum() * 1e6)


def test_ctc_names_its_output_as_mxnet_does():
    assert sym.CTCLoss(sym.var("data"), name="ctc").list_outputs() == ["ctc_output0"]


@pytest.mark.parametrize("excluded", [-1000, -np.inf])
def test_ctc_ignores_padding_and_excluded_classes(excluded):
    def gradient(values):
        return trained(
            lambda x: [nd.ctc_loss(x, nd.array([[1]]), nd.array([3]), use_data_lengths=True)], [leaf(values)]
        )

    scores, padded = np.random.randn(3, 1, 2), np.full((5, 1, 3), np.nan)
    padded[:3, :, :2], padded[:3, :, 2] = scores, excluded
    (loss, grad), (expected_loss, expected_grad) = gradient(padded), gradient(scores)
    check(loss, expected_loss)
    check(grad, np.pad(expected_grad.asnumpy(), [(0, 2), (0, 0), (0, 1)]), tol=1e-4)
