"""Turns legacy mode on, without importing NumPy, PyTorch or the rest of Relight."""

import importlib
import importlib.util
import os
import sys


def _load_legacy_mode() -> None:
    """Import the package by its path, since to import `relight` would bring in the engine."""
    path = os.path.join(os.path.dirname(__file__), os.pardir, os.pardir, os.pardir, "_legacy", "__init__.py")
    spec = importlib.util.spec_from_file_location("relight._legacy", os.path.normpath(path))
    assert spec is not None and spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    package.install()


def _step_aside() -> None:
    """Leave the search path as it would have been, and run the `sitecustomize` that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 11):  # noqa: UP036 - The script may start another Python, which has its own packages.
        _load_legacy_mode()
    _step_aside()
