"""Quantised models as ONNX."""

import pytest

from mxnet import nd
from relight._core.types.errors import UnsupportedError
from relight._export.model import Model
from tests.quantization import networks
from tests.quantization.networks import IMAGES, error, predict


def model_of(net, arguments, states):
    return Model(net.handle, {name: array.handle for name, array in (arguments | states).items()}, False)


@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.parametrize("function", ["quantize_model", "quantize_model_mkldnn"])
def test_the_qdq_form_computes_what_the_model_does(name, function):
    quantized = networks.quantized(name, function, quantize_mode="full")
    model = model_of(*quantized)
    assert not [node for node in model.graph.nodes if node.call and node.call.op.family.startswith("quantized.")]
    (found,) = Model(model.graph, model.weights, False).run({"data": nd.array(IMAGES).handle})
    assert error(found.to_numpy(), predict(*quantized)) < 0.06  # It rounds before each sum too.


def test_a_model_that_was_not_calibrated_is_refused():
    with pytest.raises(UnsupportedError, match=r"'data_quantize': its range depends on the data\. Calibrate"):
        model_of(*networks.quantized("residuals", calib_mode="none"))


def test_a_model_that_returns_integers_is_refused():
    net, *weights = networks.quantized("branches")
    with pytest.raises(UnsupportedError, match="its integers are read as they are"):
        model_of(net.get_internals()["quantized_halved_output"], *weights)
