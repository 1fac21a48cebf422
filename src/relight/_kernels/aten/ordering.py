"""Sorting and searching with NumPy, which uses vector instructions for them where ATen does not."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.types.dtypes import DType, float16, float32, float64, int32, int64
from relight._core.types.specs import Spec
from relight._kernels.conditions import MAX_KEPT, is_countable
from relight._ops.numpy.reductions import np_argmax, np_argmin
from relight._ops.numpy.statistics import unique
from relight._ops.tensor.histogram import bin_edges, histogram
from relight._ops.tensor.ordering import Returned, argsort, as_indices, sort, topk, topk_outputs
from relight._ops.tensor.reductions import argmax, argmin

_MIN_SIZE, _MIN_LENGTH = 1 << 12, 65
_MAX_THREADS = 8  # NumPy has one thread. With more than these, ATen makes up for its loop by sharing out the rows.
_NUMBERS = float32, float64, int32, int64
_NAN = 0x7F800001  # As an integer, the first float32 beyond infinity.


def _suits(data: Spec, axis: int | None, dtypes: tuple[DType, ...]) -> bool:
    if not (data.dtype in dtypes and data.stype == "default" and data.size >= _MIN_SIZE and is_countable(data)):
        return False
    return axis is None or data.shape[axis] == data.size or torch.get_num_threads() <= _MAX_THREADS


def _keys(data: Tensor) -> Tensor:
    """Return an int32 for each element, in the same order. The zeros are equal, as are all NaNs, which come last."""
    if data.dtype is torch.int32:
        return data
    data = data.float()
    return (data.view(torch.int32) & 0x7FFFFFFF).clamp_max_(_NAN).mul_((data < 0).char().mul_(-2).add_(1))


def _order(data: Tensor, axis: int, is_ascend: bool, k: int = 0) -> Tensor:
    """Return the positions of a stable sort, or its first `k`. They are packed below the keys, to break ties."""
    keys = (_keys(data) if is_ascend else ~_keys(data)).movedim(axis, -1)
    packed = keys.new_empty(keys.shape, dtype=torch.int64).copy_(keys)
    packed.bitwise_left_shift_(32).bitwise_or_(torch.arange(keys.shape[-1]))
    if 0 < k < packed.shape[-1]:
        packed.numpy().partition(k)
        packed = packed[..., :k].contiguous()
    packed.numpy().sort()
    return packed.bitwise_and_(0xFFFFFFFF).movedim(-1, axis)


def _sort_pays(data: Spec, axis: int | None) -> bool:
    return _suits(data, axis, (float16, float32, int32))


@sort.faster(when=_sort_pays)
def _(data: Tensor, *, axis: int | None, is_ascend: bool) -> tuple[Tensor, Tensor]:
    data, axis = (data.flatten(), 0) if axis is None else (data, axis)
    positions = _order(data, axis, is_ascend)
    return data.gather(axis, positions), positions


@argsort.faster(when=_sort_pays)
def _(data: Tensor, *, axis: int | None, is_ascend: bool, dtype: DType) -> Tensor:
    return as_indices(_order(data.flatten() if axis is None else data, axis or 0, is_ascend), dtype, data)


def _partition_pays(data: Spec, axis: int | None, k: int) -> bool:
    if not _sort_pays(data, axis):
        return False
    length = data.size if axis is None else data.shape[axis]
    return k < 1 or k > max(MAX_KEPT, length // 1000)  # A heap, which ATen keeps, is faster for a tiny share.


@topk.faster(when=_partition_pays)
def _(data: Tensor, *, axis: int | None, k: int, ret_typ: Returned, is_ascend: bool, dtype: DType) -> list[Tensor]:
    ranked = data.flatten() if axis is None else data
    positions = _order(ranked, axis or 0, is_ascend, k)
    return topk_outputs(data, ranked.gather(axis or 0, positions), positions, axis, ret_typ, dtype)


@histogram.faster(when=lambda data: _suits(data, None, _NUMBERS))
def _(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: int | None, range: tuple[float, ...] | None
) -> list[Tensor]:
    bins = bin_edges(data, bins, bin_cnt, range)
    ordered, edges = np.sort(data.numpy(), None).astype(np.float64, copy=False), bins.double().numpy()
    before = np.append(ordered.searchsorted(edges[:-1]), ordered.searchsorted(edges[-1], "right"))
    return [torch.from_numpy(np.diff(before)), bins]


def _unique_pays(data: Spec, outs: list[Spec], axis: int | None) -> bool:
    return len(outs) == 1 and axis is None and _suits(data, None, _NUMBERS)


@unique.faster(when=_unique_pays)
def _(data: Tensor) -> list[Tensor]:
    values = data.flatten().numpy()
    ordered = np.sort(values)
    distinct = ordered[np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))]
    if (zero := distinct == 0).any():
        distinct[zero] = values[(values == 0).argmax()]  # It has the sign of the first.
    return [torch.from_numpy(distinct)]


def _search_pays(data: Spec, axis: int | None) -> bool:
    is_last = axis is None or (axis in (-1, data.ndim - 1) and data.size > 1 and data.shape[-1] >= _MIN_LENGTH)
    return is_last and _suits(data, axis, _NUMBERS)


def _search(call: Call, out: Spec, axis: int | None) -> Callable[..., Tensor]:
    find = np.argmin if call.op in (argmin, np_argmin) else np.argmax
    return lambda data: torch.from_numpy(find(data.numpy(), axis, keepdims=True)).view(out.shape).to(out.dtype.torch)


for _op in argmax, argmin, np_argmax, np_argmin:
    _op.faster(when=_search_pays, staged=True)(_search)
