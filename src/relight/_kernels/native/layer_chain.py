"""Running a chain of native steps in one call. See native/conv/layer_chain.cc."""

import array
import ctypes
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.plan import Plan
from relight._core.runtime.saved_context import save
from relight._core.types.dtypes import BY_TORCH
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec
from relight._kernels.conditions import has_native_floats_or_bytes, is_pointwise
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.byte_pooling import native_byte_pooling, pool_bytes
from relight._kernels.native.convolution import is_depthwise, native_layer
from relight._kernels.native.elementwise import fits
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.layers import CHANNELS_LAST, POINTWISE, Descriptions
from relight._kernels.native.pooling import native_pooling, pools_natively
from relight._kernels.native.strides import laid_out, strides_with_last
from relight._kernels.regions import fused
from relight._ops.internal.casts import gives_int64
from relight._ops.internal.fused import Picks, prepared_layer, take_channels
from relight._ops.nn.pooling import pooling

_ALIGNMENT = 16  # A cache line, in floats.
_MAX_LIGHT_WEIGHTS = 1 << 17  # They must stay in the cache from one band to the next.
_MIN_LINES = 4  # For each thread of a band. With fewer, too many lines would be computed twice.


class ChainedLayer(NamedTuple):
    """A step of a chain."""

    plan: Plan
    #: The numbers of its images and of its epilogue's operands. First come the steps' results, and then the inputs.
    #: An operand that is prepared has its position among the gathered weights, as `~position`.
    reads: tuple[int, ...]
    #: The positions of its prepared weights among those that were gathered, if it has any.
    weights: tuple[int, ...]


@dataclass(frozen=True)
class Layers:
    """Steps, and the numbers of those whose results are read by more than other steps."""

    steps: tuple[ChainedLayer, ...]
    outputs: tuple[int, ...]


def is_dense_layer(plan: Plan) -> bool:
    """Whether a step is a dense layer, which reads and writes C order."""
    return plan.call.attrs.get("method") == "dense"


def is_native_step(plan: Plan) -> bool:
    """Whether a plan can be a step of a chain."""
    operator, out = plan.call.op, plan.outputs[0]
    if operator not in (prepared_layer, pooling, pool_bytes, fused, take_channels) or not has_native_floats_or_bytes(
        plan.inputs
    ):
        return False
    if operator in (pooling, pool_bytes):
        return operator is pool_bytes or plan.ask(pools_natively)
    if operator is fused:
        applies = out.ndim == 4 and plan.inputs[0].shape == out.shape and fits(plan.call.attrs["region"])
        return applies and all(_is_never_copied(spec.shape, out.shape, False) for spec in plan.inputs[1:])
    operands = plan.epilogue.inputs[1:] if plan.epilogue else ()
    applies = operator is take_channels or len(plan.call.attrs["geometry"].kernel) == 2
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
        self.takes_channels = plan.call.op is take_channels
        if self.is_map or self.takes_channels:
            region = plan if self.is_map else plan.epilogue
            epilogue = Epilogue(region, out.shape, CHANNELS_LAST, out.shape[1], in_registers=False, data=data.dtype)
            self.function = abi.loaded().relight_map if self.is_map else None
            self.layers = Descriptions(data.shape, out.shape, POINTWISE, epilogue)
        elif plan.call.op in (pooling, pool_bytes):
            self.function, self.layers = plan.ask(native_pooling if plan.call.op is pooling else native_byte_pooling)
        else:
            self.function, self.layers = native_layer(data, **plan.call.attrs, epilogue=plan.epilogue)
        count = len(plan.inputs) if self.takes_channels else 1
        self.weights, self.images, self.operands = weights, reads[:count], reads[count:]
        position = self.layers.epilogue.residual
        self.residual = None if position is None else self.operands[position]
        self.geometry = plan.call.attrs["geometry"] if plan.call.attrs.get("method") == "direct" else None

    def arrangers(self) -> list[tuple[int, Callable[[Tensor], Tensor]]]:
        """Return what puts each value that it reads as it must lie, if that comes from outside the chain."""
        found = [(number, partial(self.layers.epilogue.arranged, at)) for at, number in enumerate(self.operands)]
        if self.is_dense:
            return [*found, (self.reads[0], partial(Tensor.reshape, shape=self.layers.data))]
        images = zip(self.images if self.takes_channels else (), self.plan.inputs, strict=False)
        return [*found, *[(at, partial(laid_out, strides=strides_with_last(spec.shape))) for at, spec in images]]

    def described(self, at: int, strides: Shape) -> dict[str, Any]:
        """Return most fields of the native struct. Places are numbers plus one, since place 0 is null."""
        weights, bias = [number + 1 for number in self.weights] or (0, 0)
        operands = tuple([0 if each is None else each + (each >= 0) for each in (self.residual, *self.operands)])
        fields = {"data": self.reads[0] + 1, "weights": weights, "bias": bias, "operands": operands, "out": at + 1}
        runs = (
            _runs(self.plan.call.attrs["picks"], self.images, self._widths(), abi.loaded().ChannelRun)
            if self.takes_channels
            else None
        )
        run = self.function or type(abi.loaded().relight_map)()
        return fields | {
            "run": run,
            "layer": ctypes.pointer(self.layers[strides]),
            "runs": runs,
            "run_count": len(runs or ()),
        }

    def _widths(self) -> Shape:
        return tuple([spec.shape[1] for spec in self.plan.inputs])


