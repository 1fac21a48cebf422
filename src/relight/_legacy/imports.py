"""Changing a module as it is imported."""

import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Step = Callable[[ModuleType], None]
#: It is given the step that runs the module's code, and the module.
Wrapper = Callable[[Step, ModuleType], None]

_wrappers: list[tuple[str, Wrapper]] = []


def around(pattern: str, wrapper: Wrapper) -> None:
    """Let `wrapper` run each module that is imported from now on, and whose name matches."""
    _wrappers.append((pattern, wrapper))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def after(name: str, change: Step) -> None:
    """Change a module once its code has run, or at once if it is there already."""

    def run_and_change(run: Step, module: ModuleType) -> None:
        run(module)
        change(module)

    around(name, run_and_change)
    if module := sys.modules.get(name):
        change(module)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, wrappers: list[Wrapper]) -> None:
        self._spec, self._loader, self._wrappers = spec, spec.loader, wrappers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        module.__loader__ = self._spec.loader = self._loader
        run: Step = self._loader.exec_module
        for wrapper in self._wrappers:
            run = partial(wrapper, run)
        run(module)


class _Finder:
    """Lets the other finders find the modules that have wrappers, and passes over every other import."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (wrappers := [wrapper for pattern, wrapper in _wrappers if fnmatchcase(name, pattern)]):
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec, wrappers)  # type: ignore[assignment]
                return spec
        return None


_FINDER = _Finder()
