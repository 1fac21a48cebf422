"""What `to_onnx` writes is valid, and gives the same outputs in ONNX Runtime and when it is imported."""

import numpy as np
import pytest

from relight._core.types.errors import ArgumentError, MXNetError, UnsupportedError
from singa import autograd, layer, model, opt, sonnx, tensor
from tests.operators.running import as_list
from tests.singa.cases import CASES
from tests.singa.helpers import get, put
from tests.singa.onnx_helpers import assert_exports, assert_same, floats, in_runtime


@pytest.fixture(autouse=True)
def inference(training):
    autograd.training = False


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_function(case):
    pairs = zip(case.inputs, case.values("float32"), strict=True)
    inputs = [put(values.astype(each.dtype("float32"))) for each, values in pairs]
    assert_exports(inputs, as_list(case.function(*inputs)))


WHOLE = np.array([[7, -7, 0], [2**24 + 1, 3, -1]], np.int32), np.array([2, 2, -3], np.int32)


@pytest.mark.parametrize("name", "add sub mul div min max sum mean less equal _and matmul".split())
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_integers_and_mixed_operands(name, dtype):
    inputs = [put(WHOLE[0]), put(WHOLE[1].astype(dtype))]
    assert_exports(inputs, [getattr(autograd, name)(*inputs)], rtol=1e-6 * (dtype is np.float32 or name == "mean"))


@pytest.mark.parametrize("name", "abs sign negative floor round relu sigmoid _not reduce_sum reduce_mean".split())
def test_functions_of_integers(name):
    x = put(WHOLE[0] % 100 - 50)
    assert_exports([x], [getattr(autograd, name)(x)])


@pytest.mark.parametrize(
    "function",
    [
        autograd.round,
        autograd.rounde,
        lambda x: autograd.matmul(x, x),
        lambda x: autograd.cossim(x, x),
        lambda x: autograd.squeeze(autograd.slice(x, [2], [3])),
        lambda x: autograd.slice(x, [-9], [-20], [0], [-1]),
        lambda x: autograd.softmax(x),
        lambda x: autograd.cast(x, tensor.float16),
        lambda x: x,
    ],
)
def test_halves_and_single_numbers(function):
    x = put([0.5, 1.5, -2.5, 0.49999997, -0.2])
    assert_exports([x], [function(x)])


def test_tensors_that_operators_keep_as_settings_are_part_of_the_graph():
    def function(x, picks, target):
        y = autograd.gather(autograd.where(x, autograd.exp(x), autograd.less(x, autograd.mul(x, x))), 0, picks)
        return [y, autograd.softmax_cross_entropy(y, target)]

    inputs, others = (
        [put(floats(4, 3)), put(picks), put(classes)] for picks, classes in [([0, 1], [2, 2]), ([3, 2], [0, 1])]
    )
    exported = assert_exports(inputs, function(*inputs))
    assert_same(in_runtime(exported, map(get, others)), map(get, function(*others)))


class Residual(model.Model):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = layer.Conv2d(4, 3, padding=1, activation="RELU"), layer.BatchNorm2d()
        self.branch, self.pool = layer.SeparableConv2d(4, 3, padding=1), layer.MaxPool2d(2, 2)
        self.same, self.mean = layer.Conv2d(6, 2, stride=2, pad_mode="SAME_LOWER"), layer.AvgPool2d(2, 1, 1)
        self.flat, self.drop, self.hidden, self.out = layer.Flatten(), layer.Dropout(), layer.Gemm(5), layer.Linear(3)

    def forward(self, x):
        x = self.norm(self.stem(x))
        x = self.mean(self.same(self.pool(autograd.relu(autograd.add(x, self.branch(x))))))
        return self.out(autograd.tanh(self.hidden(self.drop(self.flat(x)))))

    def train_one_batch(self, x, target):
        y = self.forward(x)
        opt.SGD(0.1)(autograd.softmax_cross_entropy(y, target))
        return y


@pytest.mark.parametrize("use_graph", [False, True])
def test_a_trained_residual_network(use_graph):
    net, x = Residual(), put(floats(3, 2, 6, 6))
    net.compile([x], use_graph=use_graph)
    for _ in range(3):
        y = net(x, put([0, 1, 2]))
    before = get(net.norm.running_mean)
    sonnx.to_onnx([x], [y])
    np.testing.assert_array_equal(get(net.norm.running_mean), before)
    net.eval()
    net(x)
    exported = assert_exports([x], [net(x)])
    assert {each.name for each in exported.graph.initializer} == net.get_states().keys()
    assert sonnx.prepare(exported).get_params().keys() == net.get_params().keys()


@pytest.mark.parametrize("kind", [layer.RNN, layer.LSTM])
def test_unrolled_recurrent_layers(kind):
    steps, h, c = [put(floats(2, 3)) for _ in range(3)], put(floats(2, 4)), put(floats(2, 4))
    states = [h] if kind is layer.RNN else [h, c]
    outputs, *last = kind(3, 4)(steps, h if kind is layer.RNN else states)
    assert_exports([*steps, *states], [*outputs, *last])


@pytest.mark.parametrize("mode", ["lstm", "gru", "relu", "tanh"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_layers": 2, "bidirectional": True, "return_sequences": False},
        {"num_layers": 2, "bidirectional": True, "use_mask": True},
        {"use_mask": True, "return_sequences": False},
    ],
    ids=str,
)
def test_fused_recurrent_layers(mode, settings):
    x, lengths = put(floats(2, 3, 5)), [put([2, 3])] if "use_mask" in settings else []
    assert_exports([x, *lengths], [layer.CudnnRNN(4, rnn_mode=mode, **settings)(x, None, None, *lengths)])


def test_inputs_keep_their_order_and_names_and_may_be_intermediate():
    a, b = autograd.exp(put(floats(2))), put(floats(2))
    b.name = "second"
    y = autograd.sub(b, a)
    graph = assert_exports([a, b], [y, y]).graph
    assert [each.name for each in (*graph.input, *graph.output)] == ["input_0", "second", "output_0", "output_1"]
    assert [each.op_type for each in graph.node] == ["Sub", "Identity"]


def test_parameters_that_share_a_name_stay_apart():
    x = put(floats(2, 3))
    assert_exports([x], [layer.Linear(3)(layer.Linear(3)(x))])


def test_a_long_chain_needs_no_recursion():
    x = y = put(floats(1))
    for _ in range(1100):
        y = autograd.negative(y)
    assert len(sonnx.to_onnx([x], [y]).graph.node) == 1100


def test_an_input_that_only_unrecorded_functions_read_is_reported():
    x = put(floats(2))
    with pytest.warns(UserWarning, match="no output depends on the input 'input_0'"):
        sonnx.to_onnx([x], [autograd.relu(x * 2)])


def test_refusals():
    class Doubled(autograd.ReLU):
        def forward(self, x):
            return super().forward(x)

    x, twice = put(floats(2)), autograd.Exp()
    with pytest.raises(UnsupportedError, match="Doubled cannot be exported"):
        sonnx.to_onnx([x], Doubled()(x))
    with pytest.raises(MXNetError, match="called twice"):
        sonnx.to_onnx([x], twice(*twice(x)))
    with pytest.raises(ArgumentError, match="not arrays"):
        sonnx.to_onnx([get(x)], [autograd.exp(x)])
    with pytest.raises(ArgumentError, match="list of Tensors"):
        sonnx.to_onnx([x], [get(x)])
