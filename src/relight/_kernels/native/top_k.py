"""The native float32 `topk`, for a small `k`."""

import torch
from torch import Tensor

from relight._core.types.dtypes import DType
from relight._kernels.conditions import MAX_KEPT, has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._ops.tensor.ordering import Returned, topk, topk_outputs


@topk.faster(when=lambda data, k: 0 < k <= MAX_KEPT and data.ndim > 0 and has_native_floats([data]))
def _(data: Tensor, *, axis: int | None, k: int, ret_typ: Returned, is_ascend: bool, dtype: DType) -> list[Tensor]:
    is_last = axis is None or axis in (-1, data.ndim - 1)
    rows = (data.flatten() if axis is None else data if is_last else data.movedim(axis, -1)).contiguous()
    values = rows.new_empty((*rows.shape[:-1], k))
    positions = torch.empty_like(values, dtype=torch.int64)
    pointers = *addresses(rows, values), address(positions, torch.int64)
    abi.loaded().relight_top_k(values.numel() // k, rows.shape[-1], k, is_ascend, *pointers, torch.get_num_threads())
    if axis is not None and not is_last:
        values, positions = values.movedim(-1, axis), positions.movedim(-1, axis)
    return topk_outputs(data, values, positions, axis, ret_typ, dtype)
