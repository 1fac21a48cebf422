"""Relight runs MXNet and SINGA programs and checkpoints on today's Python, NumPy and hardware.

Programs import `mxnet` or `singa`. The packages here whose names start with an underscore are the engine
behind them: they are private, and change without notice.
"""

from relight import _kernels, _ops  # noqa: F401 - Importing them fills the registry.
from relight._core import process as _process

__version__ = "0.1.0"

_process.prepare()
