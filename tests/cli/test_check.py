import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from relight._apps.cli.check import calls
from tests.helpers import not_on_windows

OLD_CODE = """\
import mxnet as mx
import numpy as np
from mxnet.contrib import tensorrt as t

open("was_run", "w")
mx.random.seed(np.asscalar(a))
t.set_use_fp16(mx.nd.relu)
"""
REPORT = """\
differs: mxnet.random.seed
  In MXNet:   Its own streams
  In Relight: Other numbers in dropout, on a GPU, and from samplers other than uniform, normal, randint and shuffle
    old.py:6

old.py:6: removed: numpy.asscalar: It was removed. Or use `relight run`.
old.py:7: missing: mxnet.contrib.tensorrt.set_use_fp16: Relight does not support TensorRT. \
Use the original model; hybridizing it fuses its layers.

Checked 3 files: 1 missing, 1 removed, 1 different. `relight run` cures 1.
Nothing was run, so these were not checked:
"""


def test_as_a_process(relight_process, tmp_path):
    (tmp_path / "old.py").write_text(OLD_CODE)
    for name in "mxnet.py", "singa.py":
        (tmp_path / name).write_text('open("was_run", "w")')
    result = relight_process("check", ".")
    assert (result.status, result.out[: len(REPORT)], result.err) == (1, REPORT, "")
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
        "try: import cPickle\nexcept: import pickle",
        "import sys\nif sys.version_info[0] < 3: import urllib2; text = unicode",
        "try: from queue import Empty\nexcept ImportError: from Queue import Empty",
        "try: xrange\nexcept NameError: pass",
        "from functools import reduce\ndef f(long): return reduce(long)",
        "import xml.etree.ElementTree as ET, six; ET.tostring(a); six.iteritems(a); a.dtype.newbyteorder('>')",
        "import numpy as np; np.fromstring(a, sep=' '); np.ptp(a); np.stack([a]); np.array([[1], []], object)",
        "import yaml; yaml.load(a, yaml.SafeLoader); float(a.asnumpy()); int(np.where(a)[0][0])",
        "import mxnet as mx\nctx = mx.gpu() if flag else mx.cpu()\nmx.context.gpu_memory_info(0)",
        "import mxnet as mx\ndef pick(n):\n    if not n: return mx.cpu()\n    return mx.gpu()",
        "import mxnet as mx\n" + "x = x.y\n" * 50 + "x.z",
    ],
)
def test_no_false_alarms(check, code):
    assert check(code) == []


def test_reasons(relight):
    names = "mx.nd.contrib.edge_id, mx.tvmop, mx.base._LIB.MXListAllOpNames, singa.net, time.clock"
    Path("a.py").write_text(f"import mxnet as mx, singa, time\n{names}")
    messages = " ".join(each["message"] for each in relight("check", "a.py", "--json").json["findings"])
    assert all(reason in messages for reason in ["DGL", "TVM", "no C API", "version 1 API", "Write time.perf_counter"])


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


@not_on_windows("control characters in names, or links without a privilege")
def test_which_files_are_read(relight):
    for name in "a/b/\x1b.py", ".git/a.py", "env/pyvenv.cfg", "env/a.py", "empty/a.txt", "script":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("import mxnet.gone")
    Path("a/loop").symlink_to("..")
    lines = relight("check", ".", "script").out.splitlines()
    places = [line.partition(":")[0] for line in lines[: lines.index("")]]
    assert places == ["a/b/\\x1b.py", "script"]
    assert "no Python file" in relight("check", "empty").error


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="older NumPy refuses less")
@pytest.mark.parametrize(
    ("code", "kind", "name", "cure"),
    [
        ("np.fromstring(a, dtype='u1')", "refused", "numpy.fromstring", "relight run"),
        ("a.asnumpy().tostring()", "refused", "tostring", "relight run"),
        ("np.vstack(map(f, a))", "refused", "numpy.vstack", "relight run"),
        ("np.array([[1, 2], [3]])", "refused", "numpy.array", "relight run"),
        ("int(np.where(a)[0])", "refused", "int", "relight run"),
        ("np.lib.pad(a)", "removed", "numpy.lib.pad", "relight run"),
        ("from collections import Mapping", "removed", "collections.Mapping", "relight run"),
        ("import time; time.clock()", "removed", "time.clock", "relight run"),
        ("np.who()", "removed", "numpy.who", None),
        ("from sklearn.datasets import fetch_mldata", "removed", "sklearn.datasets.fetch_mldata", None),
        ("import cPickle as pickle", "removed", "cPickle", None),
        ("xrange(3)", "removed", "xrange", None),
        ("a.iteritems()", "refused", "iteritems", None),
    ],
)
def test_what_other_packages_refuse_and_what_cures_it(relight, code, kind, name, cure):
    Path("a.py").write_text(f"import numpy as np; {code}")
    (finding,) = relight("check", "a.py", "--json").json["findings"]
    assert (finding["kind"], finding["name"], finding["cure"]) == (kind, name, cure)
    assert relight("check", "a.py", "--legacy").status == (0 if cure else 1)


