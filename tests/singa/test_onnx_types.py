"""An imported graph computes in its file's types."""

import math

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from relight._core.types.errors import ArgumentError, UnsupportedError
from singa import autograd, layer, opt, sonnx, tensor
from tests.helpers import assert_identical
from tests.singa.helpers import get, put
from tests.singa.onnx_helpers import assert_same, floats, in_runtime, ints, model_of, node

INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items())
    return model


def run(op_type, *inputs, **attributes):
    proto = node(op_type, [f"x{at}" for at in range(len(inputs))], ["y"], **attributes)
    return sonnx.run_node(proto, inputs, opset_version=18)[0]


def assert_equal(found, expected):
    assert_identical(found, expected)


def test_a_hash_does_not_wrap_at_32_bits():
    text = "(int64[2] x) => (int64[2] y, int64[2] p) { p = Mul(x, prime)  y = Mod(p, buckets) }"
    imported, x = sonnx.prepare(parsed(text, prime=1000003, buckets=5000)), ints(30521, 3)
    expected = [x * 1000003 % 5000, x * 1000003]
    assert_same(imported.run([x]), expected, 0, 0)
    given = put(x)
    results = imported.run([given])
    assert_same(map(get, results), expected, 0, 0)
    assert_same(in_runtime(sonnx.to_onnx([given], results), [x]), expected, 0, 0)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("stored", [False, True])
