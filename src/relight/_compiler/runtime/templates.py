"""Compiling once for many shapes.

When a graph meets a second shape, it is compiled with a `Size` for each axis that has changed. That gives a *template*.
For a later shape, the log of the sizes is replayed. If all its guards hold, no pass runs again: only the plans are made
anew, from the new sizes. If not, that shape gets a template of its own.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan
from relight._core.ops.rules import BoundRule
from relight._core.runtime.steps import picker
from relight._core.types.sizes import Size, SizeLog
from relight._core.types.specs import Spec, TracedSpec

T = TypeVar("T")
_MAX_TEMPLATES = 16
#: A template takes about as long as two compilations. After this many that have served no other shape, only one new
#: shape in `_RETRY` makes another.
_MAX_UNUSED, _RETRY = 6, 16


class Replannable:
    """A part of a compiled graph. For another shape it is copied, and the attributes in `planned` get new sizes."""

    planned: tuple[str, ...] = ()
    #: In such a copy, what gives new sizes to any other object of the template.
    resized: Callable[[Any], Any] | None = None


class _Rebuilder:
    """Makes a nested object again from the registers of a log. The parts that hold no `Size` are shared."""

    def __init__(self, whole: Any) -> None:
        self._values: list[Any] = []
        self._sizes: list[tuple[int, int]] = []
        self._lines: list[tuple[int, Callable[[Sequence[Any]], Any], Callable[[Sequence[Any]], Sequence[Any]]]] = []
        self._seen: dict[int, tuple[Any, int, bool]] = {}
        self._result = self._add(whole)[0]
        del self._seen

    def __call__(self, registers: Sequence[Any]) -> Any:
        values = self._values.copy()
        for place, register in self._sizes:
            values[place] = registers[register]
        for place, build, pick in self._lines:
            values[place] = build(pick(values))
        return values[self._result]

    def _add(self, part: Any) -> tuple[int, bool]:
        """Return the place of a part among the values, and whether it varies."""
        if id(part) not in self._seen:
            build, children = _taken_apart(part)
            found = list(map(self._add, children))
            place, varies = len(self._values), any(varies for _, varies in found)
            self._values.append(None if varies else part)
            if type(part) is Size:
                self._sizes.append((place, part.register))
            elif varies:
                self._lines.append((place, build, picker([each for each, _ in found])))
            self._seen[id(part)] = part, place, varies or type(part) is Size
        return self._seen[id(part)][1:]


def _taken_apart(whole: Any) -> tuple[Callable[[Sequence[Any]], Any], Sequence[Any]]:
    """Return a function that makes an object from a sequence of parts, and this one's parts."""
    kind = type(whole)
    if kind in (tuple, list):
        return kind, whole
    if kind is TracedSpec:
        return lambda parts: Spec(parts[0], whole.dtype, whole.device, whole.stype), [whole.shape]
    if kind is Plan:
        return lambda parts: Plan(*parts), [whole.call, whole.inputs, whole.outputs, whole.mode, whole.epilogue]
    if kind is Call:
        return whole.with_values, list(whole.attrs.values())
    if kind is dict:
        return lambda parts: dict(zip(whole, parts, strict=True)), list(whole.values())
    if isinstance(whole, tuple):
        return kind._make, whole
    if isinstance(whole, Replannable):
        return partial(_copy_with, whole, whole.planned), [getattr(whole, name) for name in whole.planned]
    if kind is BoundRule:
        return partial(_copy_with, whole, ["constants"]), [whole.constants]
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return lambda parts: kind(*parts), [getattr(whole, field.name) for field in dataclasses.fields(kind)]
    return kind, ()


def _copy_with(whole: Any, names: Sequence[str], parts: Sequence[Any]) -> Any:
    twin = object.__new__(type(whole))
    vars(twin).update(vars(whole))
    vars(twin).update(zip(names, parts, strict=True))
    return twin


class _Template(Generic[T]):
    def __init__(self, build: Callable[[Sequence[Spec]], T], specs: Sequence[Spec], axes: Sequence[tuple[int, int]]):
        """`axes` are those that vary, each with the position of its input."""
        self._axes, self._log = axes, SizeLog([specs[position].shape[axis] for position, axis in axes])
        shapes = {position: list(specs[position].shape) for position, _ in axes}
        for (position, axis), size in zip(axes, self._log.inputs, strict=True):
            shapes[position][axis] = size  # type: ignore[call-overload]
        traced = [spec._replace(shape=tuple(shapes[at])) if at in shapes else spec for at, spec in enumerate(specs)]
        try:
            self._rebuild = _Rebuilder(build(traced))
            self._inputs = _Rebuilder(tuple(traced))
        finally:
            self._log.close()
        self._ranks = [(position, len(shape)) for position, shape in shapes.items()]

    def fit(self, specs: tuple[Spec, ...]) -> T | None:
        """Return what `build` would for these specs, if they pass the guards."""
        if any(specs[position].ndim != ndim for position, ndim in self._ranks):
            return None
        registers = self._log.replay([specs[position].shape[axis] for position, axis in self._axes])
        if registers is None or self._inputs(registers) != specs:
            return None
        result: T = self._rebuild(registers)
        if isinstance(result, Replannable):
            result.resized = lambda part: _Rebuilder(part)(registers)
        return result


class Replanner(Generic[T]):
    """Calls `build` for as few of the specs that it is given as it can."""

    def __init__(self, build: Callable[[Sequence[Spec]], T]) -> None:
        self._build = build
        self._last: tuple[Spec, ...] | None = None
        self._axes: frozenset[tuple[int, int]] = frozenset()
        self._templates: list[_Template[T]] = []
        self._unused = 0

    def __call__(self, specs: tuple[Spec, ...]) -> T:
        """Threads may call this at once. At worst one's template is lost."""
        for template in self._templates:
            if (result := template.fit(specs)) is not None:
                self._unused = 0
                return result
        last, self._last = self._last, specs
        changed = [
            (at, old, new) for at, (old, new) in enumerate(zip(last or (), specs, strict=False)) if old is not new
        ]
        if last is None or any(
            old._replace(shape=new.shape) is not new or old.ndim != new.ndim for _, old, new in changed
        ):
            self._axes = frozenset()
            return self._build(specs)
        self._axes |= {(at, axis) for at, a, b in changed for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
        axes = sorted((at, axis) for at, axis in self._axes if axis < specs[at].ndim)
        self._unused += 1
        if axes and (self._unused <= _MAX_UNUSED or self._unused % _RETRY == 0):
            try:
                template = _Template(self._build, specs, axes)
            except Exception:  # The shapes are wrong, which plain sizes will show too, or some code needs an `int`.
                return self._build(specs)
            self._templates = [template, *self._templates[: _MAX_TEMPLATES - 1]]
            if (result := template.fit(specs)) is not None:
                return result
        return self._build(specs)

    def forget(self) -> None:
        """Drop the templates, because `build` has come to do more."""
        self._templates = []
