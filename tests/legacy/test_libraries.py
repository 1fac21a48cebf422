"""The repairs of retired libraries, tried on stand-ins that have the same faults."""

import importlib
import runpy
import sys

import pytest

import mxnet as mx
from relight._legacy import imports, protobuf

FILES = {
    "gluoncv/check.py": "def _require_pytorch_version(least, most): raise RuntimeError('Legacy torch')",
    "gluoncv/__init__.py": """
from .check import _require_pytorch_version
import mxnet
try:
    _require_pytorch_version("1.4.0", "2.0.0")
except ImportError:
    found_torch = False
import numpy as np
width = np.int(np.float32([3.5]))
""",
    "sockeye/__init__.py": "",
    "sockeye/data_io.py": """
import mxnet as mx, numpy as np
np.save("state", [mx.nd.ones(size).asnumpy() for size in (2, 3)])
sizes = [mx.nd.from_numpy(each, zero_copy=True).size for each in np.load("state.npy", allow_pickle=True)]
""",
    "mxboard.py": "import numpy as np\nscalar = float(np.array([0.5]))",
    # As protoc 3.5 wrote it, for `message Event { double time = 1; }`.
    "event_pb2.py": r"""
from google.protobuf import descriptor
DESCRIPTOR = descriptor.FileDescriptor(
    name="old_event.proto", package="old", syntax="proto3",
    serialized_pb=b'\n\x0fold_event.proto\x12\x03old"\x15\n\x05Event\x12\x0c\n\x04time\x18\x01 \x01(\x01b\x06proto3')
_EVENT = descriptor.Descriptor("Event", "old.Event", None, None, [], [], [], [], file=DESCRIPTOR)
""",
}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize("first", ["mxnet", "gluoncv"])
def test_gluoncv_in_either_order(python, first):
    assert python(f"import {first}, gluoncv; print(gluoncv.found_torch, gluoncv.width)") == "False 3"


def test_sockeye_saves_buckets_of_two_sizes(python):
    assert python("import sockeye.data_io; print(sockeye.data_io.sizes)") == "[2, 3]"


def test_mxboard_logs_a_scalar(python):
    source = "import mxnet, mxboard, event_pb2; print(event_pb2.Event(time=mxboard.scalar).SerializeToString().hex())"
    assert python(source) == "09000000000000e03f"


def test_a_generated_module_keeps_its_other_errors():
    with pytest.raises(TypeError, match="len"):
        protobuf.run_generated_module(len, mx)


def test_a_changed_module_is_otherwise_imported_as_ever(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "_wrappers", [])
    (tmp_path / "changed.py").write_text("runs = 1")
    for name in "changed", "absent":
        imports.after(name, lambda module: setattr(module, "runs", module.runs + 1))
    assert importlib.util.find_spec("changed").loader.get_source("changed") == "runs = 1"
    module = importlib.reload(importlib.import_module("changed"))
    del sys.modules["changed"]
    assert module.runs == 2 and type(module.__loader__) is type(module.__spec__.loader) is type(pytest.__loader__)
    with pytest.raises(ModuleNotFoundError, match="absent"):
        importlib.import_module("absent")


def test_gluoncv_can_see_which_operators_there_are():
    """It looks in these dicts to choose its R-CNN's graph, so an operator that was made on demand would change that."""
    for space in mx.nd.contrib, mx.sym.contrib:
        assert {"box_encode", "box_decode"} <= vars(space).keys()


def test_contrib_is_imported_after_gluoncv_has_taken_an_operator_away(monkeypatch):
    monkeypatch.delattr(mx.sym.contrib, "box_encode")
    namespace = runpy.run_path(importlib.util.find_spec("mxnet.contrib.symbol").origin)
    assert namespace["box_encode"].__name__ == "box_encode" and namespace["foreach"] is mx.sym.contrib.foreach
