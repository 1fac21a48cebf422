"""Repairs of retired libraries that were built on MXNet, and that today's PyTorch, NumPy or Pillow would stop.

A repair rebinds a global of one module of the library, once that module has been imported. No file is changed, and no
other code sees a difference: `torch.__version__` stays true, and `numpy` gains no name. `docs/libraries.md` lists them.
"""

import multiprocessing.pool  # noqa: F401 - Sockeye names it without importing it, since MXNet always had.
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

Repair = Callable[[ModuleType], None]


def _skip_the_torch_check(gluoncv: ModuleType) -> None:
    """GluonCV raises if it finds PyTorch 2, though only `gluoncv.torch` uses it. It carries on if it finds none."""

    def find_none(*versions: str) -> None:
        raise ImportError("GluonCV's PyTorch models need PyTorch 1.")

    vars(gluoncv)["_require_pytorch_version"] = find_none


def _let_take_vectors(kind: type) -> Repair:
    """Return a repair for a module that calls `int` or `float` on vectors of one element, which NumPy 2.4 refuses."""

    def repair(module: ModuleType) -> None:
        vars(module)[kind.__name__] = lambda value: kind(value.item() if isinstance(value, np.ndarray) else value)

    return repair


def _restore(imported_as: str, **names: Any) -> Repair:
    """Return a repair that gives `names` back to a module that the library imports, in the library's eyes only."""

    def repair(module: ModuleType) -> None:
        if imported := vars(module).get(imported_as):
            view = vars(module)[imported_as] = ModuleType(imported.__name__)
            vars(view).update(names, __getattr__=partial(getattr, imported))

    return repair


_restore_aliases = _restore("np", float=float, int=int)  # Removed in NumPy 1.24.

_REPAIRS: dict[str, Repair] = {
    # If GluonCV is imported first, it has already taken the check from `gluoncv.check` when it imports MXNet.
    "gluoncv": _skip_the_torch_check,
    "gluoncv.check": _skip_the_torch_check,
    "gluoncv.data.kitti.kitti_utils": _restore_aliases,
    "gluoncv.data.kitti.mono_dataset": _restore("Image", ANTIALIAS=1),  # `LANCZOS`, its only name since Pillow 10.
    "gluoncv.data.transforms.track": _restore_aliases,
    "gluoncv.model_zoo.center_net.target_generator": _let_take_vectors(int),
    "gluoncv.model_zoo.hrnet": _restore_aliases,
    "gluoncv.model_zoo.rcnn.rpn.anchor": _restore_aliases,
    "gluoncv.utils.data.tracking": _restore_aliases,
    "gluoncv.utils.metrics.coco_detection": _restore_aliases,
    "gluoncv2.models.ntsnet_cub": _restore_aliases,
    "gluoncv2.models.regnet": _restore_aliases,
    "gluoncv2.models.regnetv": _restore_aliases,
    "sockeye.inference": _let_take_vectors(float),
}


class _RepairingLoader:
    """Stands in for a module's loader until the module runs, and repairs it afterwards."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _REPAIRS[self._spec.name](module)


class _Finder:
    """Lets the other finders find the modules that need a repair, and passes over every other import."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _REPAIRS:
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, _Finder) and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _RepairingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    """Repair the modules that are already there, one of which may be importing MXNet, and watch for the others."""
    for name in _REPAIRS.keys() & sys.modules.keys():
        _REPAIRS[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
