"""Trying what is installed. A version number does not show that a package works."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relight._core.types import devices

_PATIENCE = 120  # Seconds.

#: A program for each optional package. Each runs in its own process, since a package that is broken may crash it.
PROGRAMS = {
    "OpenCV": """
import cv2, numpy
encoded = cv2.imencode(".jpg", numpy.zeros((8, 8, 3), "uint8"))[1]
assert cv2.resize(cv2.imdecode(encoded, 1), (4, 2)).shape == (2, 4, 3)
""",
    "ONNX": """
import numpy, onnx.numpy_helper
onnx.checker.check_tensor(onnx.numpy_helper.from_array(numpy.ones(2), "x"))
""",
    "ONNX Runtime": """
import numpy, onnxruntime
assert onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones(2)).numpy().sum() == 2
""",
}


def failure_of(command: Sequence[str], given: str = "") -> str | None:
    """Run a command, and return its last words if it fails."""
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, errors="replace", timeout=_PATIENCE, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"


def failure_of_package(title: str) -> str | None:
    """Try one of `PROGRAMS`. No file in the current folder can pass for the package."""
    return failure_of([sys.executable, "-P", "-c", PROGRAMS[title]])


def faults_of_relight() -> Iterator[str]:
    """Do a little of what every program does, and yield what goes wrong."""
    trials: dict[str, Callable[[Any, str], bool]] = {
        "training a small network": _train,
        "saving a checkpoint and loading it": _save,
        "writing a record file and reading it": _record,
        "loading data in a worker process": _load,
    }
    try:
        importlib.import_module("singa.tensor")
        mx = importlib.import_module("mxnet")
    except Exception as error:
        yield f"mxnet or singa cannot be imported: {error!r}"
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for action, trial in trials.items():
            try:
                if not trial(mx, os.path.join(folder, "trial")):
                    yield f"{action} gave a wrong result."
            except Exception as error:
                yield f"{action} fails: {error!r}"


def _train(mx: Any, prefix: str) -> bool:
    gradients = []
    for context in [mx.cpu(), *map(mx.gpu, range(devices.gpu_count()))]:
        layer = mx.gluon.nn.Conv2D(1, 2, use_bias=False)
        layer.initialize(ctx=context)
        layer.hybridize()
        with mx.autograd.record():
            result = layer(mx.nd.arange(9, ctx=context).reshape(1, 1, 3, 3))
        result.backward()
        gradients.append(layer.weight.grad().asnumpy().ravel())
    return np.allclose(gradients, [8, 12, 20, 24])


def _save(mx: Any, prefix: str) -> bool:
    for value in 1, 2:  # The second save replaces a file.
        mx.model.save_checkpoint(prefix, 0, mx.sym.relu(mx.sym.var("x")), {"x": mx.nd.array([value])}, {})
    return mx.model.load_checkpoint(prefix, 0)[1]["x"].asscalar() == 2


def _record(mx: Any, prefix: str) -> bool:
    writer = mx.recordio.MXIndexedRecordIO(f"{prefix}.idx", f"{prefix}.rec", "w")
    writer.write_idx(7, b"record")
    writer.close()
    return mx.gluon.data.RecordFileDataset(f"{prefix}.rec")[0] == b"record"


def _load(mx: Any, prefix: str) -> bool:
    loader = mx.gluon.data.DataLoader(np.arange(4.0), batch_size=2, num_workers=1, timeout=_PATIENCE)
    return [batch.asnumpy().tolist() for batch in loader] == [[0, 1], [2, 3]]
