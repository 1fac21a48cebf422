"""Imported operators, against ONNX's own cases, which use the newest opset, and against ONNX Runtime in older ones."""

import importlib
import math
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as standard

from relight._core.types.errors import UnsupportedError
from relight._engine.onnx import FUNCTIONS, RULES
from singa import autograd, sonnx
from tests.singa.helpers import get, put
from tests.singa.onnx_helpers import assert_same, floats, in_runtime, ints, model_of, node

#: The modules of cases that are not named after their operator.
MODULES = {"Range": "rangeop"}
#: The cases that may be refused. Each uses something that docs/singa-onnx.md lists as unsupported.
REFUSED = re.compile(
    r"BFLOAT|bfloat|bf16|FLOAT[468]|float[48]|e[45]m[23]|INT[24]|int[24]|STRING|string|_sequence$|_seq$|_seq_none$"
    r"|_opt$|training_dropout|roialign_mode_max|scan_sum|scatter.*_mean|dilations_large.*pad_is_1_ceil_mode_is_True"
)


def standard_cases(op_type):
    wanted = MODULES.get(op_type, op_type).lower()
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(standard.__path__):
            if module.name.replace("_", "") == wanted:
                importlib.import_module(f"{standard.__name__}.{module.name}")
    cases = [case for case in standard._NodeTestCases if "_expanded" not in case.name]
    return [case for case in cases if case.model.graph.node[-1].op_type == op_type]


def arrays(values):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


@pytest.mark.parametrize(
    "op_type", sorted({*RULES, *FUNCTIONS} - {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})
)
def test_standard_cases(op_type):
    passed = 0
    for case in standard_cases(op_type):
        ((inputs, outputs),) = case.data_sets
        try:
            found = sonnx.prepare(case.model).run(arrays(inputs))
        except UnsupportedError:
            assert REFUSED.search(case.name), case.name
        else:
            least = 2e-3 if found[0].dtype == np.float16 else 1e-6
            assert_same(found, arrays(outputs), case.rtol, max(case.atol, least))
            passed += 1
    assert passed


def row(op_type, opset, *shapes, stored=(), outputs=1, **attributes):
    return pytest.param(op_type, opset, shapes, stored, outputs, attributes, id=f"{op_type}-{opset} {attributes}")


