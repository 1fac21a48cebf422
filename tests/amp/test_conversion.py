"""Mixed-precision copies of symbols, blocks and modules."""

import json

import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.contrib import amp
from mxnet.gluon import nn
from tests.amp.models import close, dtype_of, network
from tests.helpers import check, plainly, random_array


def output_dtypes(symbol, **shapes):
    internals = symbol.get_internals()
    outputs = internals.simple_bind(mx.cpu(), **shapes).forward()
    return dict(zip(internals.list_outputs(), map(dtype_of, outputs), strict=True))


def two_layers():
    first = sym.FullyConnected(data := sym.var("data"), num_hidden=4, name="first")
    return sym.FullyConnected(first + data, num_hidden=2, name="second")


def test_a_symbol_gains_only_casts_and_keeps_its_interface(half):
    original = two_layers()
    text = original.tojson(remove_amp_cast=False)
    converted = sym.load_json(amp.convert_symbol(original, half).tojson(remove_amp_cast=False))
    assert original.tojson(remove_amp_cast=False) == text
    assert converted.tojson() == text
    assert {"amp_cast", "amp_multicast"} < {node["op"] for node in json.loads(converted.tojson(False))["nodes"]}
    found = output_dtypes(converted, data=(3, 4))
    assert (found["first_output"], found["second_output"]) == (half, half)
    assert {found[name] for name in [*original.list_inputs(), "second_output_amp_cast_float32_output"]} == {"float32"}


@pytest.mark.parametrize(
    "settings",
    [
        {"excluded_sym_names": ["second"]},
        {"target_dtype_ops": [], "conditional_fp32_ops": [("FullyConnected", "num_hidden", ["2"])]},
        {"fp32_ops": ["FullyConnected"]},
    ],
)
def test_a_layer_can_be_kept_in_float32(settings):
    assert output_dtypes(amp.convert_symbol(two_layers(), **settings), data=(3, 4))["second_output"] == "float32"


def test_only_parameters_that_are_always_narrowed_are_stored_narrow(half):
    symbol = sym.Group([two_layers(), sym.FullyConnected(sym.var("x"), weight := sym.var("w"), num_hidden=4) + weight])
    arrays = symbol.simple_bind(mx.cpu(), data=(4, 4), x=(4, 4)).arg_dict
    params = {name: array for name, array in arrays.items() if name not in ("data", "x")}
    converted, stored, _ = amp.convert_model(symbol, params, {}, half, cast_optional_params=True)
    assert {dtype_of(array) for array in params.values()} == {"float32"}
    assert {name for name, array in stored.items() if dtype_of(array) != half} == {"w"}
    declared = converted.simple_bind(mx.cpu(), data=(4, 4), x=(4, 4)).arg_dict
    assert {name for name, array in declared.items() if dtype_of(array) != half} == {"data", "x", "w"}


@pytest.mark.parametrize("narrow", [False, True])
def test_a_converted_block_predicts_and_is_saved(half, narrow, tmp_path):
    net, x = network(), random_array(8, 4, 6, 6)
    net.hybridize()
    with autograd.train_mode():
        net(x)
    converted = amp.convert_hybrid_block(net, half, cast_optional_params=narrow)
    assert dtype_of(converted.params[net.body[0].weight.name].data()) == (half if narrow else "float32")
    assert dtype_of(converted(x)) == "float32"
    close(converted(x), net(x), half)
    close(plainly(converted, x), net(x), half)
    converted.export(tmp_path / "net", remove_amp_cast=False)
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    check(loaded(x), converted(x))


def test_a_converted_block_has_its_own_weights_and_sees_them_change(half):
    net, x = nn.Conv2D(2, 1, weight_initializer="ones"), nd.ones((1, 3, 2, 2))
    net.initialize()
    net.hybridize()
    net(x)
    converted = amp.convert_hybrid_block(net, half, ctx=mx.cpu(1))
    there = x.as_in_context(mx.cpu(1))
    assert converted(there).max() == 3
    converted.params[net.weight.name].data(mx.cpu(1))[:] = 2
    assert (converted(there).max(), net(x).max()) == (6, 3)


def test_nested_inputs_and_loops_are_converted(half):
    def recur(F, steps, pair):
        weight, start = pair

        def step(x, state):
            return [], F.FullyConnected(x + state, weight, num_hidden=3, no_bias=True)

        return [F.contrib.foreach(step, steps, start)[1], [start]]

    net, inputs = nn.HybridLambda(recur), (random_array(2, 2, 3), [random_array(3, 3), nd.zeros((2, 3))])
    net.hybridize()
    expected, _ = net(*inputs)
    converted = amp.convert_hybrid_block(net, half)
    found, [start] = converted(*inputs)
    close(found, expected, half)
    as_written, _ = plainly(converted, *inputs)  # The compiler may keep more precision.
    check(as_written, as_written.astype(half).astype("float32"), tol=0)
    check(start, inputs[1][1])


def test_every_bucket_is_converted_and_has_the_latest_weights(half):
    def sym_gen(length):
        return sym.FullyConnected(sym.var("data"), num_hidden=2, flatten=False, name="dense"), ["data"], []

    def run(module, length):
        shapes = [("data", (2, length, 3))]
        module.forward(mx.io.DataBatch([nd.ones(shapes[0][1]) / 3], bucket_key=length, provide_data=shapes))
        return module.get_outputs()[0]

    module = mx.mod.BucketingModule(sym_gen, 4)
    module.bind([("data", (2, 4, 3))])
    module.init_params()
    module.init_optimizer()
    module.backward([run(module, 2).ones_like()])
    module.update()
    converted = amp.amp.convert_bucketing_module(module, half, cast_optional_params=True)
    converted.bind([("data", (2, 4, 3))], for_training=False)
    assert dtype_of(converted.get_params()[0]["dense_weight"]) == half
    for length in 4, 2, 3:
        close(run(converted, length), run(module, length), half)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"target_dtype": "int8"}, "float16 or bfloat16"),
        ({"fp32_ops": "exp"}, "list of names"),
        ({"fp32_ops": ["Convolve"]}, "no operator named Convolve"),
        ({"fp32_ops": ["elemwise_add"]}, "widest"),
        ({"fp32_ops": ["sum"], "target_dtype_ops": ["sum_axis"]}, "several have sum"),
        ({"conditional_fp32_ops": [("Activation", "act_type")]}, "attribute, values"),
        ({"conditional_fp32_ops": [("Activation", "kind", ["relu"])]}, "no attribute 'kind'"),
        ({"excluded_sym_names": "first"}, "list of names"),
    ],
)
def test_bad_settings_are_named(settings, says):
    with pytest.raises(AssertionError, match=says):
        amp.convert_symbol(two_layers(), **settings)


def test_a_block_must_have_been_traced():
    with pytest.raises(RuntimeError, match="hybridize"):
        amp.convert_hybrid_block(network())
