"""Running a chain of native steps in one call. See native/conv/layer_chain.cc."""

import array
import ctypes
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.plan import Plan
from relight._core.runtime.saved_context import save
from relight._core.types.dtypes import float32
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot
from relight._kernels.conditions import has_native_floats, is_pointwise
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.convolution import is_depthwise, native_layer
from relight._kernels.native.elementwise import fits
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.layers import CHANNELS_LAST, POINTWISE, Descriptions
from relight._kernels.native.pooling import native_pooling, pools_natively
from relight._kernels.native.strides import strides_with_last
from relight._kernels.regions import fused
from relight._ops.internal.casts import gives_int64
from relight._ops.internal.fused import prepared_layer
from relight._ops.nn.pooling import pooling

_ALIGNMENT = 16  # A cache line, in floats.
_MIN_LINES = 4  # For each thread of a band. With fewer, too many lines would be computed twice.


class ChainedLayer(NamedTuple):
    """A step of a chain."""

    plan: Plan
    #: The numbers of its data and of its epilogue's operands. First come the steps' results, and then the inputs.
    reads: tuple[int, ...]
    #: The positions of its prepared weights among those that were gathered, if it has any.
    weights: tuple[int, ...]


@dataclass(frozen=True)
class Layers:
    """Steps whose results, but for the last one's, are read only by each other."""

    steps: tuple[ChainedLayer, ...]


def is_dense_layer(plan: Plan) -> bool:
    """Whether a step is a dense layer, which reads and writes C order."""
    return plan.call.attrs.get("is_dense", False)


def is_native_step(plan: Plan) -> bool:
    """Whether a plan can be a step of a chain."""
    operator, out = plan.call.op, plan.outputs[0]
    if operator not in (prepared_layer, pooling, fused) or not has_native_floats(plan.inputs):
        return False
    if operator is pooling:
        return plan.ask(pools_natively)
    if operator is fused:
        applies = out.ndim == 4 and plan.inputs[0].shape == out.shape and fits(plan.call.attrs["region"])
        return applies and all(_is_never_copied(spec.shape, out.shape, False) for spec in plan.inputs[1:])
    operands = plan.epilogue.inputs[1:] if plan.epilogue else ()
    applies = len(plan.call.attrs["geometry"].kernel) == 2
    return applies and all(_is_never_copied(spec.shape, out.shape, is_dense_layer(plan)) for spec in operands)


def _is_never_copied(operand: Shape, out: Shape, is_dense: bool) -> bool:
    """Whether an expression can surely read an operand where it lies."""
    if is_dense:
        return len(out) <= 2 or operand == out or all(size == 1 for size in operand[:-1])
    return (1, 1, *operand)[-2:] in ((1, 1), out[2:])


class _Step:
    """What the native side needs of a step."""

    def __init__(self, plan: Plan, reads: tuple[int, ...], weights: tuple[int, ...]) -> None:
        data, out, self.plan, self.reads = plan.inputs[0], plan.outputs[0], plan, reads
        self.is_map, self.is_dense = plan.call.op is fused, is_dense_layer(plan)
        if self.is_map:
            epilogue = Epilogue(plan, out.shape, CHANNELS_LAST, out.shape[1], in_registers=False)
            self.function, self.layers = (
                abi.loaded().relight_map,
                Descriptions(data.shape, out.shape, POINTWISE, epilogue),
            )
        elif plan.call.op is pooling:
            self.function, self.layers = plan.ask(native_pooling)
        else:
            self.function, self.layers = native_layer(data, **plan.call.attrs, epilogue=plan.epilogue)
        self.weights, self.operands = weights, reads[1:]
        position = self.layers.epilogue.residual
        self.residual = None if position is None else self.operands[position]
        self.geometry = plan.call.attrs["geometry"] if self.weights and not self.is_dense else None

    def arranged_data(self, data: Tensor) -> Tensor:
        return data.reshape(self.layers.data) if self.is_dense else data


def _chain_kernel(layers: Layers) -> Callable[..., Tensor]:
    library, steps = abi.loaded(), list(itertools.starmap(_Step, layers.steps))
    count, tables = len(steps), dict[Any, tuple[Any, int]]()
    shape, strides, blanks = steps[-1].plan.outputs[0].shape, steps[-1].layers.epilogue.strides, [0] * count
    #: The inputs that are some step's data. They may have any layout.
    data = [step.reads[0] - count for step in steps if step.reads[0] >= count]
    arranging: list[tuple[int, Callable[[Tensor], Tensor]]] = []
    for step in steps:
        arranging += [(step.reads[0] - count, step.arranged_data)] * (step.is_dense and step.reads[0] >= count)
        for position, number in enumerate(step.operands):
            arranging += [(number - count, partial(step.layers.epilogue.arranged, position))] * (number >= count)

    def table_for(tensors: Sequence[Tensor], threads: int) -> tuple[Any, int]:
        """Return the native steps, and the size of their arena. Places are numbers plus one, since place 0 is null."""
        banded = _banded(steps, threads)
        starts, arena_size = _place_in_arena(steps, banded)
        table = (library.ChainedLayer * count)()
        for at, step in enumerate(steps):
            source = step.reads[0]
            given = tensors[source - count].stride() if source >= count else strides_with_last(step.layers.data)
            weights, bias = [number + 1 for number in step.weights] or (0, 0)
            table[at] = library.ChainedLayer(
                run=step.function,
                layer=ctypes.pointer(step.layers[given]),
                data=source + 1,
                weights=weights,
                bias=bias,
                operands=(0 if step.residual is None else step.residual + 1, *[each + 1 for each in step.operands]),
                out=at + 1,
                out_start=starts.get(at, 0),
                chained=at in banded,
            )
        return table, arena_size

    def kernel(weights: Tensor, *inputs: Tensor) -> Tensor:
        tensors = list(inputs)
        for position, arrange in arranging:
            tensors[position] = arrange(tensors[position])
        out, threads = tensors[0].new_empty_strided(shape, strides), torch.get_num_threads()
        key = threads, *[tensors[position].stride() for position in data]
        table, arena_size = tables.get(key) or tables.setdefault(key, table_for(tensors, threads))
        values = array.array("Q", [*blanks, address(out), *map(address, tensors)])
        pointers = values.buffer_info()[0], address(weights, torch.int64)
        abi.check(library.relight_run_layers(table, count, *pointers, arena_size, threads))
        return out

    return kernel


