import subprocess
import sys

# Each module is the first to be named in a process of its own, since they import each other.
PROGRAM = """
import os, sys
import mxnet as mx

assert not {"mxnet.module", "mxnet.io", "mxnet.contrib", "mxnet.gluon.data"} & sys.modules.keys()
assert "multiprocessing.pool" in sys.modules  # Sockeye counts on it.
assert {"mod", "nd", "test_utils"} <= set(dir(mx)) and not hasattr(mx, "modules")
for package in mx, mx.gluon:
    for name in set(dir(package)) - vars(package).keys():
        if not os.fork():
            assert getattr(package, name).__name__.startswith(package.__name__)
            os._exit(0)
        assert os.wait()[1] == 0, name

from mxnet import *
import mxnet.visualization
assert mod is module is mx.mod and viz is mxnet.visualization and nd is mx.nd
"""


def test_modules_that_load_on_demand_can_be_named_in_every_way():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
