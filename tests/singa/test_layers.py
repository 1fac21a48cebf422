import numpy as np
import pytest

from singa import autograd, layer, singa_wrap, tensor
from tests.singa.helpers import check, convolve, draw, get, pool, put, slopes


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layer.Linear(3, 4), (3, 4)),
        (lambda: autograd.Linear(in_features=3, out_features=4), (3, 4)),
        (lambda: layer.Conv2d(2, 4, 3, 2, 1), (4, 2, 3, 3)),
        (lambda: autograd.Conv2d(2, 4, kernel_size=(3, 1), group=2), (4, 1, 3, 1)),
        (lambda: layer.Conv2d(in_channels=2, out_channels=4, kernel_size=1), (4, 2, 1, 1)),
        (lambda: layer.SeparableConv2d(2, 4, 3).point_conv, (4, 2, 1, 1)),
    ],
)
def test_declared_sizes_make_the_parameters_at_once(make, shape):
    assert make().W.shape == shape


def test_the_first_input_has_the_last_word():
    for dense in layer.Linear(9, 4), layer.Linear(4):
        x = draw(2, 3)
        check(dense(put(x)), x @ get(dense.W))
        with pytest.raises(AssertionError, match="takes 3 features"):
            dense(put(draw(2, 9)))


class Block(layer.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = layer.Linear(2, 3), layer.BatchNorm2d(3)
        self.register_layers(layer.Linear(1, 1, False))
        self.register_layers(layer.Linear(1, 1, False))


def test_names_follow_the_tree():
    root = layer.Layer()
    root.block = Block()
    root.block.owner = root
    trained = [f"block.{name}" for name in "fc.W fc.b norm.scale norm.bias Linear_0.W Linear_1.W".split()]
    assert list(root.get_params()) == trained
    assert root.get_states().keys() == {*trained, "block.norm.running_mean", "block.norm.running_var"}
    assert all(each.name == name for name, each in root.get_states().items())
    root.block.norm = None
    assert len(root.get_states()) == 4


def test_a_layer_may_list_its_own_parameters():
    class Scale(layer.Layer):
        def initialize(self, x):
            self.factors = [tensor.Tensor(x.shape, stores_grad=True, name="scale.factor")]

        def forward(self, x):
            return autograd.mul(x, *self.factors)

        def get_params(self):
            return {each.name: each for each in self.factors}

    root = layer.Layer()
    root.scale = Scale()
    assert not root.get_states()
    root.scale(put([1.0]))
    root.set_states({"scale.factor": np.array([3.0])})
    check(root.scale(put([2.0])), [6])


def test_both_ways_of_setting_parameters():
    block, w = Block(), draw(2, 3)
    block.set_params(fc={"W": w, "b": put(w[:1])})
    check(block.fc.W, w)
    check(block.fc.b, w[0])
    block.set_states({"fc.W": put(2 * w), "norm.running_var": w[1]})
    check(block.norm.running_var, w[1])
    with pytest.raises(AssertionError, match=r"norm.bias has shape \(3,\)"):
        block.set_params({"fc.W": w, "norm.bias": w})
    with pytest.raises(AssertionError, match=r"fc.W has shape"):
        block.set_params({"fc.W": w.T})
    check(block.fc.W, 2 * w)
    with pytest.raises(ValueError, match="no parameter 'V'"):
        block.fc.set_params(V=w)


@pytest.mark.parametrize(
    ("settings", "pads"),
    [
        ({"padding": (2, 1, 0, 1)}, (2, 1, 0, 1)),
        ({"pad_mode": "SAME_UPPER"}, (1, 1, 0, 1)),
        ({"pad_mode": "SAME_LOWER"}, (1, 1, 1, 0)),
    ],
)
def test_uneven_padding(settings, pads):
    x = draw(2, 2, 5, 4) - 2
    conv = layer.Conv2d(3, 3, stride=2, activation="RELU", **settings)
    check(conv(put(x)), np.maximum(convolve(x, get(conv.W), 0, (2, 2), pads), 0))
    check(layer.MaxPool2d(3, 2, **settings)(put(x)), pool(x, np.nanmax, (3, 3), (2, 2), pads))
    check(layer.AvgPool2d(3, 2, **settings)(put(x)), pool(x, np.nanmean, (3, 3), (2, 2), pads))


def test_layers_take_other_sizes_later():
    conv, maxima = layer.Conv2d(2, 2, stride=2, dilation=2, pad_mode="SAME_UPPER"), layer.MaxPool1d(2)
    assert [maxima(conv(put(draw(n, 1, n, 8)))).shape for n in (4, 5)] == [(4, 2, 2, 2), (5, 2, 3, 2)]


def test_batch_norm_weights_the_new_batch_and_its_unbiased_variance():
    norm, x = layer.BatchNorm2d(2, 0.25), draw(3, 2, 2, 1)
    norm(put(x))
    mean, variance = 0.25 * x.mean((0, 2, 3)), 0.75 + 0.25 * x.var((0, 2, 3), ddof=1)
    autograd.training = False
    check(norm(put(x)), (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5))
    check(norm.running_mean, mean)
    check(norm.running_var, variance)


def test_a_frozen_embedding_is_saved_but_not_trained():
    table, vectors = layer.Embedding(3, 2), draw(3, 2)
    table.from_pretrained(vectors)
    found = table(put([[2, 0]]))
    check(found, vectors[None, [2, 0]])
    assert not autograd.gradients(autograd.reduce_sum(found)) and list(table.get_states()) == ["W"]


def test_gemm():
    gemm, x = layer.Gemm(4, alpha=2), draw(2, 3)
    check(gemm(put(x)), 2 * x @ get(gemm.W).T)


def test_rnn():
    rnn, xs, h = layer.RNN(3, 2), draw(3, 4, 3), draw(4, 2)
    outputs, last = rnn([put(x) for x in xs], put(h))
    wx, wh, b = map(get, rnn.params)
    for x, output in zip(xs, outputs, strict=True):
        h = np.tanh(x @ wx + h @ wh + b)
        check(output, h)
    assert last is outputs[-1]
    with pytest.warns(UserWarning, match="one direction"):
        deep = layer.RNN(3, 2, num_layers=2, bidirectional=True)
    assert [each.shape for each in deep.params] == [each.shape for each in rnn.params]


def lstm_outputs(xs, wx, wh, bx, bh):
    """The gates are in the order i, f, o, g."""
    h = c = np.zeros((xs.shape[1], 2))
    for x in xs:
        *gates, g = x @ wx + h @ wh + (bx + bh)[:, None]
        i, f, o = 1 / (1 + np.exp(-np.array(gates)))
        c = f * c + i * np.tanh(g)
        yield (h := o * np.tanh(c))


def test_lstm():
    lstm, xs = layer.LSTM(3, 2), draw(3, 4, 3)
    assert lstm.params == [*lstm.Wx, *lstm.Wh, *lstm.Bx, *lstm.Bh] and lstm.Wx[2] is lstm.Wx_o
    groups = [np.array([get(p.uniform(-1, 1)) for p in group]) for group in (lstm.Wx, lstm.Wh, lstm.Bx, lstm.Bh)]
    _, h, _ = lstm([put(x) for x in xs], (tensor.zeros((4, 2)), tensor.zeros((4, 2))))
    found = autograd.gradients(autograd.reduce_sum(h))
    wanted = slopes(lambda *each: list(lstm_outputs(xs, *each))[-1].sum(), groups)
    for p, want in zip(lstm.params, [each for group in wanted for each in group], strict=True):
        check(found[p], want)


def test_the_fused_lstm_stops_at_each_length():
    def last_outputs(x, w):
        wx, wh, bx, bh = (each[[0, 1, 3, 2]] for each in (part.reshape(4, 2, -1) for part in np.split(w, [24, 40, 48])))
        steps = list(lstm_outputs(x.swapaxes(0, 1), wx.swapaxes(1, 2), wh.swapaxes(1, 2), bx[..., 0], bh[..., 0]))
        return np.array([steps[3][0], steps[1][1]])

    fused, x = layer.CudnnRNN(2, use_mask=True, return_sequences=False), draw(2, 4, 3)
    y = fused(put(x), seq_lengths=put([4, 2]))
    check(y, last_outputs(x, get(fused.W)))
    (want,) = slopes(lambda w: last_outputs(x, w).sum(), [get(fused.W)])
    check(autograd.gradients(autograd.reduce_sum(y))[fused.W], want)


@pytest.mark.parametrize("mode", range(4))
def test_the_raw_recurrent_functions_agree_with_the_operator(mode):
    x, hx, cx, dy = put(draw(3, 2, 2)), put(draw(4, 2, 3)), put(draw(4, 2, 3)), put(draw(3, 2, 6))
    handle = singa_wrap.CudnnRNNHandle(x.data, 3, mode, num_layers=2, bidirectional=1)
    w, zeros = put(draw(handle.weights_size)), tensor.zeros_like(hx).data
    (want,) = autograd._RNN(handle, return_sequences=True)(x, hx, cx, w)
    check(singa_wrap.GpuRNNForwardInference(x.data, hx.data, cx.data, w.data, handle)[0], get(want))
    y, _, _ = singa_wrap.GpuRNNForwardTraining(x.data, hx.data, cx.data, w.data, handle)
    found = singa_wrap.GpuRNNBackwardx(y, dy.data, zeros, zeros, w.data, hx.data, cx.data, handle)
    found += (singa_wrap.GpuRNNBackwardW(x.data, hx.data, y, handle),)
    for got, gradient in zip(found, want.creator.backward(dy.data), strict=True):
        check(got, get(gradient))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: layer.Linear(3)(get(x)), TypeError, "not NumPy arrays"),
        (lambda x: layer.RNN(2, 2)(x, x), AssertionError, "a Tensor for each step"),
        (lambda x: layer.LSTM(2, 2)([x], x), AssertionError, "a pair"),
        (lambda x: layer.CudnnRNN(2)(x), AssertionError, "needs 3 axes"),
    ],
)
def test_inputs_of_the_wrong_form_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(put(draw(2, 2)))


def test_a_layer_can_have_a_metaclass_that_extends_singas():
    class Doubling(layer.LayerMeta):
        def __new__(cls, name, bases, attr):
            forward = attr["forward"]
            return super().__new__(cls, name, bases, attr | {"forward": lambda self, x: forward(self, x) * 2})

    class Shift(layer.Layer, metaclass=Doubling):
        def initialize(self, x):
            self.by = x + 1

        def forward(self, x):
            return x + self.by

    check(Shift()(put([1.0, 2.0])), [6, 10])
