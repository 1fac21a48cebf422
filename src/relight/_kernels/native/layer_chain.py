"""Running a sequence of prepared layers in one native call. See native/conv/layer_chain.cc."""

import array
import ctypes
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.plan import Plan
from relight._core.types.dtypes import float32
from relight._kernels.conditions import is_pointwise
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.convolution import is_depthwise, native_layer
from relight._kernels.native.layers import laid_out, strides_with_last
from relight._ops.internal.fused import prepared_layer

_ALIGNMENT = 16  # A cache line, in floats.
_MIN_LINES = 4  # For each thread of a chain. With fewer, too many lines would be computed twice.


class ChainedLayer(NamedTuple):
    """A layer, and the places of its inputs among the sequence's inputs followed by its layers' outputs."""

    plan: Plan
    reads: tuple[int, ...]


def can_join(plan: Plan) -> bool:
    """Whether a step runs a native layer from one image to another."""
    is_native = plan.call.op is prepared_layer and plan.then is not None and plan.outputs[0].dtype is float32
    return is_native and plan.scope["shape"] == plan.scope["image"]


class Layers:
    """Steps whose results, but for the last one's, are read only by each other."""

    def __init__(self, steps: Sequence[ChainedLayer], count: int) -> None:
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
        self._steps, self._layers = steps, [native_layer(plan) for plan, _ in steps]
        self._library = abi.loaded()
        self._tables: dict[Any, tuple[Any, int]] = {}
        self._strides, self._blanks = strides_with_last(self.shape), [0] * (len(steps) - 1)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Return the last layer's result."""
        tensors = list(inputs)
        for place, strides in self._images:
            tensors[place] = laid_out(tensors[place], strides)
        out, threads = tensors[0].new_empty_strided(self.shape, self._strides), torch.get_num_threads()
        key = tensors[0].stride(), threads
        table, arena_size = self._tables.get(key) or self._tables.setdefault(key, self._table(*key))
        values = array.array("Q", [0, *map(address, tensors), *self._blanks, address(out)])
        run = self._library.relight_run_layers
        abi.check(run(table, len(table), values.buffer_info()[0], arena_size, threads))
        return out

    def _table(self, first_strides: tuple[int, ...], threads: int) -> tuple[Any, int]:
        """Return the native steps, and the size of their arena."""
        chained = _chained(self._steps, self._count, threads)
        starts, arena_size = _place_in_arena(self._steps, self._count, chained)
        table = (self._library.ChainedLayer * len(self._steps))()
        for at, ((plan, reads), (function, descriptions)) in enumerate(zip(self._steps, self._layers, strict=True)):
            description = descriptions[strides_with_last(plan.inputs[0].shape) if at else first_strides]
            data, weights, bias, residual = [*(place + 1 for place in reads), 0][:4]
            table[at] = self._library.ChainedLayer(
                run=function,
                layer=ctypes.pointer(description),
                data=data,
                weights=weights,
                bias=bias,
                residual=residual,
                out=self._count + at + 1,
                out_start=starts.get(at, 0),
                chained=at in chained,
            )
        return table, arena_size


def _chained(steps: Sequence[ChainedLayer], count: int, threads: int) -> set[int]:
    """Return the steps that hand their output to the next a few lines at a time.

    A chain is a depthwise layer with the pointwise ones on either side of it.
    """
    readers = Counter(place for step in steps for place in step.reads)
    chained: set[int] = set()
    for at, (step, following) in enumerate(itertools.pairwise(steps)):
        if following.reads[0] == count + at and readers[count + at] == 1:
            opens = at - 1 not in chained and _is_light_pointwise(step.plan) and _slides(following.plan, threads)
            if opens or (_slides(step.plan, threads) and _is_light_pointwise(following.plan)):
                chained.add(at)
    return chained


def _slides(plan: Plan, threads: int) -> bool:
    """Whether a layer is depthwise, has lines enough to share out, and has no window that lies wholly in padding."""
    geometry, (batch, filters, height, _) = plan.scope["geometry"], plan.outputs[0].shape
    return (
        is_depthwise(plan.inputs[0].shape[1], filters, geometry)
        and batch * height >= _MIN_LINES * threads
        and geometry.pad[0] <= (geometry.kernel[0] - 1) * geometry.dilate[0]
    )


def _is_light_pointwise(plan: Plan) -> bool:
    """Whether a layer mixes each pixel's channels, with weights that are smaller than its two images."""
    geometry, channels = plan.scope["geometry"], plan.inputs[0].shape[1]
    _, filters, height, width = plan.outputs[0].shape
    is_light = 1 < channels * filters < height * width * (channels + filters)
    return is_pointwise(geometry) and geometry.groups == 1 and is_light


def _place_in_arena(steps: Sequence[ChainedLayer], count: int, chained: set[int]) -> tuple[dict[int, int], int]:
    """Give each whole output but the last the lowest memory that is free while it lives, or that of a residual it ends.

    A chain reads all that it reads for as long as it writes, so it counts as one step, at the place of its last.
    """
    ends = [at for at in range(len(steps)) if at not in chained]
    reads = {
        last: [place for step in steps[before + 1 : last + 1] for place in step.reads]
        for before, last in itertools.pairwise([-1, *ends])
    }
    last_reads = {place: at for at in ends for place in reads[at]}
    living: dict[int, tuple[int, int]] = {}
    starts, end = {}, 0
    for at in ends[:-1]:
        living = {place: span for place, span in living.items() if last_reads[place] >= at}
        plan, (_, _, _, *residual) = steps[at]
        size = -(-plan.outputs[0].size // _ALIGNMENT) * _ALIGNMENT
        if residual and residual[0] in living and last_reads[residual[0]] == at and reads[at].count(residual[0]) == 1:
            start = living.pop(residual[0])[0]
        else:
            spans = [(0, 0), *sorted(living.values())]
            start = next((low for (_, low), (high, _) in itertools.pairwise(spans) if high - low >= size), spans[-1][1])
        living[count + at] = start, start + size
        starts[at], end = start, max(end, start + size)
    return starts, end


@op("_layers", registered=False, shape=lambda out, layers: out.has_shape(layers.shape), fresh=True)
def run_layers(*data: Tensor, layers: Layers) -> Tensor:
    """Run a sequence of layers."""
    return layers(*data)
