"""Legacy mode: NumPy, Python and a few other packages do again what they did when MXNet was retired.

This package imports only the standard library and itself, so `relight run` can load it before the script starts.
Each package is changed when it is imported, since a script may first set variables that libraries read once.

Write `from relight._legacy.MODULE import NAME` here: `from relight._legacy import MODULE` would import `relight`.
"""

import os
from functools import cache
from types import ModuleType

from relight._legacy.imports import after, around
from relight._legacy.names import REMOVED, restore_names
from relight._legacy.protobuf import run_generated_module

#: If this is 1, importing Relight turns legacy mode on.
VARIABLE = "RELIGHT_LEGACY"


def enable_legacy() -> None:
    """Let old code run in this process and its children, as `relight run` does. This cannot be undone.

    NumPy behaves as 1.23 did: a vector of one element is a number, ragged arrays can be made and saved, and `np.float`,
    `np.fromstring` and `tostring` are there. So are `collections.Mapping` and other names that Python has removed.
    """
    os.environ[VARIABLE] = "1"
    install()


@cache
def install() -> None:
    """Turn legacy mode on in this process, for the modules that are there and for those that are yet to be imported."""
    for module in REMOVED:
        after(module, restore_names)
    after("numpy", _restore_numpy)
    around("*_pb2", run_generated_module)


def is_installed() -> bool:
    """Whether legacy mode is on."""
    return install.cache_info().currsize > 0


def _restore_numpy(numpy: ModuleType) -> None:
    from relight._legacy.numpy_behaviour import restore_behaviour

    restore_behaviour()
