"""The functions that serve both arrays and symbols, one family to a module. This package exports them all."""

import importlib
import pkgutil

from mxnet.numpy._calls import exported

_functions = exported(*(importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)))
globals().update(_functions)
__all__ = list(_functions)