@lru_cache(1024)
def _runs(picks: Picks, images: tuple[int, ...], widths: Shape, run: Any) -> Any:
    """Return an array of the struct `run` that copies the picked channels, from the values that are `images`."""
    places, starts = picks.as_array(), np.cumsum([0, *widths])
    sources = np.searchsorted(starts, places, "right") - 1
    breaks = [0, *(np.flatnonzero((np.diff(places) != 1) | (np.diff(sources) != 0)) + 1).tolist(), len(places)]
    runs = [
        run(source=images[at] + 1, pitch=widths[at], first=places[begin] - starts[at], to=begin, count=end - begin)
        for begin, end in itertools.pairwise(breaks)
        for at in [sources[begin]]
    ]
    return (run * len(runs))(*runs)


def _chain_kernel(layers: Layers, inputs: Sequence[Spec]) -> Callable[..., list[Tensor]]:
    library, steps = abi.loaded(), list(itertools.starmap(_Step, layers.steps))
    count, tables = len(steps), dict[Any, tuple[Any, int]]()
    has_weights = any(step.weights or min(step.reads) < 0 for step in steps)
    outputs = [
        (at + 1, steps[at].plan.outputs[0].shape, steps[at].layers.epilogue.strides, steps[at].layers.epilogue.dtype)
        for at in layers.outputs
    ]
    dtypes = [spec.dtype.torch for spec in inputs]
    #: The inputs that are some step's data, and may have any layout.
    data = [step.reads[0] - count for step in steps if step.reads[0] >= count]
    arranging = [(number - count, arrange) for step in steps for number, arrange in step.arrangers() if number >= count]
    blanks = array.array("Q", [0] * (count + 1))

    def table_for(tensors: Sequence[Tensor], threads: int) -> tuple[Any, int]:
        """Return the native steps, and the size of their arena."""
        banded = _banded(steps, layers.outputs, threads)
        starts, arena_size = _place_in_arena(steps, layers.outputs, banded)
        table = (library.ChainedLayer * count)()
        for at, step in enumerate(steps):
            source = step.reads[0]
            given = tensors[source - count].stride() if source >= count else strides_with_last(step.layers.data)
            table[at] = library.ChainedLayer(
                **step.described(at, given), out_start=starts.get(at, 0), chained=at in banded
            )
        return table, arena_size

    def kernel(*given: Tensor) -> list[Tensor]:
        tensors, threads, values, results = list(given), torch.get_num_threads(), blanks[:], []
        weights = address(tensors.pop(), torch.int64) if has_weights else blanks.buffer_info()[0]
        for position, arrange in arranging:
            tensors[position] = arrange(tensors[position])
        key = threads, *[tensors[position].stride() for position in data]
        table, arena_size = tables.get(key) or tables.setdefault(key, table_for(tensors, threads))
        values.extend(map(address, tensors, dtypes))
        for place, shape, strides, dtype in outputs:
            results.append(out := tensors[0].new_empty_strided(shape, strides, dtype=dtype))
            values[place] = out.data_ptr()
        abi.check(library.relight_run_layers(table, count, values.buffer_info()[0], weights, arena_size, threads))
        return results

    return kernel


