"""The comparison of a converted model with the original accepts sound models, and no others."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import mxnet as mx
from mxnet import nd, sym
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.specs import Spec
from relight._engine import export
from relight._export.conditions import Axis
from relight._export.conversion import Report, convert
from relight._export.examples import Examples
from relight._export.model import Model
from relight._export.verification import DisagreementError, Verifier

REPORT = Report([], [], {}, [], 0)
X, Y = sym.var("x"), sym.var("y")


def made_up(graph, **specs):
    model = Model(graph.handle, {}, np_shape=False)
    examples = Examples(
        model, {name: Spec(shape, dtypes.as_dtype(dtype)) for name, (shape, dtype) in specs.items()}, []
    )
    return model, examples.arrays(examples.shapes)


def verified(graph, change, shape=(40, 50)):
    """Compare a model with a stand-in for its conversion, whose layer "changed" gives `change` of the true values."""
    model, inputs = made_up(graph, x=(shape, "float32"))

    def convert(original):
        def run(given):
            values = dict(given)
            for node in original.graph.nodes:
                if node.call:
                    found = getattr(nd._internal if node.call.op.name[0] == "_" else nd, node.call.op.name)(
                        *(nd.NDArray(values[each.node.name]) for each in node.inputs), **node.text
                    )
                    values[node.name] = (
                        Array.wrap(change(found.handle.tensor)) if node.name == "changed" else found.handle
                    )
            return [values[each.node.name] for each in original.graph.outputs]

        return run

    return Verifier(model, convert(model), 1e-4, convert).on_example(inputs)[0]


@pytest.mark.parametrize("divide", [sym.broadcast_div, sym.broadcast_mod, lambda x, y: x + 7 / y])
def test_whole_divisors_are_never_zero(divide):
    _, inputs = made_up(divide(X, Y), x=((9, 9), "int32"), y=((9, 9), "int32"))
    assert inputs["y"].tensor.min() == 1


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("rows", [1, 5])
def test_indices_cover_their_axis_and_no_more(rows, dtype):
    _, inputs = made_up(sym.take(X, Y, mode="raise"), x=((rows, 3), "float32"), y=((99,), dtype))
    assert inputs["y"].tensor.unique().tolist() == list(range(rows))


def test_an_input_from_which_an_index_is_computed_is_held_still():
    with pytest.warns(UserWarning, match="refuses random values of 'y'"):
        model, inputs = made_up(sym.take(X, Y * 100, mode="raise"), x=((5, 3), "float32"), y=((9,), "float32"))
    assert model.run(inputs)[0].shape == (9, 3)
    assert len(inputs["x"].tensor.unique()) == 15


def test_whole_numbers_may_differ_only_by_the_rounding_before_their_cast():
    image = sym.Cast(sym.exp(X, name="changed") * 90, "uint8")
    assert verified(image, lambda values: values * (1 + 5e-5)).excuse == "rounding decides near-ties in Cast"
    with pytest.raises(DisagreementError, match="layer 'changed'"):
        verified(sym.Cast(X * 90, "uint8", name="changed"), lambda values: values + 1)


def test_an_output_near_zero_may_differ_only_if_its_terms_cancel():
    centred = sym.sum(sym.broadcast_sub(X, sym.mean(X, axis=1, keepdims=True)), axis=1, name="changed")
    assert "near zero" in verified(centred, lambda values: values + 5e-7).excuse
    for graph, error in (centred, 1e-3), (sym.exp(X - 20, name="changed"), 5e-7):
        with pytest.raises(DisagreementError, match="layer 'changed'"):
            verified(graph, lambda values, error=error: values + error)


def test_what_was_once_refused_or_mistranslated_exports(tmp_path):
    half, boxes, path = sym.var("half"), sym.var("boxes"), str(tmp_path / "model.onnx")
    features = sym.Convolution(sym.var("image"), kernel=(3, 3), num_filter=16, no_bias=True, name="c")
    heads = [sym.max(half, axis=1), sym.min(half), sym.Cast(sym.clip(features * 255, 0, 255), "uint8"), X / Y]
    graph = sym.Group(
        [*heads, sym.contrib.box_nms(boxes, topk=40), sym.LogisticRegressionOutput(half, sym.var("truth"))]
    )
    random = np.random.default_rng(0)
    inputs = {
        "half": random.random((4, 5)).astype(np.float16),
        "image": random.random((1, 3, 128, 128), np.float32),
        "x": np.full((4, 5), 7, np.int32),
        "y": np.full((4, 5), 2, np.int32),
        "boxes": random.integers(0, 400, (2, 5000, 6)).astype(np.float32),  # Many scores are equal.
        "truth": np.zeros((4, 5), np.float16),
    }
    weights = {"c_weight": nd.array(random.normal(size=(16, 3, 3, 3)) / 5)}
    shapes, types = ([getattr(each, part) for each in inputs.values()] for part in ("shape", "dtype"))
    mx.onnx.export_model(graph, weights, shapes, types, path, sample={"image": inputs["image"]})
    expected = graph.eval(**weights, **{name: nd.array(each, dtype=each.dtype) for name, each in inputs.items()})
    found = onnxruntime.InferenceSession(path).run(None, inputs)
    for ours, theirs, allowed in zip(expected, found, [0, 0, 1, 0, 0, 1e-3], strict=True):
        assert theirs.dtype == ours.dtype
        np.testing.assert_allclose(theirs.astype(float).ravel(), ours.asnumpy().ravel(), atol=allowed)
    written = onnx.load(path).graph
    widths = {each.name: each.type.tensor_type.shape.dim for each in written.value_info}
    assert {widths[node.output[1]][-1].dim_value for node in written.node if node.op_type == "TopK"} == {40}


def test_the_check_can_be_fed_loosened_and_skipped_from_python(monkeypatch):
    calls = []
    monkeypatch.setattr(export, "convert", lambda *given, **options: calls.append((given[1], options)) or REPORT)
    mx.onnx.export_model(X + Y, {}, [(2,), (2,)], sample={"y": nd.array([3, 4])}, tolerance=0.1, verify=False)
    [(inputs, options)] = calls
    assert (inputs["x"].shape, inputs["y"].tensor.tolist()) == ((2,), [3, 4])
    assert (options["tolerance"], options["verify"]) == (0.1, False)
    for sample, fault in ({"z": [1, 2]}, "the model's inputs are"), ({"y": [1]}, r"has shape \(1,\)"):
        with pytest.raises(mx.MXNetError, match=fault):
            mx.onnx.export_model(X + Y, {}, [(2,), (2,)], sample=sample)


def test_a_program_takes_an_image_that_shrinks_to_one_pixel(tmp_path):
    net = sym.Convolution(X, kernel=(3, 3), num_filter=2, no_bias=True, name="a")
    net = sym.Convolution(sym.relu(net), kernel=(3, 3), num_filter=2, no_bias=True, name="b")
    weights = {name: nd.random.normal(shape=(2, 2, 3, 3)).handle for name in ("a_weight", "b_weight")}
    model, path = Model(net.transpose((0, 2, 3, 1)).flatten().handle, weights, np_shape=False), tmp_path / "net.pt2"
    convert(model, {"x": Spec((1, 2, 12, 12), dtypes.float32)}, path, "pt2", must_vary=[Axis("x", 2), Axis("x", 3)])
    program = torch.export.load(path).module()
    for image in torch.rand(1, 2, 5, 5), torch.rand(1, 2, 9, 5):
        torch.testing.assert_close(program(image), model.run({"x": Array.wrap(image)})[0].tensor)
