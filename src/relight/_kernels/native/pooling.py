"""Native pooling of the channels-last images inside a compiled graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from relight._core.ops.operator import Activation
from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.layers import Descriptions
from relight._ops.nn.convolution import Geometry
from relight._ops.nn.pooling import Pool, pool_tensor, pooling

_MAX_TERMS = 1024  # A window is summed in order, which over more terms would round too much.


def _applies(data: Spec, pool: Pool, pool_type: str) -> bool:
    if data.ndim != 4 or pool.channels_last or not float32_on_cpu([data]) or abi.library() is None:
        return False
    if pool_type == "max":
        return pool.windows.native and is_countable(data)
    return pool_type == "avg" and not any(pool.windows.margins) and math.prod(pool.windows.kernel) <= _MAX_TERMS


@pooling.faster(when=_applies, staged=True)
def _(data: Spec, out: Spec, pool: Pool, pool_type: str, training: bool) -> Callable[[Tensor], list[Tensor]]:
    windows, library = pool.windows, abi.loaded()
    geometry = Geometry(windows.kernel, windows.stride, windows.pad, (1, 1), groups=1, channels_last=False)
    layers = Descriptions(data.shape, out.shape, geometry, Activation())
    kernel = library.relight_max_pool if pool_type == "max" else library.relight_mean_pool
    workspace = [torch.zeros((), dtype=torch.int64).expand(out.shape)] if pool_type == "max" else []

    def run(data: Tensor) -> list[Tensor]:
        if data.stride(1) != 1 or data.shape[1] == 1:
            return pool_tensor(data, pool, pool_type, None, training, out)
        pooled = data.new_empty_strided(out.shape, layers.strides)
        operands = layers[data.stride()], address(data), address(pooled)
        if workspace and training:
            places = torch.empty_like(pooled, dtype=torch.int64)
            abi.check(library.relight_find_maxima(*operands, address(places, torch.int64), torch.get_num_threads()))
            return [pooled, places]
        abi.check(kernel(*operands, torch.get_num_threads()))
        return [pooled, *workspace]

    return run
