"""Running and training imported models, and what is said of those that cannot be run."""

import copy
import runpy
import sys

import numpy as np
import onnx
import pytest

from relight._core.types.errors import ArgumentError, FormatError, MXNetError, ShapeError, UnsupportedError
from singa import autograd, device, layer, opt, sonnx
from singa._graphs import CompiledForward
from tests.singa.helpers import check, get, put
from tests.singa.onnx_helpers import assert_exports, assert_same, floats, in_runtime, ints, model_of, node


@pytest.fixture
def network():
    """A small CNN, which computes a shape from its input's as PyTorch's exports do."""
    stored = {"conv.w": floats(3, 2, 3, 3), "dense": floats(4, 48), "two": np.float32(2), "zero": np.int64(0)}
    stored |= {name: floats(3) + 2 for name in ("scale", "bias", "mean", "var")}
    nodes = [
        node("Conv", ["x", "conv.w"], ["a"], pads=[1] * 4),
        node("BatchNormalization", ["a", "scale", "bias", "mean", "var"], ["b"], epsilon=0.01, momentum=0.75),
        node("Shape", ["b"], ["shape"]),
        node("Gather", ["shape", "zero"], ["count"]),
        node("Unsqueeze", ["count"], ["rows"], axes=[0]),
        node("Constant", [], ["rest"], value=onnx.numpy_helper.from_array(ints(-1))),
        node("Concat", ["rows", "rest"], ["flat"], axis=0),
        node("Reshape", ["b", "flat"], ["c"]),
        node("Div", ["c", "two"], ["features"]),
        node("Gemm", ["features", "dense"], ["y"], transB=1),
    ]
    return model_of(nodes, {"x": floats(5, 2, 4, 4)}, stored=stored)


def test_the_answer_is_of_the_kind_given_and_arrays_are_never_trained_on(network):
    x, imported = floats(5, 2, 4, 4), sonnx.prepare(network, device.get_default_device())
    expected = in_runtime(network, [x])
    for given in [x], x, {"x": x}, [x.astype(np.float64)]:
        assert_same(imported.run(given), expected)
    assert_same(imported.run([x[:2]]), [expected[0][:2]])
    autograd.training = False
    assert_same(map(get, imported.run([put(x)])), expected)
    assert [(each.name, each.shape) for each in imported.inputs] == [("x", [5, 2, 4, 4])]


def test_intermediate_values(network):
    x, imported = floats(5, 2, 4, 4), sonnx.prepare(network)
    y, a, features = imported.run([x], aux_output=["a", "features"])
    assert_same([y], [features @ get(imported.states["dense"]).T])
    for last_layers, expected in {0: a, 7: features, -1: features, -3: features, 8: y}.items():
        assert_same(imported.run([x], last_layers=last_layers), [expected])


def test_training_updates_statistics_by_onnx_momentum(network):
    imported = sonnx.prepare(network)
    before = get(imported.states["mean"])
    _, a, b = map(get, imported.run([put(floats(5, 2, 4, 4))], aux_output=["a", "b"]))
    check(imported.states["mean"], 0.75 * before + 0.25 * a.mean((0, 2, 3)))
    variance = a.var((0, 2, 3))
    np.testing.assert_allclose(
        b.std((0, 2, 3)), get(imported.states["scale"]) * np.sqrt(variance / (variance + 0.01)), 1e-4
    )


class Tuned(sonnx.SONNXModel):
    def __init__(self, source):
        super().__init__(source)
        self.head, self.optimizer = layer.Linear(48, 3), opt.SGD(0.02)
        self.head.W.set_value(0.01)

    def forward(self, x):
        return self.head(super().forward(x, last_layers=-1)[0])

    def train_one_batch(self, x, target):
        y = self.forward(x)
        loss = autograd.softmax_cross_entropy(y, target)
        self.optimizer(loss)
        return y, loss


def test_fine_tuning_eagerly_and_as_a_graph(network, tmp_path):
    x, target, runs = put(floats(5, 2, 4, 4)), put([0, 1, 2, 1, 0]), []
    for use_graph in False, True:
        net = Tuned(network)
        net.compile([x], use_graph=use_graph)
        steps = [net(x, target) for _ in range(8)]
        assert isinstance(steps[-1][0].creator, CompiledForward) == use_graph
        assert get(steps[-1][1]) < 0.7 * get(steps[0][1])
        runs.append([get(each) for each in net.get_states().values()])
    assert_same(*runs)
    assert net.get_params().keys() == {
        "head.W",
        "head.b",
        *(f"sg_ir.{name}" for name in "conv.w dense scale bias".split()),
    }
    assert not np.allclose(get(net.sg_ir.states["conv.w"]), get(sonnx.prepare(network).states["conv.w"]))

    net.save_states(tmp_path / "tuned.zip")
    restored = Tuned(network)
    restored.load_states(tmp_path / "tuned.zip")
    net.eval()
    restored.eval()
    check(restored(x), get(net(x)))
    check(copy.deepcopy(restored)(x), get(net(x)))
    assert_exports([x], [net(x)])


def test_copies_of_an_initializer_are_states_of_their_own():
    x, stored = floats(5, 3), {"scale": np.ones(3, np.float32), "mean": np.zeros(3, np.float32)}
    nodes = [node("Identity", ["scale"], ["var"]), node("Identity", ["mean"], ["bias"])]
    nodes.append(node("BatchNormalization", ["x", "scale", "bias", "mean", "var"], ["y"]))
    imported = sonnx.prepare(model_of(nodes, {"x": x}, stored=stored))
    imported.run([put(x)])
    assert imported.get_params().keys() == {"scale", "bias"}
    check(imported.states["scale"], stored["scale"])
    check(imported.states["var"], 0.9 + 0.1 * x.var(0, ddof=1))


