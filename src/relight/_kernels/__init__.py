"""Faster kernels. Each is registered beside a plain one, says when it applies, and is tested against it."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if ".libkernels_" not in _module.name:  # Those are the native libraries.
        importlib.import_module(_module.name)