def test_legacy_mode_cures_the_calls_that_check_says_it_does():
    ours = [each for each in calls.REFUSALS if "protobuf" not in each.sample]  # That sample only reads a version.
    program = f"""
import relight; relight.enable_legacy()
from relight._apps.cli.check import calls
print([not calls.fails(each) for each in {[each.sample for each in ours]}])"""
    found = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert found.strip() == str([each.is_cured_by_legacy_mode for each in ours])


@pytest.mark.skipif(mx.context.num_gpus() > 0, reason="needs a machine without a GPU")
def test_a_gpu_that_is_always_asked_for(check):
    code = "import mxnet as mx, singa\nif __name__ == '__main__':\n  mx.gpu(0)\n  singa.device.create_cuda_gpu_on(0)"
    assert check(code) == [(3, "gpu", "gpu"), (4, "gpu", "create_cuda_gpu_on")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "mxnet~=1.7\nmxnet-cu101==1.6\nnumpy<1.20\nnumpy"),
        ("pyproject.toml", "[project]\ndependencies = ['mxnet-cu101==1.6',\n'numpy<1.20']"),
        ("setup.cfg", "[options]\ninstall_requires = mxnet-cu101==1.6\n  numpy<1.20"),
        ("setup.py", "needs = [\n'mxnet-cu101==1.6',\n'numpy<1.20']\nsetup(install_requires=needs)"),
    ],
)
def test_requirements(relight, name, text):
    Path(name).write_text(text)
    result = relight("check", ".", "--json")
    found = [(each["line"], each["name"], each["cure"]) for each in result.json["findings"]]
    assert (result.status, found) == (
        1,
        [(2, "mxnet-cu101==1.6", "relight install"), (3, "numpy<1.20", "relight install")],
    )


def test_saved_models(relight):
    graph = json.loads(mx.sym.relu(mx.sym.var("data"), name="layer").tojson())
    Path("fine-symbol.json").write_text(json.dumps(graph))
    mx.nd.save("fine-0000.params", {})
    Path("settings.json").write_text('{"nodes": 3}')
    graph["nodes"][-1] |= {"op": "Custom", "attrs": {"op_type": "of_the_project"}}
    Path("a-symbol.json").write_text(json.dumps(graph))
    Path("layer.py").write_text("import mxnet as mx\n@mx.operator.register('of_the_project')\nclass Layer: pass")
    assert relight("check", ".").status == 0

    graph["nodes"][-1]["op"] = "HomeMadeLayer"
    Path("net.json").write_text(json.dumps(graph))
    Path("cut-symbol.json").write_text('{"nodes": [')
    Path("net-0000.params").write_text("version https://git-lfs.github.com/spec/v1")
    Path("layer.py").unlink()
    found = {each["file"]: each for each in relight("check", ".", "--json").json["findings"]}
    assert sorted(found) == ["a-symbol.json", "cut-symbol.json", "net-0000.params", "net.json"]
    assert found["net.json"]["name"] == "HomeMadeLayer"
    assert "git lfs pull" in found["net-0000.params"]["message"]


def test_the_verdict_says_what_was_not_seen(relight):
    Path("a.py").write_text("import absent_library, imagesize, json, own")
    Path("own.py").touch()
    Path("op.cu").touch()
    Path("setup.py").write_text("setup(install_requires=read())")
    Path("requirements.txt").write_text("pytest==0.1")
    result = relight("check", ".")
    assert (result.status, result.out.splitlines()[0]) == (0, "Checked 4 files: nothing found.")
    for says in "they are: absent_library.", "imports: imagesize.", "1 requirement", "computed", "op.cu", "Methods":
        assert says in result.out
