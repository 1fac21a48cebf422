import json
import textwrap
from pathlib import Path

import pytest

OLD_CODE = """\
import mxnet as mx
import numpy as np
from mxnet.contrib import quantization as q

open("was_run", "w")
mx.random.seed(np.int(1))
q.quantize_net(mx.nd.relu)
"""
REPORT = """\
differs: mxnet.random.seed
  In MXNet:   MXNet's streams
  In Relight: The same distributions from other streams, so a seed gives other numbers
    old.py:6

old.py:6: removed: numpy.int: Write int, or use `relight run`.
old.py:7: missing: mxnet.contrib.quantization.quantize_net: Relight does not support int8 quantisation. \
Use the float model that it started from.

Checked 3 files: 1 missing, 1 removed from NumPy, 1 different.
"""


def test_as_a_process(relight_process, tmp_path):
    (tmp_path / "old.py").write_text(OLD_CODE)
    for name in "mxnet.py", "singa.py":
        (tmp_path / name).write_text('open("was_run", "w")')
    result = relight_process("check", ".")
    assert (result.status, result.out, result.err) == (1, REPORT, "")
    assert not (tmp_path / "was_run").exists()
    assert "no file or folder 'absent'" in relight_process("check", "absent").error


@pytest.fixture
def check(relight):
    """Returns the line, the kind and the last part of the name of each finding in some code."""

    def run(code, name="code.py"):
        Path(name).write_bytes(code if isinstance(code, bytes) else textwrap.dedent(code).encode())
        findings = relight("check", name, "--json").json["findings"]
        return [(each["line"], each["kind"], each["name"].rpartition(".")[2]) for each in findings]

    return run


@pytest.mark.parametrize(
    "code",
    [
        "import mxnet; mxnet.nd.gone(1)",
        "import mxnet.ndarray as array; array.contrib.gone.more",
        "from mxnet import nd as array; array.gone",
        "from mxnet.ndarray import gone",
        "import mxnet.gone",
        "import mxnet as mx; a = mx.sym; b = a.contrib; b.gone",
        "import mxnet as mx; api = mx.sym if flag else mx.nd; api.gone",
        "from mxnet.gluon import *; Block.gone",
        "from mxnet import gluon; lambda: [gluon.nn.gone for _ in []]",
        "def hybrid_forward(self, api, x): return api.contrib.gone(x)",
        "def helper(F, x): import mxnet; return F.gone(x)",
        "from singa import tensor; tensor.gone",
        "from mxnet import np; np.gone",
    ],
)
def test_names_are_followed(check, code):
    assert check(code) == [(1, "missing", "gone")]


@pytest.mark.parametrize(
    "code",
    [
        "from mxnet import image\ndef show(image): return image.shape",
        "from mxnet import image\ndef show():\n    image = load()\n    return image.shape",
        "from mxnet import image\nfor image in []: image.shape",
        "from mxnet import image\nimage = image.imread('a')\nimage.shape",
        "import mxnet\nimport torch.nn.functional as F\nF.gone",
        "import mxnet\ndef epipole(F): return F.T.copy(), F.shape",
        "def forward(F, x): return F.gone(x)",
        "from . import mxnet\nmxnet.gone",
        "import mxnet_extras\nmxnet_extras.gone",
        "import mxnet as mx\nif hasattr(mx.nd, 'gone'): mx.nd.gone()",
        "import mxnet as mx\nmx.nd.gone = 1\nmx.nd.gone",
        "try: from mxnet.gone import Metric\nexcept ImportError: from mxnet.metric import EvalMetric as Metric\nMetric",
        "try: from mxnet.metric import EvalMetric\nexcept ImportError: from mxnet.gone import EvalMetric",
        "import mxnet as mx\nmx.nd.NDArray.shape.fget, mx.mod.Module.fit, mx.cpu().gone, mx.__version__.split",
        "import mxnet as mx\nmx.np.sort, mx.sym.BatchNorm(x), 'mx.nd.gone'  # mx.nd.gone",
        "import numpy as np\nnp.float32, np.random.rand, np.lib.stride_tricks, np.ndarray.anything",
        "def hybrid_forward(self, F, x): return F.var('x'), F.array([1]), F.np.ones, F.npx.relu",
        "import mxnet as mx\n" + "x = x.y\n" * 50 + "x.z",
    ],
)
def test_no_false_alarms(check, code):
    assert check(code) == []


def test_reasons(relight):
    names = "mx.nd.contrib.edge_id, mx.tvmop, mx.base._LIB.MXListAllOpNames, singa.net, np.NaN, np.asscalar"
    Path("a.py").write_text(f"import mxnet as mx, numpy as np, singa\n{names}")
    messages = " ".join(each["message"] for each in relight("check", "a.py", "--json").json["findings"])
    assert all(reason in messages for reason in ["DGL", "TVM", "no C API", "version 1 API", "use `relight run`"])


def test_a_difference_alone_is_no_failure(relight, check):
    code = "import mxnet as mx\nmx.sym.BatchNorm(x, fix_gamma=True)\nmx.io.NDArrayIter"
    assert check(code) == [(2, "differs", "BatchNorm"), (3, "differs", "NDArrayIter")]
    assert relight("check", "code.py").status == 0


def test_python_2(check):
    code = """\
        import mxnet as mx
        try:
            print "%d" % (10L,
                          mx.gone)
        except ValueError, error:
            raise TypeError, ur"text"
        if 0777 <> mx.lost: print >>out, "a"
        """
    assert check(code) == [(3, "syntax", ""), (4, "missing", "gone"), (7, "missing", "lost")]


def test_files_that_are_damaged(check):
    assert check(b"import mxnet\n# caf\xe9\nmxnet.gone") == [(1, "syntax", ""), (3, "missing", "gone")]
    assert check(b"# coding: latin-1\nimport mxnet  # caf\xe9") == []
    assert check("import mxnet\nif `a`:\n    mxnet.gone") == [(2, "syntax", ""), (3, "missing", "gone")]
    for garbage in bytes(range(256)), b"(" * 1000, b"a" + b".b()" * 20_000:
        assert {kind for _, kind, _ in check(garbage)} <= {"syntax"}
    assert check("[1]", "broken.ipynb") == [(1, "syntax", "")]


def test_notebooks(relight):
    cells = [
        ("markdown", ["mx.in_prose"]),
        ("code", ["%matplotlib inline\n", "!pip install mxnet\n", "import mxnet as mx"]),
        ("code", "%%bash\necho mx.in_bash"),
        ("code", ["%%time\n", "files = !ls\n", "mx.gone?\n", "mx.gone"]),
    ]
    Path("a.ipynb").write_text(json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in cells]}))
    assert relight("check", ".").out.startswith("a.ipynb:cell 4:4: missing: mxnet.gone: Relight does not have it.\n\n")


def test_which_files_are_read(relight):
    for name in "a/b/\x1b.py", ".git/a.py", "env/pyvenv.cfg", "env/a.py", "empty/a.txt", "script":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("import mxnet.gone")
    Path("a/loop").symlink_to("..")
    places = [line.partition(":")[0] for line in relight("check", ".", "script").out.splitlines()[:-2]]
    assert places == ["a/b/\\x1b.py", "script"]
    assert "no Python file" in relight("check", "empty").error
