"""Relight runs MXNet and SINGA programs and checkpoints on today's Python, NumPy and hardware.

Programs import `mxnet` or `singa`. The functions here are what Relight adds to them. The packages whose names start
with an underscore are the engine behind them: they are private, and change without notice.
"""

import importlib as _importlib
import typing as _typing

from relight import _kernels, _ops  # noqa: F401 - Importing them fills the registry.
from relight._core.runtime import process as _process
from relight._formats import moved_classes as _moved_classes
from relight._legacy import enable_legacy as enable_legacy

__version__ = "0.1.0"

#: The module that defines each public name. They import the front ends, which import this package, so they must wait.
_HOMES = {
    "AnomalyError": "relight._core.types.errors",
    "check_gradients": "relight._apps.tools.gradients",
    "detect_anomaly": "relight._apps.tools.anomalies",
    "to_torch": "relight._apps.tools.torch_modules",
    "to_torch_source": "relight._apps.tools.torch_source",
}

if _typing.TYPE_CHECKING:
    from relight._apps.tools.anomalies import detect_anomaly as detect_anomaly
    from relight._apps.tools.gradients import check_gradients as check_gradients
    from relight._apps.tools.torch_modules import to_torch as to_torch
    from relight._apps.tools.torch_source import to_torch_source as to_torch_source
    from relight._core.types.errors import AnomalyError as AnomalyError
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'relight' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))

    def __dir__():
        return sorted({*globals(), *_HOMES})


_process.prepare()
_moved_classes.install()
