"""Names that few programs use, and the older paths of common ones."""

import abc
import ctypes
import gzip
import inspect
import pickle
import pkgutil
import struct

import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


@pytest.mark.parametrize(
    ("path", "usual"),
    [
        ("ndarray.ndarray.zeros", nd.zeros),
        ("symbol.symbol.Variable", sym.Variable),
        ("gluon.data.dataloader.DataLoaderV1", mx.gluon.data.DataLoader),
    ],
)
def test_an_older_path(path, usual):
    assert pkgutil.resolve_name(f"mxnet.{path}") is usual


def test_a_symbol_for_a_backend_is_a_copy():
    net = sym.FullyConnected(sym.var("x"), num_hidden=2, name="dense")
    for tuned in net.get_backend_symbol("MKLDNN"), net.optimize_for("default", shape_dict={"x": (1, 3)}):
        assert list(mx.symbol_doc.SymbolDoc.get_output_shape(tuned, x=(1, 3)).values()) == [(1, 2)]
        tuned._set_attr(lr_mult="2")
    assert net.attr("lr_mult") is None
    with pytest.raises(mx.MXNetError, match="TensorRT"):
        net.get_backend_symbol("TensorRT")
    with pytest.raises(mx.MXNetError, match="backward"):
        net.gradient(["x"])


def test_an_executor_group_shares_a_batch():
    module = mx.mod.Module(sym.var("data") * 2, label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (2, 3))])
    assert module._exec_group.decide_slices([mx.io.DataDesc("data", (5, 4), layout="TN")]) == [1]
    assert module._exec_group.slices == [slice(0, 2), slice(2, 4)]


def test_mnist_is_read_from_the_files_that_are_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for stem, label in ("train", 1), ("t10k", 2):
        (tmp_path / f"data/{stem}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + bytes(1568))
        (tmp_path / f"data/{stem}-labels-idx1-ubyte").write_bytes(struct.pack(">2i2b", 2049, 2, label, label))
    train, test = (each.next() for each in mx.test_utils.get_mnist_iterator(2, (784,)))
    assert train.data[0].shape == (2, 784)
    check(train.label[0] * 10 + test.label[0], [12, 12])

    for file in (tmp_path / "data").iterdir():
        (tmp_path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    mnist = mx.test_utils.get_mnist()
    assert (mnist["train_data"].shape, mnist["train_data"].dtype) == ((2, 1, 28, 28), "float32")
    assert mnist["test_label"].tolist() == [2, 2]


def test_the_plain_names_of_base():
    assert (mx.base.mx_uint, mx.base.mx_float_p._type_) == (ctypes.c_uint, ctypes.c_float)
    assert mx.base.KVStoreHandle().value is None
    assert mx.base.__version__ == mx.libinfo.__version__ == mx.__version__ == "1.9.1"


@pytest.mark.parametrize(
    ("call", "function"),
    [(sym.var("x").asnumpy, "asnumpy"), (lambda: nd.zeros((1, 1), stype="csr").reshape(1), "reshape")],
)
def test_a_refusal_can_come_back_from_another_process(call, function):
    with pytest.raises(mx.MXNetError, match=f"^{function} ") as raised:
        call()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.function) == (raised.type, str(raised.value), function)


@pytest.mark.parametrize(
    "namespace",
    [nd, nd.sparse, sym, sym.np, sym.np.random, sym.npx, mx.np, mx.np.linalg, mx.rtc, mx.gluon.model_zoo.vision],
)
def test_generated_functions_pickle_by_name(namespace):
    functions = [value for name, value in vars(namespace).items() if inspect.isfunction(value) and name[0] != "_"]
    assert functions
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_small_helpers():
    @mx.util.set_module("elsewhere")
    class Registry(mx.base.with_metaclass(abc.ABCMeta, dict)):
        pass

    assert (type(Registry), Registry.__module__, Registry(a=1)) == (abc.ABCMeta, "elsewhere", {"a": 1})
    assert list(mx.base.c_array(ctypes.c_int, [1, 2])) == [1, 2]
    assert list(mx.base.c_str_array(["a"])) == [b"a"]
    check(nd.from_dlpack(nd.to_dlpack_for_read(data=nd.ones(2))), [1, 1])
