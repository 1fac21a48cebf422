"""Weights that are updated together, and how they reach the engine's steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mxnet._errors import TypeAssertionError
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index
from relight._engine import Array, dispatch
from relight._engine.operators import UpdateOp


class Batch(NamedTuple):
    """Distinct weights, of any dtypes and on any devices, and all that goes with each.

    Among the settings of a step, a list has a value for each weight.
    """

    indices: Sequence[Index]
    weights: Sequence[NDArray]
    grads: Sequence[NDArray]
    states: Sequence[Any]
    #: The float32 copy of each weight, or None.
    masters: Sequence[NDArray | None]

    def split(self, flags: Sequence[bool], settings: Mapping[str, Any]) -> list[tuple[bool, "Batch", dict[str, Any]]]:
        """Return the weights for which a flag is set and then the others, each with the flag and their settings."""
        if all(flags) or not any(flags):
            return [(flags[0], self, dict(settings))]
        parts = []
        for wanted in True, False:
            positions = [at for at, flag in enumerate(flags) if flag == wanted]
            part = Batch(*[_picked(column, positions) for column in self])
            parts.append((wanted, part, _picked_settings(settings, positions)))
        return parts

    def apply(self, step: UpdateOp, states: Iterable[Sequence[NDArray]], **settings: Any) -> None:
        """Update the weights in place. `states` has a sequence for each kind of state that the step takes."""
        columns = [_handles(step, column) for column in (self.weights, self.grads, *states)]
        masters = [None if master is None else master.handle for master in self.masters]
        if len(columns) != step.width:
            raise ValueError(f"{step.name} needs a state of {step.width - 2} arrays, but got {len(columns) - 2}.")
        specs = {array.spec for column in columns for array in column}
        if len({spec.device for spec in specs}) == 1 and all(map(_is_dense_float, specs)):
            return _apply_to_dense(step, columns, masters, settings)

        by_device: dict[object, list[int]] = {}
        for at, row in enumerate(zip(*columns, strict=True)):
            if all(_is_dense_float(array.spec) for array in row):
                by_device.setdefault(row[0].spec.device, []).append(at)
            else:
                own = {name: value[at] if isinstance(value, list) else value for name, value in settings.items()}
                _apply_to_one(step, row, masters[at], own)
        for positions in by_device.values():
            picked = [_picked(column, positions) for column in columns]
            _apply_to_dense(step, picked, _picked(masters, positions), _picked_settings(settings, positions))

    def state_columns(self) -> Iterable[Sequence[NDArray]]:
        """Return each kind of state, if the weights' states are tuples."""
        return zip(*self.states, strict=True)


def _apply_to_dense(
    step: UpdateOp, columns: list[list[Array]], masters: list[Array | None], settings: dict[str, Any]
) -> None:
    settings.pop("lazy_update", None)  # It concerns only sparse gradients.
    present = [master for master in masters if master is not None]
    if 0 < len(present) < len(masters):  # Those that have one must come first.
        order = sorted(range(len(masters)), key=lambda at: masters[at] is None)
        columns, settings = [_picked(column, order) for column in columns], _picked_settings(settings, order)
    step.apply_to_all(columns, present, settings)


def _apply_to_one(step: UpdateOp, row: Sequence[Array], master: Array | None, settings: dict[str, Any]) -> None:
    weight, grad, *state = row
    if master is None:
        dispatch.invoke(step.bind(**settings), row, [weight])
    else:
        dispatch.invoke(step.bind(**settings), [master, NDArray(grad).astype("float32").handle, *state], [master])
        NDArray(master).copyto(NDArray(weight))


def _handles(step: UpdateOp, arrays: Sequence[NDArray]) -> list[Array]:
    try:
        return [array.handle for array in arrays]
    except AttributeError:
        wrong = next(each for each in arrays if not isinstance(each, NDArray))
        raise TypeAssertionError(
            f"{step.name} takes NDArrays as weights, gradients and states, not {wrong!r:.60}."
        ) from None


def _is_dense_float(spec: Any) -> bool:
    return spec.stype == "default" and spec.dtype.is_float


def _picked(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [values[at] for at in positions]


def _picked_settings(settings: Mapping[str, Any], positions: Sequence[int]) -> dict[str, Any]:
    return {name: _picked(value, positions) if isinstance(value, list) else value for name, value in settings.items()}
