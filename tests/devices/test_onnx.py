"""Imported ONNX graphs on a GPU."""

import numpy as np
import pytest

from singa import autograd, device, sonnx, tensor
from tests.onnx_import.helpers import encoder_layer, parsed, tokens
from tests.singa.onnx_helpers import assert_same, floats, ints


def images():
    text = """(float[1,2,4,5] x) => (float[?,?] y) {
        p = Pad<mode="edge">(x, pads)  r = Resize<mode="cubic">(p, , scales)  c = Conv(r, w)  t = Trilu(c)
        s = CumSum(t, axis)  positive = Greater(s, zero)  places = NonZero(positive)  rows = Transpose(places)
        picked = GatherND(s, rows)  y = Unsqueeze(picked, first) }"""
    settings = {"pads": ints(0, 0, 1, 0, 0, 0, 0, 1), "scales": np.float32([1, 1, 2, 1.5]), "axis": 3, "first": [0]}
    return parsed(text, **settings, zero=np.float32(0), w=floats(3, 2, 2, 2)), [floats(1, 2, 4, 5)]


@pytest.mark.parametrize("make", [images, lambda: (encoder_layer(), tokens(2, 6))])
def test_results_and_gradients_are_those_of_the_cpu(make, monkeypatch):
    monkeypatch.setattr(autograd, "training", True)
    (model, inputs), found = make(), []
    for place in device.get_default_device(), device.create_cuda_gpu():
        imported = sonnx.prepare(model, place)
        tensors = [tensor.from_numpy(x.astype(np.int32) if x.dtype.kind == "i" else x, place) for x in inputs]
        gradients = autograd.gradients(autograd.reduce_sum(autograd.sin(imported.run(tensors)[0]), keepdims=0))
        found.append([*imported.run(inputs), *[tensor.to_numpy(gradients[each]) for each in imported.states.values()]])
    assert_same(*found, atol=1e-4)
