"""Repairs of retired libraries that were built on MXNet, and that today's packages would stop.

No file is changed. `docs/libraries.md` describes them.
"""

import multiprocessing.pool  # noqa: F401 - Sockeye names it without importing it, since MXNet always had.
import sys
from types import ModuleType

from relight._engine import import_hooks, install_legacy

#: These need NumPy 1.23's behaviour, so to import one turns legacy mode on.
_OLD_LIBRARIES = ("gluoncv", "gluoncv2", "gluonnlp", "mxboard", "sockeye")


def _run_in_legacy_mode(run: import_hooks.Step, library: ModuleType) -> None:
    install_legacy()
    run(library)


def _skip_the_torch_check(gluoncv: ModuleType) -> None:
    """GluonCV raises if it finds PyTorch 2, though only `gluoncv.torch` uses it. It carries on if it finds none."""

    def find_none(*versions: str) -> None:
        raise ImportError("GluonCV's PyTorch models need PyTorch 1.")

    vars(gluoncv)["_require_pytorch_version"] = find_none


def install() -> None:
    """Repair the libraries that are already there, one of which may be importing MXNet, and watch for the others."""
    for name in _OLD_LIBRARIES:
        import_hooks.around(name, _run_in_legacy_mode)
        if name in sys.modules:
            install_legacy()
    # If GluonCV is imported first, it has already taken the check from `gluoncv.check` when it imports MXNet.
    for name in "gluoncv", "gluoncv.check":
        import_hooks.after(name, _skip_the_torch_check)