def _banded(steps: Sequence[_Step], threads: int) -> set[int]:
    """Return the steps that hand their output to the next a few lines at a time.

    That is done from an elementwise step to a light layer, and through a depthwise layer with the pointwise ones on
    either side of it.
    """
    readers = Counter(number for step in steps for number in step.reads)
    banded: set[int] = set()
    for at, (step, following) in enumerate(itertools.pairwise(steps)):
        if following.reads[0] != at or readers[at] != 1 or following.geometry is None:
            continue
        batch, _, height, _ = following.plan.outputs[0].shape
        if batch * height < _MIN_LINES * threads:
            continue
        if step.is_map:
            is_linked = _is_light_pointwise(following) or _slides(following)
        elif _slides(following):
            is_linked = _is_light_pointwise(step) and (at - 1 not in banded or steps[at - 1].is_map)
        else:
            is_linked = _slides(step) and _is_light_pointwise(following)
        banded.update([at] * is_linked)
    return banded


def _slides(step: _Step) -> bool:
    """Whether a layer is depthwise, and has no window that lies wholly in padding."""
    geometry = step.geometry
    if geometry is None or not is_depthwise(step.plan.inputs[0].shape[1], step.plan.outputs[0].shape[1], geometry):
        return False
    return geometry.pad[0] <= (geometry.kernel[0] - 1) * geometry.dilate[0]


def _is_light_pointwise(step: _Step) -> bool:
    """Whether a layer mixes each pixel's channels, with weights that are smaller than its two images."""
    if step.geometry is None or not (is_pointwise(step.geometry) and step.geometry.groups == 1):
        return False
    channels, (_, filters, height, width) = step.plan.inputs[0].shape[1], step.plan.outputs[0].shape
    return 1 < channels * filters < height * width * (channels + filters)


def _place_in_arena(steps: Sequence[_Step], banded: set[int]) -> tuple[dict[int, int], int]:
    """Place the whole outputs, but for the last, in the arena, first fit. Return their starts, and its size.

    An output takes the memory of its residual, or of an elementwise step's data, if nothing reads that later. Banded
    steps read their inputs for as long as the last of them writes, so they count as one step.
    """
    ends = [at for at in range(len(steps)) if at not in banded]
    reads = {
        last: [number for step in steps[before + 1 : last + 1] for number in step.reads]
        for before, last in itertools.pairwise([-1, *ends])
    }
    last_reads = {number: at for at in ends for number in reads[at]}
    living: dict[int, tuple[int, int]] = {}
    starts, end = {}, 0
    for at in ends[:-1]:
        living = {number: span for number, span in living.items() if last_reads[number] >= at}
        size = -(-steps[at].plan.outputs[0].size // _ALIGNMENT) * _ALIGNMENT
        reusable = steps[at].reads[0] if steps[at].is_map else steps[at].residual
        if reusable in living and last_reads[reusable] == at and reads[at].count(reusable) == 1:
            start = living.pop(reusable)[0]
        else:
            spans = [(0, 0), *sorted(living.values())]
            start = next((low for (_, low), (high, _) in itertools.pairwise(spans) if high - low >= size), spans[-1][1])
        living[at] = start, start + size
        starts[at], end = start, max(end, start + size)
    return starts, end


def _chain_shape(out: Slot, layers: Layers) -> None:
    out.has_shape(layers.steps[-1].plan.outputs[0].shape)


@op(
    "_gather_weights",
    registered=False,
    shape=lambda data, out: out.has_shape((len(data) + 1,)),
    dtype=gives_int64,
    outputs=["addresses"],
    exact_dtypes=True,
    prepares_weights=True,
)
def gather_weights(*data: Tensor) -> list[Tensor]:
    """Return null, and the address of each prepared weight. A call of a chain is so spared a look at hundreds."""
    addresses = torch.tensor([0, *map(address, data)])
    save(addresses, data)
    return [addresses]


@op(
    "_layers",
    registered=False,
    shape=_chain_shape,
    dtype=lambda out: out.has_dtype(float32),
    exact_dtypes=True,
    fresh=True,
)
def run_layers(weights: Tensor, *data: Tensor, layers: Layers) -> Tensor:
    """Run a chain of steps."""
    return _chain_kernel(layers)(weights, *data)


run_layers.faster(when=lambda: True, staged=True)(_chain_kernel)
