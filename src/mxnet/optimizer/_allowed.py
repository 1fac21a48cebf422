"""What a `.states` file may name.

Data is harmless, but whatever can be called later would let a file choose code to run. So that must be mathematics, an
optimizer or a scheduler, or something that the optimizer being replaced holds already.
"""

import copyreg
import dataclasses
import enum
import functools
import inspect
import operator
import sys
import types
from collections import defaultdict
from typing import Any

import numpy as np

from mxnet.context import Context
from mxnet.lr_scheduler import LRScheduler
from mxnet.ndarray import NDArray
from mxnet.ndarray.sparse import CSRNDArray, RowSparseNDArray
from mxnet.numpy import ndarray
from mxnet.optimizer._base import Optimizer
from relight._engine import FormatError
from relight._engine.formats import Allowed

# Early optimizers were saved with their symbol or all of their parameters, which are of no use here. Newer NumPys save
# the seed of a generator beside its state.
_BYSTANDERS = ("mxnet.gluon.", "mxnet.initializer", "mxnet.symbol", "numpy.random.bit_generator")
_UFUNC_MODULES = "numpy.core._multiarray_umath", "numpy._core._multiarray_umath"
_MATHEMATICS = (
    *(abs, min, max, pow, round, sum, np.mean, np.median, np.sum, np.min, np.max, np.clip, np.interp),
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod pow neg lt le gt ge eq ne".split()),
)


class _Bystander:
    """Takes the place of an object that nothing will look at."""

    def __setstate__(self, state: object) -> None:
        pass


class Finder:
    """Answers `read_pickle` for one file, which is to replace `optimizer`. Without `arrays`, those are skipped."""

    def __init__(self, optimizer: Optimizer, arrays: bool = True) -> None:
        self._arrays = arrays
        #: The functions and classes that the optimizer holds, by id.
        self._held: dict[int, Any] = {}
        #: Its other objects in a pickle's order, by the id of the class or function that a pickle would make them with.
        self._objects: defaultdict[int, list[Any]] = defaultdict(list)
        #: For each name whose objects cannot be read, the optimizer's own that have yet to stand in for one.
        self.stand_ins: dict[str, list[Any]] = {}
        self._survey(optimizer, {})

    def __call__(self, module: str, name: str) -> Allowed | None:
        """Return what the file may do with a name."""
        # Importing a module would run its code, and so might a plain `getattr`.
        found: Any = sys.modules.get("numpy" if module in _UFUNC_MODULES else module)
        for part in name.split("."):
            found = inspect.getattr_static(found, part, None)
        found = found.__func__ if isinstance(found, staticmethod) else found
        own = self._objects.get(id(found), [])
        if any(found is cls for cls in (NDArray, ndarray, CSRNDArray, RowSparseNDArray)):
            return Allowed(blank=functools.partial(found, None) if self._arrays else _Bystander)
        if module.startswith(_BYSTANDERS):
            return Allowed(stand_in=functools.partial(next, iter(own), _Bystander()))
        value = found if id(found) in self._held or _is_mathematics(found) else None
        if isinstance(found, type):
            if issubclass(found, enum.Enum) or (issubclass(found, tuple) and hasattr(found, "_fields")):
                return Allowed(value=value, record=found)
            is_known = issubclass(found, Optimizer | LRScheduler | Context)
            if is_known or (_has_only_attributes(found) and (own or _is_data(found))):
                blank = functools.partial(_base_of(found).__new__, found)
                return Allowed(value=value, blank=blank, methods=is_known or bool(own))
        if own:
            path = f"{module}.{name}"
            return Allowed(value=value, stand_in=lambda: self._next_stand_in(path, own))
        return None if value is None else Allowed(value=value)

    def _next_stand_in(self, path: str, own: list[Any]) -> Any:
        if not (unused := self.stand_ins.setdefault(path, own[::-1])):
            raise FormatError(f"the file has more objects of {path} than the optimizer has to stand in for them.")
        return unused.pop()

    def _survey(self, value: Any, seen: dict[int, Any]) -> None:
        """Go through a value as pickling it would."""
        if id(value) in seen or isinstance(value, NDArray | np.ndarray) or type(value) in (str, bytes, int, float):
            return
        seen[id(value)] = value
        if type(value) in (list, tuple, set, frozenset, dict):
            for part in [each for pair in value.items() for each in pair] if isinstance(value, dict) else value:
                self._survey(part, seen)
            return
        try:
            recipe: Any = "" if isinstance(value, type | types.FunctionType) else value.__reduce_ex__(4)
        except Exception:  # No file can hold it either.
            return
        if isinstance(recipe, str):  # It is pickled by its name.
            self._held[id(value)] = value
            return
        maker, arguments = recipe[:2]
        state, items, pairs = [*recipe[2:], None, None, None][:3]
        if maker is copyreg.__newobj__:  # type: ignore[attr-defined]
            maker, arguments = arguments[0], arguments[1:]
        self._survey(arguments, seen)
        self._objects[id(maker)].append(value)
        self._survey([*(items or ()), *(pairs or ()), state], seen)


def _is_mathematics(found: Any) -> bool:
    is_from_math = isinstance(found, types.BuiltinFunctionType) and found.__module__ == "math"
    return is_from_math or isinstance(found, np.ufunc) or any(found is each for each in _MATHEMATICS)


def _base_of(cls: type) -> Any:
    return next(base for base in (dict, list, object) if issubclass(cls, base))


def _has_only_attributes(cls: Any) -> bool:
    """Whether an instance is no more than its attributes and items, and does nothing when it is dropped."""
    is_pickled_plainly = cls.__reduce_ex__ is object.__reduce_ex__ and cls.__reduce__ is object.__reduce__
    return is_pickled_plainly and cls.__new__ is _base_of(cls).__new__ and not hasattr(cls, "__del__")


def _is_data(cls: type) -> bool:
    """Whether a class is a dataclass or the program's own, whose instances cannot be called or act on loading."""
    if any("__call__" in vars(base) or "__setstate__" in vars(base) for base in cls.__mro__):
        return False
    package, file = cls.__module__.partition(".")[0], getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_library = package in (*sys.stdlib_module_names, "mxnet", "relight", "singa") or "-packages" in file
    return dataclasses.is_dataclass(cls) or not is_library
