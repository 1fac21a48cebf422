"""Graphs that MXNet has quantised or fused."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, sym
from relight._compiler.passes.constants import fold_constants
from relight._compiler.passes.lower import lower
from relight._compiler.passes.specialize import specialize
from relight._core.state.modes import Mode, switched
from relight._core.types.devices import CPU
from tests.quantization import networks
from tests.quantization.networks import IMAGES, error, predict


def recorded(name):
    """Return the model that MXNet made, and its output there."""
    with np.load(Path(__file__).with_name("recorded.npz")) as stored:
        found = {key.removeprefix(f"{name} "): stored[key] for key in stored if key.startswith(name)}
    net, output = sym.load_json(found.pop("graph").item().decode()), found.pop("output")
    _, arguments, states = networks.model(name)
    return (net, arguments | {key: nd.array(each, dtype=each.dtype) for key, each in found.items()}, states), output


@pytest.mark.parametrize("name", networks.RECORDED)
@pytest.mark.parametrize("tuned", [True, False])
def test_mxnets_graph_gives_mxnets_values(name, tuned):
    model, expected = recorded(name)
    with switched(tuned=tuned):
        # Quantising itself changes them by 0.02. One rounding that goes the other way is allowed for.
        assert error(predict(*model), expected) < 0.004


@pytest.mark.parametrize("name", networks.RECORDED)
def test_we_make_the_layers_and_weights_that_mxnet_makes(name):
    (theirs, their_arguments, _), _ = recorded(name)
    ours, arguments, _ = networks.quantized(name, **networks.RECORDED[name])
    assert ours.list_inputs() == theirs.list_inputs()
    for key, value in arguments.items():
        np.testing.assert_array_equal(value.asnumpy(), their_arguments[key].asnumpy(), err_msg=key)
    layers = [{k: v for k, v in each.attr_dict().items() if k.startswith("quantized_")} for each in (ours, theirs)]
    assert layers[0].keys() == layers[1].keys()
    for key, attributes in layers[1].items():
        assert layers[0][key].keys() == attributes.keys()
        reach = float(layers[0][key].get("max_calib_range", 0))
        assert reach == pytest.approx(float(attributes.get("max_calib_range", 0)), rel=1e-4)


def edited(net, change):
    document = json.loads(net.tojson())
    change(next(node for node in document["nodes"] if node["op"] == "_sg_mkldnn_conv"))
    return sym.load_json(json.dumps(document))


def test_the_attribute_names_of_mxnet_1_4():
    net, *weights = networks.quantized("residuals")
    old = net.tojson().replace("with_postsum_act", "with_postsum_relu")
    assert old != net.tojson()
    np.testing.assert_array_equal(predict(sym.load_json(old), *weights), predict(net, *weights))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda node: node.pop("subgraphs"), "needs 1 subgraph"),
        (lambda node: node["attrs"].pop("with_bn"), "with_bn is False, which does not agree"),
        (lambda node: node["attrs"].update(steps="2"), "no attribute 'steps'"),
        (lambda node: node["inputs"].pop(), "takes 8 inputs"),
        (lambda node: node["subgraphs"][0]["nodes"][-1].update(op="softmax", attrs={}), "cannot hold .*softmax"),
        (lambda node: node["attrs"].update(quantized="false"), "has 6 variables, but it has 8 inputs"),
    ],
)
def test_a_damaged_fused_node_says_what_is_wrong(change, says):
    net, *weights = networks.quantized("branches")
    with pytest.raises(mx.MXNetError, match=says):
        predict(edited(net, change), *weights)


def test_a_sum_is_not_cut_at_the_limit_of_its_residuals_dtype():
    """MXNet saturates at 127 here, and so its own form of this model is a third off."""
    net, arguments, states = networks.model("residuals")
    fused = net.get_backend_symbol("MKLDNN_QUANTIZE")
    batches = mx.io.NDArrayIter(IMAGES, batch_size=6)
    options = {"label_names": None, "calib_mode": "naive", "quantized_dtype": "auto"}
    small, *weights = mx.contrib.quant.quantize_model(fused, arguments, states, calib_data=batches, **options)
    folded = small.get_backend_symbol("MKLDNN_QUANTIZE")
    name = "sg_mkldnn_conv_bn_add_act_2"
    seen = small.attr_dict()[f"requantize_{name}"]["max_calib_range"]
    widened = folded.attr_dict()[f"quantized_{name}"]["max_calib_range"]
    # What we save stays below 127, so that MXNet computes the same.
    assert predict(folded.get_internals()[f"quantized_{name}_output"], *weights).max() in (127, 128)
    as_mxnet_saves = sym.load_json(folded.tojson().replace(widened, seen))
    assert predict(as_mxnet_saves.get_internals()[f"quantized_{name}_output"], *weights).max() > 250
    assert error(predict(as_mxnet_saves, *weights), predict(net, arguments, states)) < 0.03


def test_a_calibrated_graph_computes_no_range_and_joins_bytes():
    net, arguments, states = networks.quantized("branches", excluded_sym_names=["clipped"], quantized_dtype="int8")
    arrays = {**arguments, **states, "data": nd.array(IMAGES)}
    specs = [arrays[variable.name].handle.spec for variable in net.handle.variables]
    graph = fold_constants(lower(specialize(net.handle, specs, CPU, Mode())[0]))
    from_data = set()
    for node in graph.nodes:
        if node.name == "data" or any(entry.node in from_data for entry in node.inputs):
            from_data.add(node)
    assert all(node.specs[0].size > 1 for node in from_data)
    names = [node.call.op.name for node in graph.nodes if node.call]
    assert names.count("_integer_layer") == 5
    assert not [name for name in names if name.startswith(("_sg_", "_contrib_"))]
    (joined,) = [node for node in graph.nodes if node.call and node.call.op.name == "Concat"]
    assert joined.specs[0].dtype.numpy == np.int8


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_float32_fused_nodes_load_as_the_operators_inside(name):
    net, *weights = networks.model(name)
    fused = net.get_backend_symbol("MKLDNN")
    loaded = sym.load_json(fused.tojson())
    assert '"op": "_sg_mkldnn' in fused.tojson()
    assert '"op": "_sg_mkldnn' not in loaded.tojson()
    assert loaded.list_outputs() == fused.list_outputs()
    assert sorted(fused.list_auxiliary_states()) == sorted(net.list_auxiliary_states())
    assert fused.infer_shape(data=IMAGES.shape) == loaded.infer_shape(data=IMAGES.shape)
    for each in fused, loaded:
        np.testing.assert_allclose(predict(each, *weights), predict(net, *weights), atol=1e-5)


def test_a_fused_graph_still_trains():
    net, arguments, states = networks.model("residuals")
    gradients = []
    for each in net, net.get_backend_symbol("MKLDNN"):
        executor = each.simple_bind(mx.cpu(), data=IMAGES.shape)
        executor.copy_params_from({**arguments, "data": nd.array(IMAGES)}, states)
        executor.backward(executor.forward(is_train=True))
        gradients.append(executor.grad_dict["stem_weight"].asnumpy())
    assert gradients[0].any()
    np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-3)
