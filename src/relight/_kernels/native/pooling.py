"""Native pooling of the channels-last images inside a compiled graph."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.layers import Descriptions, image_epilogue
from relight._kernels.native.plane_pooling import plane_pooling
from relight._ops.nn.convolution import Geometry
from relight._ops.nn.pooling import Pool, pool_tensor, pooling

_MAX_TERMS = 1024  # A window is summed in order, which over more terms would round too much.


def pools_natively(data: Spec, pool: Pool, pool_type: str) -> bool:
    """Whether there is a native kernel for a pooling layer."""
    if data.ndim != 4 or pool.channels_last or not has_native_floats([data]):
        return False
    windows = pool.windows
    if pool_type == "max":
        return windows.native and is_countable(data)
    if pool_type != "avg" or windows.is_global:
        return pool_type == "avg"
    has_one_rule = windows.divisor != "padded" or not any(windows.overhang)
    return windows.native and has_one_rule and math.prod(windows.kernel) <= _MAX_TERMS


def native_pooling(data: Spec, out: Spec, pool: Pool, pool_type: str) -> tuple[Any, Descriptions]:
    """Return the native function for a pooling layer, and its first argument."""
    windows, library = pool.windows, abi.loaded()
    geometry = Geometry(windows.kernel, windows.stride, windows.pad, (1, 1), groups=1, channels_last=False)
    mean = library.relight_inner_mean_pool if windows.divisor == "inside" else library.relight_mean_pool
    mean = library.relight_global_mean_pool if windows.is_global else mean
    layers = Descriptions(data.shape, out.shape, geometry, image_epilogue(None, out.shape))
    return library.relight_max_pool if pool_type == "max" else mean, layers


def _applies(data: Spec, pool: Pool) -> bool:
    return data.ndim <= 4 and not pool.channels_last and has_native_floats([data])


@pooling.faster(when=_applies, staged=True)
def _(
    data: Spec, out: Spec, pool: Pool, pool_type: str, p_value: int | None, training: bool
) -> Callable[..., list[Tensor]]:
    """The kernel depends on how the data lie, so each is made when it is first needed."""
    library, spec, is_max = abi.loaded(), data, pool_type == "max"
    of_planes = cache(partial(plane_pooling, spec, out, pool, pool_type))
    of_pixels = cache(
        lambda: native_pooling(spec, out, pool, pool_type) if pools_natively(spec, pool, pool_type) else None
    )
    workspace = [torch.zeros((), dtype=torch.int64).expand(out.shape)] if is_max and not training else []

    def run(data: Tensor) -> list[Tensor]:
        if data.is_contiguous() and (kernel := of_planes()):
            return kernel(data, not is_max, is_max and training) + workspace
        if data.stride(1) != 1 or data.shape[1] == 1 or not (found := of_pixels()):
            return pool_tensor(data, pool, pool_type, p_value, training, out)
        function, layers = found
        pooled, threads = data.new_empty_strided(out.shape, layers.strides), torch.get_num_threads()
        layer = layers[data.stride()]
        if is_max and training:
            places = torch.empty_like(pooled, dtype=torch.int64)
            abi.check(
                library.relight_find_maxima(
                    layer, address(data), address(pooled), address(places, torch.int64), threads
                )
            )
            return [pooled, places]
        abi.check(function(layer, address(data), None, None, None, address(pooled), threads))
        return [pooled, *workspace]

    return run
