"""Running a sequence of prepared layers in one native call. See native/sequence.cc."""

import array
import ctypes
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.dtypes import float32
from relight._core.operator import op
from relight._core.plan import Plan
from relight._kernels import native
from relight._kernels.convolution import native_layer
from relight._kernels.layers import laid_out, strides_with_last
from relight._ops.fused import prepared_layer

_ALIGNMENT = 16  # A cache line, in floats.


class Step(NamedTuple):
    """A layer, and the places of its inputs among the sequence's inputs followed by its layers' outputs."""

    plan: Plan
    reads: tuple[int, ...]


class _Step(ctypes.Structure):
    """Mirrors `Step` in native/sequence.cc."""

    _fields_ = (("addresses", ctypes.c_void_p * 2), ("places", ctypes.c_int64 * 6))


def can_join(plan: Plan) -> bool:
    """Whether a step runs a native layer from one image to another."""
    is_native = plan.call.op is prepared_layer and plan.then is not None and plan.outputs[0].dtype is float32
    return is_native and plan.scope["shape"] == plan.scope["image"]


class Layers:
    """Steps whose results, but for the last one's, are read only by each other."""

    def __init__(self, steps: Sequence[Step], count: int) -> None:
        """`count` is the number of inputs. The first is the first layer's data, which may have any layout."""
        self.shape, self._count = steps[-1].plan.outputs[0].shape, count
        images = {
            place: spec for plan, reads in steps for place, spec in zip(reads[::3], plan.inputs[::3], strict=True)
        }
        first_is_shared = sum(reads.count(0) for _, reads in steps) > 1
        self._images = [
            (place, strides_with_last(spec.shape))
            for place, spec in images.items()
            if (place or first_is_shared) and place < count
        ]
        self._starts, self._arena_size = _place_in_arena(steps, count)
        self._steps, self._layers = steps, [native_layer(plan) for plan, _ in steps]
        self._tables: dict[Any, Any] = {}
        self._strides, self._blanks = strides_with_last(self.shape), [0] * (len(steps) - 1)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Return the last layer's result."""
        tensors = list(inputs)
        for place, strides in self._images:
            tensors[place] = laid_out(tensors[place], strides)
        out, strides = tensors[0].new_empty_strided(self.shape, self._strides), tensors[0].stride()
        table = self._tables.get(strides) or self._tables.setdefault(strides, self._table(strides))
        values = array.array("Q", [0, *map(Tensor.data_ptr, tensors), *self._blanks, out.data_ptr()])
        run = native.loaded().relight_run_layers
        native.check(run(table, len(table), values.buffer_info()[0], self._arena_size, torch.get_num_threads()))
        return out

    def _table(self, first_strides: tuple[int, ...]) -> Any:
        table = (_Step * len(self._steps))()
        for at, ((plan, reads), (function, descriptions)) in enumerate(zip(self._steps, self._layers, strict=True)):
            description = descriptions[strides_with_last(plan.inputs[0].shape) if at else first_strides]
            addresses = tuple(ctypes.cast(each, ctypes.c_void_p).value for each in (function, description))
            places = [*(place + 1 for place in reads), 0][:4]
            table[at] = _Step(addresses, (*places, self._count + at + 1, self._starts[at]))
        return table


def _place_in_arena(steps: Sequence[Step], count: int) -> tuple[list[int], int]:
    """Give each output the lowest memory that is free while it lives, or that of a residual which it ends."""
    last_reads = {place: at for at, step in enumerate(steps) for place in step.reads}
    living: dict[int, tuple[int, int]] = {}
    starts, end = [], 0
    for at, (plan, (data, _, _, *residual)) in enumerate(steps[:-1]):
        living = {place: span for place, span in living.items() if last_reads[place] >= at}
        size = -(-plan.outputs[0].size // _ALIGNMENT) * _ALIGNMENT
        if residual and residual[0] in living and last_reads[residual[0]] == at and residual[0] != data:
            start = living.pop(residual[0])[0]
        else:
            spans = [(0, 0), *sorted(living.values())]
            start = next((low for (_, low), (high, _) in itertools.pairwise(spans) if high - low >= size), spans[-1][1])
        living[count + at] = start, start + size
        starts.append(start)
        end = max(end, start + size)
    return [*starts, 0], end


@op("_layers", registered=False, shape=lambda out, layers: out.has_shape(layers.shape), fresh=True)
def run_layers(*data: Tensor, layers: Layers) -> Tensor:
    """Run a sequence of layers."""
    return layers(*data)
