"""The repairs of retired libraries, tried on stand-ins that have the same faults."""

import importlib
import runpy
import sys

import numpy as np
import pytest

import mxnet as mx
from mxnet import _repairs

FILES = {
    "gluoncv/check.py": "def _require_pytorch_version(least, most): raise RuntimeError('Legacy torch')",
    "gluoncv/__init__.py": """
import sys
from .check import _require_pytorch_version
if hasattr(sys, "import_mxnet"):
    sys.import_mxnet()
try:
    _require_pytorch_version("1.4.0", "2.0.0")
except ImportError:
    found_torch = False
""",
    "gluoncv/model_zoo/hrnet.py": "import numpy as np\ndef width(sizes): return np.int(np.sum(sizes))",
    "gluoncv/model_zoo/center_net/target_generator.py": "def kinds(rows): return [int(row) for row in rows]",
    "gluoncv/model_zoo/dla.py": "import numpy as np",
    "sockeye/inference.py": "def score(vector): return float(vector)",
}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith(("gluoncv", "sockeye"))]:
        del sys.modules[name]


def test_gluoncv_is_imported_after_mxnet():
    assert importlib.import_module("gluoncv").found_torch is False


def test_gluoncv_is_imported_first(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [each for each in sys.meta_path if not isinstance(each, _repairs._Finder)])
    with pytest.raises(RuntimeError, match="Legacy torch"):
        importlib.import_module("gluoncv")
    monkeypatch.setattr(sys, "import_mxnet", _repairs.install, raising=False)
    assert importlib.import_module("gluoncv").found_torch is False


def test_only_the_module_that_needs_them_sees_numpys_old_aliases():
    hrnet, dla = (importlib.import_module(f"gluoncv.model_zoo.{name}") for name in ("hrnet", "dla"))
    assert hrnet.width([1.5, 2]) == 3
    assert dla.np is np and "int" not in vars(np)
    assert type(hrnet.__loader__) is type(hrnet.__spec__.loader) is type(dla.__loader__)
    assert importlib.reload(hrnet).width([4]) == 4


def test_center_net_reads_a_column_of_classes():
    targets = importlib.import_module("gluoncv.model_zoo.center_net.target_generator")
    assert targets.kinds(np.float32([[2], [0]])) == targets.kinds([2.5, 0]) == [2, 0]


def test_sockeye_reads_a_score_from_a_vector():
    assert importlib.import_module("sockeye.inference").score(np.float32([0.5])) == 0.5


def test_gluoncv_can_see_which_operators_there_are():
    """It looks in these dicts to choose its R-CNN's graph, so an operator that was made on demand would change that."""
    for space in mx.nd.contrib, mx.sym.contrib:
        assert {"box_encode", "box_decode"} <= vars(space).keys()


def test_a_missing_module_is_still_missing():
    with pytest.raises(ModuleNotFoundError, match=r"gluoncv\.model_zoo\.rcnn"):
        importlib.import_module("gluoncv.model_zoo.rcnn.rpn.anchor")
    assert importlib.util.find_spec("gluoncv.model_zoo.hrnet").loader.get_source("gluoncv.model_zoo.hrnet")


def test_contrib_is_imported_after_gluoncv_has_taken_an_operator_away(monkeypatch):
    monkeypatch.delattr(mx.sym.contrib, "box_encode")
    namespace = runpy.run_path(importlib.util.find_spec("mxnet.contrib.symbol").origin)
    assert namespace["box_encode"].__name__ == "box_encode" and namespace["foreach"] is mx.sym.contrib.foreach