def test_integers_are_exact_and_wrap_at_their_own_width(dtype, stored):
    top = min(np.iinfo(dtype).max, 2**63 - 1)
    a, b = np.array([[top, top - 1], [top // 3, 5]], dtype), np.array([[3, top - 2], [7, 9]], dtype)
    wrapping = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": a // b, "Mod": a % b, "Max": np.maximum(a, b)}
    for op_type, expected in wrapping.items():
        nodes = [node(op_type, ["a", "b"], ["c"]), node("Equal", ["c", "want"], ["y"])]
        inputs, weights = ({}, {"a": a, "b": b}) if stored else ({"a": a, "b": b}, {})
        model = model_of(nodes, inputs, 18, weights | {"want": expected}, outputs=["y", "c"])
        assert_same(sonnx.prepare(model).run(inputs), [np.ones((2, 2), bool), expected], 0, 0)


def test_int64_never_passes_through_a_float():
    big = 2**60 + 1
    x = ints([big, big + 2, -3], [big + 5, 1, big + 1])
    for found, expected in [
        (run("Clip", x, np.int64(2), np.int64(big + 1)), x.clip(2, big + 1)),
        (run("Pad", x, ints(0, 1, 0, 0), np.int64(big)), np.pad(x, [(0, 0), (1, 0)], constant_values=big)),
        (run("ReduceMean", x, ints(1), keepdims=0), x.sum(1) // 3),
        *[
            (run(f"Reduce{name}", x, ints(0), keepdims=0), getattr(x, name.lower())(0))
            for name in ("Sum", "Max", "Min", "Prod")
        ],
        (run("ArgMax", x, axis=1, keepdims=0), x.argmax(1)),
        (run("MatMul", x, ints(1, 1, 2)), x @ ints(1, 1, 2)),
        (run("Gemm", x, ints([1], [1], [2])), x @ ints([1], [1], [2])),
        (run("Pow", ints(3), ints(39)), ints(3**39)),
        (run("Pow", ints(2**24 + 1), np.float32([2])), ints((2**24 + 1) ** 2)),
        (run("Mod", -x, ints(10), fmod=1), np.fmod(-x, 10)),
        (run("Abs", x), abs(x)),
        (run("Relu", x), x.clip(0)),
        (run("Less", x, ints(big + 1)), x < big + 1),
        (run("Where", x > 0, x, -x), abs(x)),
        (run("Range", np.int64(0), np.int64(big), np.int64(big - 1)), ints(0, big - 1)),
        (run("OneHot", ints(2**32 + 1, -1), np.int64(2), ints(0, big)), ints([0, 0], [0, big])),
        (run("ReduceMax", x[:0], ints(0), keepdims=0), ints(*[-(2**63)] * 3)),
    ]:
        assert_equal(found, expected)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float16", "float32", "float64"])
def test_casts(dtype):
    for x in ints(-129, 0, 256, 1000), np.float64([0.5, 0, 100 + 1e-9]), np.array([True, False]):
        assert_equal(run("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))), x.astype(dtype))
        assert_equal(run("CastLike", x, np.zeros(1, dtype)), x.astype(dtype))


CHANNELS = [(3,)] * 4


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        *[(name, [(2, 3)], {}) for name in "Sqrt Erf Softplus Softmax LogSoftmax ReduceL2 ReduceMean ArgMin".split()],
        ("Sub", [(3,), (3,)], {}),
        ("Gemm", [(2, 3), (3, 2), (2,)], {"alpha": 0.5}),
        ("Conv", [(1, 2, 4, 4), (3, 2, 3, 3), (3,)], {}),
        ("AveragePool", [(1, 2, 4, 4)], {"kernel_shape": [2, 2]}),
        ("BatchNormalization", [(2, 3, 2), *CHANNELS], {"epsilon": 0.5}),
        ("InstanceNormalization", [(2, 3, 2), *CHANNELS[:2]], {"epsilon": 0.5}),
        ("GRU", [(2, 1, 2), (1, 3, 2), (1, 3, 1)], {"hidden_size": 1}),
    ],
)
def test_doubles_keep_their_precision(op_type, shapes, attributes):
    inputs = {f"x{at}": 1 + 1e-8 * np.random.rand(*shape) for at, shape in enumerate(shapes)}
    model = model_of([node(op_type, list(inputs), ["y"], **attributes)], inputs, 18)
    if op_type == "Erf":  # The evaluator has it in float32 only.
        expected = [np.vectorize(math.erf)(inputs["x0"])]
    else:
        expected = ReferenceEvaluator(model).run(None, inputs)
    assert_same(sonnx.prepare(model).run(inputs), expected, 1e-12, 1e-13)


def test_truth_values_serve_as_floats_as_in_the_files_that_singa_writes():
    imported = sonnx.prepare(
        parsed("(float[2] x) => (float[2] y) { m = Less(x, one)  y = Mul(m, x) }", one=np.float32(1))
    )
    assert_equal(imported.run([np.float32([0.5, 1.5])])[0], np.float32([0.5, 0]))


def test_what_does_not_fit_is_refused():
    imported = sonnx.prepare(parsed("(int32[1] x) => (int32[1] y) { y = Neg(x) }"))
    assert_equal(imported.run([ints(5)])[0], np.int32([-5]))
    with pytest.raises(ArgumentError, match="does not fit the input 'x'"):
        imported.run([ints(2**40)])
    with pytest.raises(UnsupportedError, match="uint64"):
        run("Less", np.uint64([2**63]), np.uint64([1]))


class Tuned(sonnx.SONNXModel):
    def __init__(self, source, optimizer):
        super().__init__(source)
        self.head, self.optimizer = layer.Linear(2), optimizer

    def forward(self, x):
        return self.head(super().forward(x)[0])

    def train_one_batch(self, x):
        loss = autograd.mse_loss(self.forward(x), tensor.ones((3, 2)))
        self.optimizer(loss)
        return loss


@pytest.mark.parametrize("use_graph", [False, True])
@pytest.mark.parametrize("make", [opt.SGD, opt.Adam])
@pytest.mark.parametrize(("kind", "shut"), [("float", -np.inf), ("float", np.finfo("f").min), ("double", -np.inf)])
def test_attention_with_a_mask_can_be_fine_tuned(kind, shut, make, use_graph, tmp_path):
    text = f"""({kind}[3,4] x) => ({kind}[3,4] y) {{
        q = MatMul(x, w)  k = Transpose(x)  s = MatMul(q, k)  t = Add(s, future)  p = Softmax(t)  y = MatMul(p, x) }}"""
    dtype = {"float": np.float32, "double": np.float64}[kind]
    source = parsed(text, w=np.eye(4, dtype=dtype), future=np.triu(np.full((3, 3), shut, dtype), 1))
    net, x = Tuned(source, make(0.05, weight_decay=1e-5)), put(floats(3, 4))
    net.compile([x], use_graph=use_graph)
    losses = [get(net(x))[0] for _ in range(4)]
    assert losses[-1] < losses[0]
    assert net.get_params().keys() == {"sg_ir.w", "head.W", "head.b"}
    assert get(net.sg_ir.states["w"]).dtype == dtype
    assert not np.array_equal(get(net.sg_ir.states["w"]), np.eye(4))
    net.save_states(tmp_path / "tuned.zip")
    restored = Tuned(source, None)
    restored.compile([x], is_train=False)
    restored.load_states(tmp_path / "tuned.zip")
    net.eval()
    assert_same([get(restored(x))], [get(net(x))])