CUBE, IMAGES, NOTHING = (2, 3, 4), (2, 4, 5, 6), np.zeros(0, np.float32)
SCALES = np.array([1, 1, 0.7, 2.5], np.float32)
STATISTICS = [np.linspace(0.5, 2, 4, dtype=np.float32)] * 4
OLDER = [
    *[row(name, opset, CUBE) for name in ("Softmax", "LogSoftmax") for opset in (9, 13)],
    *[row(name, opset, CUBE, axis=0) for name in ("Softmax", "LogSoftmax") for opset in (11, 13)],
    row("Clip", 7, CUBE, min=-0.5, max=0.25),
    row("Clip", 11, CUBE, stored=[None, np.float32(0.25)]),
    row("Squeeze", 11, (1, 3, 1), axes=[-1]),
    row("Squeeze", 11, (1, 1)),
    row("Unsqueeze", 9, (), axes=[1, 0]),
    row("Split", 11, CUBE, outputs=2, axis=2, split=[1, 3]),
    row("Slice", 9, CUBE, starts=[1, -2], ends=[2**63 - 1, 9], axes=[0, 2]),
    row("Slice", 11, CUBE, stored=[ints(-9), ints(-(2**63)), ints(2), ints(-1)]),
    row("Pad", 7, CUBE, pads=[0, 1, -1, 0, 2, 1], value=2.0),
    row("Pad", 7, IMAGES, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode="reflect"),
    *[
        row(name, 11, CUBE, axes=[0, -1], keepdims=0)
        for name in RULES
        if name.startswith("Reduce") and "Log" not in name
    ],
    row("ArgMax", 11, CUBE, axis=1, keepdims=0),
    row("Dropout", 7, CUBE, ratio=0.3),
    row("Upsample", 7, IMAGES, scales=[1.0, 1.0, 2.0, 1.5]),
    row("Upsample", 9, IMAGES, stored=[np.ceil(SCALES)], mode="linear"),
    *[row("Resize", 10, IMAGES, stored=[SCALES], mode=mode) for mode in ("nearest", "linear")],
    row("Resize", 11, IMAGES, stored=[NOTHING, SCALES], mode="linear", coordinate_transformation_mode="align_corners"),
    row("Resize", 11, IMAGES, stored=[NOTHING, NOTHING, ints(2, 4, 7, 3)], nearest_mode="floor"),
    row("Scatter", 9, (2, 2), stored=[ints([1, 0]), np.float32([[5, 6]])]),
    row("BatchNormalization", 7, IMAGES, stored=STATISTICS, epsilon=0.1, spatial=1),
    row("BatchNormalization", 9, (3, 4), stored=STATISTICS),
    row("InstanceNormalization", 7, (2, 4, 5), stored=STATISTICS[:2]),
    row("LRN", 7, IMAGES, size=3, alpha=0.5),
    row("Conv", 7, (2, 4, 9), (6, 2, 3), (6,), group=2, dilations=[2], pads=[1, 2]),
    row("Conv", 11, IMAGES, (3, 4, 2, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    row("Conv", 11, (1, 2, 3, 4, 5), (3, 2, 2, 2, 2), (3,), pads=[1, 0, 0, 0, 1, 1]),
    row(
        "ConvTranspose",
        11,
        IMAGES,
        (4, 1, 3, 3),
        (2,),
        group=2,
        strides=[2, 2],
        pads=[1, 1, 1, 0],
        output_padding=[1, 1],
    ),
    *[
        row(name, 10, IMAGES, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
        for name in ("MaxPool", "AveragePool")
    ],
    row("AveragePool", 7, CUBE, kernel_shape=[3], pads=[1, 2], count_include_pad=1),
    row("MaxPool", 8, IMAGES, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    row("GlobalMaxPool", 7, IMAGES),
    row(
        "LSTM",
        7,
        CUBE,
        (2, 8, 4),
        (2, 8, 2),
        (2, 16),
        stored=[np.int32([2, 1, 2])],
        outputs=3,
        hidden_size=2,
        direction="bidirectional",
    ),
    *[
        row(
            "GRU",
            7,
            CUBE,
            (1, 6, 4),
            (1, 6, 2),
            (1, 12),
            outputs=2,
            hidden_size=2,
            direction="reverse",
            linear_before_reset=flag,
        )
        for flag in (0, 1)
    ],
    # The standard's cases feed every setting as data, and seldom reach the engine's own layers. These do.
    row("GatherND", 13, (2, 3), stored=[ints([1, 2], [0, 0])]),
    row("GatherElements", 13, (2, 3), stored=[ints([2], [0])], axis=1),
    row("Gather", 13, CUBE, stored=[ints([-1, 0], [2, 2])], axis=1),
    row("Gather", 13, CUBE, stored=[np.int64(-2)], axis=2),
    row("CumSum", 14, CUBE, stored=[np.int64(1)], exclusive=1, reverse=1),
    row("TopK", 11, CUBE, stored=[ints(2)], outputs=2, axis=1),
    row("Einsum", 12, CUBE, (2, 4, 5), equation="bij, bjk -> bki"),
    row("ScatterND", 18, (3, 4), stored=[ints([1], [1], [2]), floats(3, 4)], reduction="max"),
    row("LayerNormalization", 17, CUBE, (4,), (4,)),
    row("LayerNormalization", 17, CUBE, (3, 4), axis=1),
    row("Gemm", 13, (4, 3), (4, 5), (5,), transA=1),
    row("Resize", 13, IMAGES, stored=[None, np.float32([1, 1, 2, 3])]),
    *[
        row(
            "Resize",
            13,
            IMAGES,
            stored=[None, None, ints(2, 4, 9, 4)],
            mode="linear",
            coordinate_transformation_mode=mode,
        )
        for mode in ("half_pixel", "align_corners", "asymmetric")
    ],
    row("MaxPool", 12, (1, 2, 5, 6, 7), kernel_shape=[2, 3, 2], strides=[2, 2, 2], ceil_mode=1),
    row("AveragePool", 11, IMAGES, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1),
    row("ConvTranspose", 11, IMAGES, (4, 2, 3, 3), (2,), strides=[2, 2], pads=[1] * 4, output_padding=[1, 0]),
    row("GridSample", 16, IMAGES, (2, 3, 3, 2)),
    *[
        row(name, 14, CUBE, (2, 2 * gates, 4), (2, 2 * gates, 2), (2, 4 * gates), outputs=2, hidden_size=2, **more)
        for name, gates, more in [
            ("GRU", 3, {"direction": "bidirectional", "linear_before_reset": 1}),
            ("RNN", 1, {"direction": "bidirectional", "activations": ["Relu", "Relu"]}),
            ("LSTM", 4, {"direction": "bidirectional", "clip": 0.5}),
        ]
    ],
]


@pytest.mark.parametrize(("op_type", "opset", "shapes", "stored", "count", "attributes"), OLDER)
def test_other_forms_their_gradients_and_exporting_them_again(op_type, opset, shapes, stored, count, attributes):
    autograd.training = False
    inputs, outputs = {f"x{at}": distinct(*shape) for at, shape in enumerate(shapes)}, [f"y{at}" for at in range(count)]
    names = ["" if values is None else f"s{at}" for at, values in enumerate(stored)]
    stored = {name: values for name, values in zip(names, stored, strict=True) if name}
    model = model_of([node(op_type, [*inputs, *names], outputs, **attributes)], inputs, opset, stored, outputs)
    expected, imported = in_runtime(model, inputs.values()), sonnx.prepare(model)
    assert_same(imported.run(inputs), expected)
    tensors = list(map(put, inputs.values()))
    results = imported.run(tensors)
    assert_same(in_runtime(sonnx.to_onnx(tensors, results), inputs.values()), map(get, results))
    assert_gradient_agrees_with_differences(imported, list(inputs.values()))


def distinct(*shape):
    """Return values so far apart that a small step changes no maximum."""
    return np.random.permutation(np.linspace(-0.97, 0.99, math.prod(shape), dtype=np.float32)).reshape(shape)


def assert_gradient_agrees_with_differences(imported, inputs):
    tensors, steps = list(map(put, inputs)), [1e-3 * floats(*x.shape) for x in inputs]
    for each in tensors:
        each.stores_grad = True
    y = imported.run(tensors)[0]
    weights = floats(*y.shape)
    gradients = autograd.gradients(autograd.reduce_sum(autograd.mul(y, put(weights)), keepdims=0))
    found = sum((get(gradients[x]) * step).sum() for x, step in zip(tensors, steps, strict=True) if x in gradients)
    ahead, behind = (
        imported.run([x + sign * step for x, step in zip(inputs, steps, strict=True)])[0] for sign in (1, -1)
    )
    np.testing.assert_allclose(found, ((ahead - behind) * weights).sum() / 2, rtol=0.02, atol=2e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_long_product_of_bytes_is_exact(dtype):
    limits = np.iinfo(dtype)
    a, b = np.full((2, 3, 1100), limits.max, dtype), np.random.randint(-128, -100, (1100, 70)).astype(np.int8)
    a[1] = np.random.randint(limits.min, limits.max, (3, 1100))
    stored = {"b": b, "p": dtype(3), "q": np.random.randint(-9, 9, 70).astype(np.int8)}
    model = model_of([node("MatMulInteger", ["a", *stored], ["y"])], {"a": a}, 13, stored)
    assert_same(sonnx.prepare(model).run([a]), [(np.int32(a) - 3) @ (np.int32(b) - stored["q"])], 0, 0)


def test_suppression_of_many_boxes():
    inputs = {"boxes": floats(2, 200, 4), "scores": floats(2, 3, 200)}
    stored = {"most": ints(12), "overlap": np.float32([0.3]), "least": np.float32([-0.5])}
    model = model_of([node("NonMaxSuppression", [*inputs, *stored], ["y"])], inputs, 11, stored)
    assert_same(sonnx.prepare(model).run(inputs), in_runtime(model, inputs.values()))


def test_random_numbers():
    nodes = [
        node("RandomNormal", [], ["a"], shape=[4000], mean=2.0, scale=3.0),
        node("RandomUniformLike", ["a"], ["b"], low=5.0, high=6.0),
    ]
    imported = sonnx.prepare(model_of(nodes, {}, outputs=["a", "b"]))
    (a, b), (again, _) = imported.run([]), imported.run([])
    np.testing.assert_allclose([a.mean(), a.std(), b.min(), b.max()], [2, 3, 5, 6], atol=0.2)
    assert not np.array_equal(a, again)


def test_forms_that_are_older_than_onnx_runtime():
    x, b = floats(2, 3, 4), floats(3)

    def run(op_type, opset, *inputs, **attributes):
        proto = node(op_type, list("ab")[: len(inputs)], ["y"], **attributes)
        return sonnx.run_node(proto, inputs, opset_version=opset)

    assert_same(run("Add", 6, x, b, broadcast=1, axis=1), [x + b[:, None]])
    assert_same(run("PRelu", 6, x, b), [np.where(x > 0, x, x * b[:, None])])
    assert_same(run("Reshape", 1, x, shape=[0, -1], consumed_inputs=[0]), [x.reshape(2, 12)])


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "singa-onnx.md").read_text()
    rows = page.partition("| Family | Operators |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    assert {name.strip() for row in rows for name in row.split("|")[2].split(",")} == {*RULES, *FUNCTIONS}
