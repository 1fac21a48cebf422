"""An axis that may vary in a file is right at every size, and one that would not be is written as a number."""

import numpy as np
import onnxruntime
import pytest
import torch

import mxnet as mx
from mxnet import nd, sym
from relight._export import lowerings
from relight._export.conditions import Axis
from relight._export.conversion import convert
from relight._export.model import Model
from tests.export.test_files import assert_agree, predicted, random, run_onnx


def exported(folder, graph, shape, pattern):
    return mx.onnx.export_model(graph, {}, [shape], np.float32, folder / "m.onnx", False, True, [pattern])


def assert_follows(path, graph, *shapes):
    for shape in shapes:
        found, expected = run_onnx(path, data=random(*shape)), predicted(graph, {}, data=random(*shape))
        assert [each.shape for each in found] == [each.shape for each in expected]
        assert_agree(found, expected)


def test_images_of_any_size(tmp_path):
    x, resize = sym.var("data"), sym.contrib.BilinearResize2D
    graph = sym.Group(
        [
            sym.contrib.AdaptiveAvgPooling2D(x, output_size=(3, 2)),
            resize(x, scale_height=2, scale_width=0.7, align_corners=False),
            resize(x, scale_height=0.5, scale_width=1.5, mode="odd_scale"),
            resize(x, mode="to_even_up"),
            sym.contrib.div_sqrt_dim(x),
            sym.Pooling(x.max(2), kernel=(2,), pool_type="max"),
        ]
    )
    path = exported(tmp_path, graph, (1, 2, 14, 14), (1, 2, None, None))
    assert_follows(path, graph, (1, 2, 24, 30), (1, 2, 1, 2), (1, 2, 101, 7))


def test_suppression_takes_fewer_boxes_than_topk(tmp_path):
    graph = sym.contrib.box_nms(sym.var("data"), topk=10)
    assert_follows(exported(tmp_path, graph, (1, 12, 6), (1, None, 6)), graph, (1, 4, 6), (1, 10, 6), (1, 90, 6))


def test_first_states_follow_the_batch_when_there_are_as_many_steps(tmp_path):
    x = sym.var("data")
    graph = sym.Group([x.sum(0) + sym.zeros((0, 2)), x.sum(1) + sym.zeros((0, 2))])
    assert_follows(exported(tmp_path, graph, (3, 3, 2), (None, None, 2)), graph, (2, 5, 2))


def test_a_size_that_is_fixed_is_the_examples_and_a_number(tmp_path):
    graph = sym.squeeze(sym.var("data"))
    with pytest.warns(UserWarning, match="axis 0 of 'data' keeps its size"):
        path = exported(tmp_path, graph, (1, 3), (None, 3))
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == [1, 3]


def test_a_condition_that_only_a_far_size_breaks_is_honoured(tmp_path, monkeypatch):
    def short_cut(data):
        return data.sin() * (torch.arange(data.shape[1]) < 1000) if data.shape[1] < 1000 else data.sin()

    monkeypatch.setattr(lowerings, "_LOWERINGS", lowerings._LOWERINGS.copy())
    monkeypatch.setattr(lowerings, "_LOWERINGS", lowerings._LOWERINGS.copy())
    lowerings.lowering("sin")(short_cut)
    model, axes = Model(sym.sin(sym.var("x")).handle, {}, False), [Axis("x", 0), Axis("x", 1)]
    report = convert(model, {"x": nd.ones((2, 3)).handle}, tmp_path / "m.onnx", "onnx", may_vary=axes, verify=False)
    assert (report.varying, list(report.fixed)) == (axes[:1], axes[1:])
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()[0].shape == ["x_0", 3]
