import copy
import pickle

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


def network():
    net = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=2) + 1)
    return sym.SoftmaxOutput(sym.FullyConnected(net, num_hidden=3, no_bias=True), name="softmax")


def test_names_count_for_each_operator_and_missing_inputs_become_variables():
    net = network()
    assert net.list_arguments() == (
        "data fullyconnected0_weight fullyconnected0_bias batchnorm0_gamma batchnorm0_beta "
        "fullyconnected1_weight softmax_label".split()
    )
    assert net.list_auxiliary_states() == ["batchnorm0_moving_mean", "batchnorm0_moving_var"]
    assert net.list_outputs() == ["softmax_output"]
    assert net.get_internals()["_plusscalar0_output"].get_children().name == "fullyconnected0"
    with mx.name.Prefix("outer_"):
        assert sym.relu(net).name == "outer_relu0"


def test_groups():
    group = sym.Group([sym.var("a"), sym.split(sym.var("b"), 2, name="halves")])
    assert group.list_outputs() == ["a", "halves_output0", "halves_output1"]
    assert (group.name, group[1:].name, len(group), len(list(group))) == (None, "halves", 3, 3)
    assert repr(group) == "<Symbol group [a, halves, halves]>"
    with pytest.raises(mx.MXNetError, match="3 outputs where one is needed"):
        group + 1


def test_calling_a_symbol_substitutes_inputs_in_a_copy():
    double = sym.var("x") * 2
    composed = double(x=sym.var("y") + 1, name="composed")
    assert (double.list_arguments(), composed.list_arguments(), composed.name) == (["x"], ["y"], "composed")
    check(composed.eval(y=nd.ones(1))[0], [4])


def test_annotations():
    with mx.AttrScope(ctx_group="outer", __mood__="calm"), mx.AttrScope(ctx_group="inner"):
        layer = sym.FullyConnected(sym.var("x", lr_mult=2, dtype="float16"), num_hidden=np.int64(2), name="fc")
    assert (layer.attr("ctx_group"), layer.attr("__mood__"), layer.attr("num_hidden")) == ("inner", "calm", "2")
    attrs = layer.attr_dict()
    assert (attrs["x"]["__lr_mult__"], attrs["x"]["__dtype__"], attrs["fc_weight"]["ctx_group"]) == ("2", "2", "inner")
    twin = copy.deepcopy(layer)
    twin._set_attr(num_hidden="5")
    assert [each.infer_shape(x=(1, 1))[1] for each in (layer, twin)] == [[(1, 2)], [(1, 5)]]


def test_shapes_are_inferred_in_both_directions():
    total = sym.var("a", shape=(0, 3)) + sym.var("b", shape=(2, 0)) + sym.var("c")
    assert total.infer_shape() == ([(2, 3)] * 3, [(2, 3)], [])


def test_a_start_state_gets_its_batch_from_where_it_is_used():
    recurrent = sym.FullyConnected(sym.ones((0, 5)), num_hidden=2, no_bias=True, name="h2h")
    step = recurrent + sym.var("x")
    assert step.infer_shape(x=(7, 2))[0] == [(2, 5), (7, 2)]
    check(step.eval(h2h_weight=nd.ones((2, 5)), x=nd.zeros((7, 2)))[0], np.full((7, 2), 5))


def test_zeros_get_their_dtype_from_where_they_are_used():
    total = sym._internal._zeros_without_dtype() + sym.var("x")
    check(total.eval(x=nd.ones(2, dtype="int8"))[0], [1, 1], "int8")


def test_partial_shapes():
    layer = sym.FullyConnected(sym.var("x"), num_hidden=2, no_bias=True) + 1
    assert layer.infer_shape_partial() == ([(), ()], [()], [])
    assert layer.infer_shape_partial(x=(0, 4)) == ([(0, 4), (2, 4)], [(0, 2)], [])
    with mx.np_shape():
        assert layer.infer_shape_partial(x=(-1, 4)) == ([(-1, 4), (2, 4)], [(-1, 2)], [])
        assert layer.infer_shape(x=(0, 4))[1] == [(0, 2)]
    with pytest.warns(UserWarning, match="cannot infer the shapes of x"):
        assert layer.infer_shape() == (None, None, None)


def test_dtypes_are_inferred_in_both_directions():
    graph = sym.exp(sym.var("x")) + sym.var("y").astype("float16")
    assert graph.infer_type_partial() == ([np.float16, None], [np.float16], [])
    assert graph.infer_type(y="int32") == ([np.float16, np.int32], [np.float16], [])


def test_a_conflict_names_the_node_and_its_inputs():
    with pytest.raises(mx.MXNetError) as raised:
        network().infer_shape(data=(4, 5), fullyconnected0_weight=(2, 6))
    assert str(raised.value) == (
        "FullyConnected (node 'fullyconnected0'): weight has shape (2, 6), but needs shape (2, 5).\n"
        "  data: (4, 5)    weight: (2, 6)    bias: unknown"
    )


def test_pickles_hold_json():
    net = network()
    assert pickle.loads(pickle.dumps(net)).tojson() == net.tojson()


def test_a_symbol_has_no_values():
    for use in bool, sym.Symbol.asnumpy:
        with pytest.raises(mx.base.NotImplementedForSymbol, match="not on a Symbol"):
            use(sym.var("x"))


def test_ten_thousand_nodes_need_no_recursion():
    y = sym.var("x")
    for _ in range(10_000):
        y = y + 1
    executor = sym.load_json(y.tojson()).simple_bind(mx.cpu(), x=(2,))
    check(executor.forward(is_train=True)[0], [10_000, 10_000])
    executor.backward(nd.array([2, 3]))
    check(executor.grad_dict["x"], [2, 3])


def test_the_last_operator_can_be_applied_to_other_inputs():
    halves = sym.split(sym.var("x").exp(), num_outputs=2, axis=0)._gen_atomic_symbol()
    first, second = halves(-sym.var("y")).eval(y=mx.nd.array([1, 2]))
    assert (first.asscalar(), second.asscalar()) == (-1, -2)
    with pytest.raises(mx.MXNetError, match="not the result of one operator"):
        sym.var("x")._gen_atomic_symbol()


def test_a_missing_output_suggests_its_likely_name():
    layers = mx.sym.relu(mx.sym.flatten(mx.sym.var("data"), name="features")).get_internals()
    with pytest.raises(ValueError, match=r"nearest names are \['features_output'"):
        layers["features"]