def _banded(steps: Sequence[_Step], outputs: Sequence[int], threads: int) -> set[int]:
    """Return the steps that hand their output to the next a few lines at a time.

    That is done from an elementwise step to a light layer, and through a depthwise layer with the pointwise ones on
    either side of it.
    """
    readers = Counter([*outputs, *(number for step in steps for number in step.reads)])
    banded: set[int] = set()
    for at, (step, following) in enumerate(itertools.pairwise(steps)):
        if following.reads[0] != at or readers[at] != 1 or following.geometry is None:
            continue
        batch, _, height, _ = following.plan.outputs[0].shape
        if batch * height < _MIN_LINES * threads:
            continue
        if step.is_map or step.takes_channels:
            is_linked = _is_light_pointwise(following) or _slides(following)
        elif _slides(following):
            is_linked = _is_light_pointwise(step) and (at - 1 not in banded or not steps[at - 1].weights)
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
    return 1 < channels * filters <= _MAX_LIGHT_WEIGHTS and channels * filters < height * width * (channels + filters)


def _place_in_arena(steps: Sequence[_Step], outputs: Sequence[int], banded: set[int]) -> tuple[dict[int, int], int]:
    """Place the whole results that are no outputs in the arena, first fit. Return their starts, and its size.

    A result takes the memory of its residual, or of an elementwise step's data, if nothing reads that later. Banded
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
    for at in sorted(set(ends).difference(outputs)):
        living = {number: span for number, span in living.items() if last_reads[number] >= at}
        out = steps[at].plan.outputs[0]
        size = -(-out.nbytes // (4 * _ALIGNMENT)) * _ALIGNMENT
        reusable = steps[at].reads[0] if steps[at].is_map else steps[at].residual
        is_free = reusable in living and last_reads[reusable] == at and reads[at].count(reusable) == 1
        if reusable is not None and is_free and steps[reusable].plan.outputs[0].nbytes == out.nbytes:
            start = living.pop(reusable)[0]
        else:
            spans = [(0, 0), *sorted(living.values())]
            start = next((low for (_, low), (high, _) in itertools.pairwise(spans) if high - low >= size), spans[-1][1])
        living[at] = start, start + size
        starts[at], end = start, max(end, start + size)
    return starts, end


def _chain_shape(outs: list[Slot], layers: Layers) -> None:
    for out, number in zip(outs, layers.outputs, strict=True):
        out.has_shape(layers.steps[number].plan.outputs[0].shape)


def _chain_dtype(outs: list[Slot], layers: Layers) -> None:
    for out, number in zip(outs, layers.outputs, strict=True):
        out.has_dtype(layers.steps[number].plan.outputs[0].dtype)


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
    dtype=_chain_dtype,
    outputs=lambda layers: numbered_outputs(len(layers.outputs)),
    exact_dtypes=True,
    fresh=True,
)
def run_layers(*data: Tensor, layers: Layers) -> list[Tensor]:
    """Run a chain of steps. If they have weights, the last input is what `gather_weights` made of those."""
    return _chain_kernel(layers, [Spec(tuple(each.shape), BY_TORCH[each.dtype]) for each in data])(*data)


run_layers.faster(when=lambda: True, staged=True)(_chain_kernel)
