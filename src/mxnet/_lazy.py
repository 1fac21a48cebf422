"""Submodules that are imported when they are first named, so that a program pays only for those that it uses."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from mxnet.base import _missing_attribute


def on_demand(package: str, submodules: str, **aliases: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `submodules` are separated by spaces."""
    waiting = {name: name for name in submodules.split()} | aliases
    namespace, explain = vars(sys.modules[package]), _missing_attribute(package)

    def names() -> list[str]:
        return sorted({*namespace, *waiting})

    def load(name: str) -> Any:
        if name == "__all__":  # Without it, `import *` would take only what has been imported so far.
            return [each for each in names() if not each.startswith("_")]
        if name not in waiting:
            return explain(name)
        return namespace.setdefault(name, importlib.import_module(f"{package}.{waiting[name]}"))

    return load, names


def with_hidden(fallback: Callable[[str], Any], /, **values: Any) -> Callable[[str], Any]:
    """Return a module's `__getattr__` that also gives these values, which a star import does not see."""
    return lambda name: values[name] if name in values else fallback(name)