def test_dropout_follows_the_mode():
    x = np.ones(1000, np.float32)
    imported = sonnx.prepare(
        model_of([node("Dropout", ["x"], ["y", "mask"], ratio=0.75)], {"x": x}, outputs=["y", "mask"])
    )
    y, mask = map(get, imported.run([put(x)]))
    assert 150 < mask.sum() < 350
    np.testing.assert_allclose(y, 4 * mask)
    assert_same(imported.run([x]), [x, x > 0])


def test_the_end_of_int64_survives_computing_with_constants():
    x, nodes = (
        floats(4),
        [node("Unsqueeze", ["end"], ["ends"], axes=[0]), node("Slice", ["x", "starts", "ends"], ["y"])],
    )
    model = model_of(nodes, {"x": x}, stored={"starts": ints(1), "end": np.int64(2**63 - 1)})
    assert_same(sonnx.prepare(model).run([x]), [x[1:]])


def test_run_node():
    less, a, b = node("Less", ["a", "b"], ["y"]), floats(3), floats(3)
    found = sonnx.run_node(less, [a, b])
    assert_same([*found, found["y"], *found.values()], [a < b] * 3)
    check(sonnx.run_node(sonnx.OnnxNode(less), {"a": put(a), "b": put(b)})["y"], a < b)
    assert_same(sonnx.run_node(node("Unsqueeze", ["a", "axes"], ["y"]), [a, ints(0)]), [a[None]])
    with pytest.raises(ArgumentError, match="takes the inputs"):
        sonnx.run_node(less, [a])
    with pytest.raises(FormatError, match="colour"):
        sonnx.run_node(node("Relu", ["a"], ["y"], colour=1), [a])


@pytest.mark.parametrize(
    ("nodes", "error", "says"),
    [
        ([node("Bernoulli", ["x"], ["a"]), node("Multinomial", ["a"], ["y"])], UnsupportedError, "Bernoulli, Multi"),
        ([node("Relu", ["x"], ["y"], domain="vendor")], UnsupportedError, r"vendor\.Relu"),
        ([node("RandomNormalLike", ["x"], ["y"], "a", seed=1.0)], UnsupportedError, r"Like \(node 'a'\).*'seed'"),
        ([node("RoiAlign", ["x"] * 3, ["y"], mode="max")], UnsupportedError, "mode='max'"),
        ([node("BatchNormalization", ["x"] * 5, list("yabcd"))], UnsupportedError, "first 3 of its outputs"),
        ([node("Relu", ["nowhere"], ["y"])], FormatError, "nowhere"),
        ([node("Relu", ["y"], ["y"])], FormatError, "no valid ONNX model"),
    ],
)
def test_prepare_names_what_it_cannot_run(nodes, error, says):
    model = model_of([node("Relu", ["x"], ["y"])], {"x": floats(2, 2, 2)}, 15 if "Bern" in says else 11)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.opset_import.add(domain="vendor", version=1)
    with pytest.raises(error, match=says):
        sonnx.prepare(model)


def test_bad_calls(network):
    x, imported = floats(5, 2, 4, 4), sonnx.prepare(network)
    for inputs, options, error, says in [
        ([x, x], {}, ArgumentError, r"inputs are \['x'\]"),
        ({"z": x}, {}, ArgumentError, r"inputs are \['x'\]"),
        ([x], {"aux_output": ["z"]}, ArgumentError, "no value named 'z'"),
        ([x], {"last_layers": 9}, ArgumentError, "has 9 layers"),
        ([x[0]], {}, ShapeError, r"Conv \(node 'Conv_0'\)"),
    ]:
        with pytest.raises(error, match=says):
            imported.run(inputs, **options)
    with pytest.raises(ArgumentError, match="'TPU'"):
        sonnx.prepare(network, "TPU")
    with pytest.raises(TypeError, match="ModelProto is needed"):
        sonnx.prepare("model.onnx")


HUGE = 2**50


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("ConstantOfShape", [ints(HUGE)], {}),
        ("Range", [np.int64(0), np.int64(HUGE), np.int64(1)], {}),
        ("Expand", ["x", ints(HUGE, 1, 1, 1)], {}),
        ("Tile", ["x", ints(HUGE, 1, 1)], {}),
        ("Pad", ["x", ints(0, 0, HUGE, 0, 0, 0)], {"mode": "reflect"}),
        ("OneHot", ["x", np.int64(HUGE), np.float32([0, 1])], {}),
        ("Resize", ["x", np.float32([]), np.float32([1, 1, HUGE])], {}),
        ("Conv", ["x", "x"], {"pads": [HUGE, HUGE]}),
        ("ConvTranspose", ["x", "x"], {"strides": [HUGE]}),
    ],
)
def test_absurd_sizes(op_type, inputs, attributes):
    x, names = floats(1, 1, 2), [each if isinstance(each, str) else f"s{at}" for at, each in enumerate(inputs)]
    stored = {name: each for name, each in zip(names, inputs, strict=True) if name != "x"}
    imported = sonnx.prepare(model_of([node(op_type, names, ["y"], **attributes)], {"x": x}, stored=stored))
    with pytest.raises(MXNetError, match=f"{op_type}.*does not fit in this machine's memory"):
        imported.run([x])


def test_without_onnx_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "relight._formats.onnx.models")
    monkeypatch.delitem(sys.modules, "relight._engine.onnx")
    with pytest.raises(ImportError, match=r"pip install 'path/to/relight\[onnx\]'"):
        runpy.run_path(sonnx.__file__)
