"""What MXNet 2.0 exports. The attributes here are spelled as 2.0.0b1 writes them."""

import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import gluon, nd
from tests.formats.parsers import exported_by_2, written, zip_of

X = np.random.RandomState(0).randn(2, 4, 3, 3).astype("f4")
MASK = np.array([True, False, True])
GAMMA, BETA = np.arange(1, 5, dtype="f4"), np.arange(4, 0, -1, dtype="f4")


def group_norm():
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return normal.reshape(X.shape) * GAMMA[:, None, None] + BETA[:, None, None]


def masked_softmax(temperature):
    weights = np.exp(X / temperature) * MASK
    return weights / weights.sum(-1, keepdims=True)


CASES = [
    ("_npi_sum", "axis=[1] dtype=None initial=None keepdims=0", [X], X.sum(1)),
    ("_npi_transpose", "axes=None", [X], X.T),
    ("_npi_repeats", "axis=0 repeats=[2]", [X], X.repeat(2, 0)),
    ("_npi_pad", "constant_values=2 pad_width=[[1,2]]", [BETA], np.pad(BETA, (1, 2), constant_values=2)),
    ("_npi_around", "decimal=1", [X], X.round(1)),
    ("sort", "axis=-1 is_ascend_s=1", [X], np.sort(X)),
    ("Pooling", "global_pool=1 kernel=[1,1] output_size=None pool_type=avg", [X], X.mean((2, 3), keepdims=True)),
    ("_contrib_AdaptiveAvgPooling2D", "output_size=[1,1] kernel=[]", [X], X.mean((2, 3), keepdims=True)),
    ("_npi_full", "shape=[2] double_value=2.5 int_value=0 uint_value=0 value_type=2", [], np.full(2, 2.5, "f4")),
    ("_npi_linspace", "num=3 start_int=0 stop_int=1 stop_double=0 value_type=0", [], np.array([0, 0.5, 1], "f4")),
    ("Activation", "act_type=mish", [X], X * np.tanh(np.log1p(np.exp(X)))),
    ("Activation", "act_type=log_sigmoid", [X], -np.log1p(np.exp(-X))),
    ("GroupNorm", "eps=1e-05 num_groups=2 output_mean_var=0", [X, GAMMA, BETA], group_norm()),
    ("masked_softmax", "axis=-1 normalize=1 temperature=2", [X, MASK], masked_softmax(2)),
    ("masked_softmax", "axis=-1", [X, MASK & False], X * 0),
    ("masked_log_softmax", "axis=-1", [X, MASK], np.where(MASK, np.log(masked_softmax(1) + ~MASK), -np.inf)),
    ("_npi_triu", "k=1", [X], np.triu(X, 1)),
    ("_npi_tri", "N=2 M=None k=0 dtype=float32", [], np.tri(2, dtype="f4")),
    ("_npi_logical_xor", "", [X.clip(0), MASK], np.logical_xor(X > 0, MASK)),
]


@pytest.mark.parametrize(("operator", "attrs", "inputs", "expected"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_runs_and_is_saved_as_version_1(operator, attrs, inputs, expected):
    with mx.util.np_shape(True):
        loaded = mx.sym.load_json(exported_by_2(operator, attrs, len(inputs)))
        assert loaded.name == "y"
        assert json.loads(loaded.tojson())["attrs"]["mxnet_version"] == ["int", 10901]
        arrays = {f"x{at}": nd.array(each, dtype=each.dtype) for at, each in enumerate(inputs)}
        for graph in loaded, mx.sym.load_json(loaded.tojson()):
            found = graph.eval(**arrays)[0].asnumpy()
            assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("operator", "attrs", "says"),
    [
        ("_npi_repeats", "repeats=[1,2]", "its own number of times"),
        ("Pooling", "kernel=[1,1] other=1", "no attribute 'other'"),
        ("masked_softmax", "", "takes 2 inputs"),
        ("_npi_full", "value_type=3", "no value_type 3"),
        ("_npi_kron", "", "no operator named"),
    ],
)
def test_refusals(operator, attrs, says):
    with pytest.raises(mx.MXNetError, match=says):
        mx.sym.load_json(exported_by_2(operator, attrs, 1))


def npz(**arrays):
    return zip_of({f"{name}.npy": written(np.save, values) for name, values in arrays.items()})


def test_an_export_is_imported_as_a_block(tmp_path):
    (tmp_path / "m.json").write_text(exported_by_2("FullyConnected", "flatten=1 no_bias=1 num_hidden=2", 2))
    (tmp_path / "m.params").write_bytes(npz(**{"arg:x1": np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">f4")}))
    block = gluon.SymbolBlock.imports(str(tmp_path / "m.json"), "x0", str(tmp_path / "m.params"))
    assert block(nd.array([[1, 0, 2]])).asnumpy().tolist() == [[7, 16]]


def test_sparse_arrays_and_bfloat16():
    parts = {"c/data": [5.0], "c/indices": [1], "c/indptr": [0, 0, 1], "c/shape": [2, 2], "c/format": "csr"}
    parts |= {"r/data": [[1.0, 2]], "r/indices": [0], "r/shape": [2, 2], "r/format": "row_sparse"}
    loaded = nd.load_frombuffer(npz(**parts, half=np.array([(0x3FC0,)], [("bfloat16", "<u2")])))
    assert (loaded["c"].stype, loaded["r"].stype) == ("csr", "row_sparse")
    assert_array_equal(loaded["c"].asnumpy(), [[0, 0], [0, 5]])
    assert_array_equal(loaded["r"].asnumpy(), [[1, 2], [0, 0]])
    assert loaded["half"].astype("float32").asscalar() == 1.5
    with pytest.raises(mx.MXNetError, match="'r' is damaged"):
        nd.load_frombuffer(npz(**parts | {"r/indices": [2]}))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: npz(w=np.array([{}])), "holds objects"),
        (lambda: npz(w=np.ones(1, "u2")), "is uint16"),
        (lambda: npz(w=np.ones(9))[:-30], "damaged or cut short"),
        (lambda: zip_of({"w.npy": written(np.save, np.ones(9))[:-1]}), "does not hold the 72 bytes"),
        (lambda: zip_of({"notes.txt": b""}), "zip archive; unpack it first"),
    ],
)
def test_bad_array_files(make, says):
    with pytest.raises(mx.MXNetError, match=says):
        nd.load_frombuffer(make())


def test_a_size_is_judged_before_anything_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "w.params", "w") as archive:
        archive.writestr("w.npy", b"")
        archive.getinfo("w.npy").file_size = 1 << 30
    with pytest.raises(mx.MXNetError, match="far more than real weights"):
        nd.load(str(tmp_path / "w.params"))
