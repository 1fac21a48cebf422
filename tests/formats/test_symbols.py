import json

import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


def variable(name, **more):
    return {"op": "null", "name": name, "inputs": [], **more}


def document(*nodes, version=10901, **changes):
    stamp = {"attrs": {"mxnet_version": ["int", version]}} if version else {}
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]], **stamp, **changes})


def on_data(op, version=10901, inputs=((0, 0, 0),), **more):
    return document(variable("data"), {"op": op, "name": "layer", "inputs": inputs, **more}, version=version)


def test_what_is_written():
    inputs = [sym.var(name) for name in ("größe", "g", "b", "mean", "var")]
    text = sym.BatchNorm(*inputs, eps=1e-5, name="bn").tojson()
    assert "größe" in text
    assert json.loads(text) == {
        "nodes": [
            *map(variable, ["größe", "g", "b"]),
            variable("mean", attrs={"__init__": '["zero", {}]'}),
            variable("var", attrs={"__init__": '["one", {}]'}),
            {
                "op": "BatchNorm",
                "name": "bn",
                "attrs": {"eps": "1e-05"},
                "inputs": [[0, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 1], [4, 0, 1]],
            },
        ],
        "arg_nodes": [0, 1, 2, 3, 4],
        "node_row_ptr": [0, 1, 2, 3, 4, 5, 8],
        "heads": [[5, 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    }


def test_a_graph_from_before_0_9_is_upgraded():
    notes = {"ctx_group": "stage1", "gamma_lr_mult": "1.5"}
    norm = {"op": "BatchNorm", "name": "bn", "param": {"eps": "0.01"}, "attr": notes, "backward_source_id": -1}
    nodes = *map(variable, ["data", "bn_gamma", "bn_beta"]), {**norm, "inputs": [[0, 0], [1, 0], [2, 0]]}
    loaded = sym.load_json(document(*nodes, version=None))
    attrs = loaded.attr_dict()
    assert loaded.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert (attrs["bn_gamma"]["__lr_mult__"], attrs["bn"]["eps"]) == ("1.5", "0.01")
    assert (attrs["bn_moving_var"]["__ctx_group__"], attrs["bn_moving_var"]["__init__"]) == ("stage1", '["one", {}]')


@pytest.mark.parametrize(("version", "expected"), [(904, [3]), (905, [1, 1])])
def test_axis_minus_one_once_meant_every_axis(version, expected):
    check(
        sym.load_json(on_data("argmax", version, attr={"axis": "-1"})).eval(data=nd.arange(4).reshape(2, 2))[0],
        expected,
    )


def test_old_names_of_operators():
    assert sym.load_json(on_data("_PlusScalar", attr={"scalar": "2"})).eval(data=nd.ones(1))[0].asscalar() == 3
    assert '"_contrib_arange_like"' in sym.load_json(on_data("arange_like")).tojson()


@pytest.mark.parametrize("spelling", ["(1L, 2L)", "(1,2)", "[1, 2]", "( 1, 2, )"])
def test_spellings_of_a_tuple(spelling):
    assert sym.load_json(on_data("sum", attrs={"axis": spelling})).infer_shape(data=(5, 3, 4))[1] == [(5,)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(encoding, tmp_path):
    path = tmp_path / "model-symbol.json"
    path.write_bytes((sym.var("größe").tojson().replace("\n", "\r\n") + "\n\0").encode(encoding))
    assert sym.load(path).list_arguments() == ["größe"]


DAMAGED = {
    "web page": "<html>404</html>",
    "'nodes' is missing": "[1, 2]",
    "nested too deeply": '{"nodes": ' + "[" * 100_000,
    "no operator named 'Moon'": on_data("Moon"),
    "no operator named '_sum_to'": on_data("_sum_to"),
    r"node 1 \('layer'\): sum: axis must be": on_data("sum", attrs={"axis": "len('ab')"}),
    "a_min and a_max must be given": on_data("clip"),
    "refers to node 1": on_data("relu", inputs=[[1, 0, 0]]),
    "refers to node -1": on_data("relu", inputs=[[-1, 0, 0]]),
    "output 7 of 'data'": on_data("relu", inputs=[[0, 7, 0]]),
    "is not an edge": on_data("relu", inputs=["data"]),
    "takes 1 inputs, but has 0": on_data("relu", inputs=[]),
    "takes 1 inputs .* but got 2": on_data("relu", inputs=[[0, 0, 0]] * 2),
    "number of outputs": on_data("split", attrs={"num_outputs": "1000000000"}),
    "no outputs": document(variable("data"), heads=[]),
}


@pytest.mark.parametrize("fault", DAMAGED)
def test_a_damaged_file_is_named_with_its_fault(fault, tmp_path):
    path = tmp_path / "model-symbol.json"
    path.write_text(DAMAGED[fault])
    with pytest.raises(mx.MXNetError, match=rf"model-symbol\.json.*{fault}"):
        sym.load(path)


def test_every_truncation_is_refused():
    text = on_data("relu")
    for size in range(len(text)):
        with pytest.raises(mx.MXNetError, match="not valid symbol JSON"):
            sym.load_json(text[:size])


def test_a_bad_annotation_is_named_when_it_is_used():
    loaded = sym.load_json(document(variable("data", attrs={"__shape__": "(2, x)"})))
    with pytest.raises(mx.MXNetError, match="variable 'data': __shape__ must be"):
        loaded.infer_shape()


@pytest.mark.parametrize("saved_in_np_shape", [False, True])
@pytest.mark.parametrize("loaded_in_np_shape", [False, True])
def test_unknown_sizes_stay_unknown_in_the_other_mode(saved_in_np_shape, loaded_in_np_shape):
    with mx.np_shape(saved_in_np_shape):
        text = (sym.var("w", shape=(2, -1 if saved_in_np_shape else 0)) + sym.var("x")).tojson()
    with mx.np_shape(loaded_in_np_shape):
        assert sym.load_json(text).infer_shape(x=(2, 3))[0] == [(2, 3), (2, 3)]
