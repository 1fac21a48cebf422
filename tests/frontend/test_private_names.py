"""Private names, and names that were imported in passing, on which published programs rely."""

import copy
import ctypes
import importlib
import math
import random

import pytest

import mxnet as mx
from mxnet import _star_imports, nd, sym
from mxnet.base import _LIB, _Null, check_call
from tests.helpers import check


def after_star_import(module, **scope):
    exec(f"from {module} import *", scope)
    return scope


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        ("initializer", "random", mx.random),
        ("initializer", "sqrt", math.sqrt),
        ("initializer", "Xavier", mx.init.Xavier),
        ("image", "random", random),
        ("image", "io", mx.io),
        ("rnn", "DataBatch", mx.io.DataBatch),
        ("module.module", "opt", mx.optimizer),
        ("symbol.symbol", "Variable", sym.var),
        ("numpy.multiarray", "zeros", mx.np.zeros),
        ("test_utils", "mx", mx),
    ],
)
def test_a_star_import_brings_what_it_brought(module, name, value):
    assert after_star_import(f"mxnet.{module}")[name] is value


@pytest.mark.parametrize("module", _star_imports._BROUGHT)
def test_each_listed_name_is_found(module):
    absent = {name for name, value in after_star_import(module).items() if value is None}
    assert absent <= {"cv2", "h5py", "pd", "ss", "stats"}
    assert not hasattr(importlib.import_module(module), "no_such_name")


def test_a_star_import_hides_no_name_with_our_own_imports():
    assert after_star_import("mxnet.autograd", Sequence=1)["Sequence"] == 1
    assert "cv2" not in after_star_import("mxnet.module") and "sys" not in after_star_import("mxnet.io")


def test_null_stands_for_an_argument_that_is_not_given():
    net = sym.Convolution(sym.var("data"), bias=_Null, kernel=(3, 3), num_filter=2, stride=_Null, pad=_Null)
    assert net.infer_shape(data=(1, 1, 5, 5))[1] == [(1, 2, 3, 3)]
    assert "stride" not in net.list_attr()
    x = nd.array([[2, 1], [4, 3]])
    check(nd.sort(x, axis=_Null), [[1, 2], [3, 4]])  # With None, it would sort all four.
    check(nd.sort(x, _Null, False), [[2, 1], [4, 3]])
    assert nd.random.uniform(shape=_Null, dtype=_Null).shape == (1,)
    assert copy.deepcopy(_Null) is _Null and repr(_Null) == "_Null"
    with pytest.raises(mx.MXNetError, match="act_type must be given"):
        nd.Activation(x, act_type=_Null)


def test_rows_are_views():
    x = nd.zeros((3, 2))
    x._at(0)[:], x._slice(2, None)[:] = 1, 2
    check(x, [[1, 1], [0, 0], [2, 2]])


def test_an_executor_group_knows_its_megabytes():
    module = mx.mod.Module(sym.var("data").exp(), label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (1024, 512))], for_training=False)
    assert module._exec_group._total_exec_bytes == 2


def test_the_position_in_a_record_file_is_told_and_moved_as_index_tools_do(tmp_path):
    position = ctypes.c_size_t()
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(b"12345678")
        check_call(_LIB.MXRecordIOWriterTell(writer.handle, ctypes.byref(position)))
        writer.write(b"x")
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "r") as reader:
        check_call(_LIB.MXRecordIOReaderSeek(reader.handle, position))
        assert (position.value, reader.read()) == (16, b"x")
        check_call(_LIB.MXRecordIOReaderTell(reader.handle, ctypes.byref(position)))
    assert position.value == 28
