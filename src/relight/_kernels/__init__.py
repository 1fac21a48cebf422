"""Faster kernels. Each is registered beside a plain one, says when it applies, and is tested against it."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("libkernels_"):  # Those are the native libraries.
        importlib.import_module(f"{__name__}.{_module.name}")
