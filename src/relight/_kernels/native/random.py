"""Native draws from the twisters. They are the plain ones, but for the last bit of a normal draw's logarithm."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from relight._core.ops import registry
from relight._core.state import random, twisters
from relight._core.state.twisters import Distribution, Twisters
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.library import Library
from relight._ops.random.sampling import LONGEST_SPAN, randint, shuffle, uniform_bounds

_UNBOUNDED = {"least": -math.inf, "greatest": math.inf}


def _fill(bank: Twisters, out: Tensor, distribution: Distribution) -> bool:
    library, count = abi.library(), out.numel()
    if library is None or not count:
        return False
    if out.dtype is torch.float32:
        _draw(library.relight_draw_floats, bank, count, *_standard(library, distribution), address(out))
    else:
        _draw(library.relight_draw_doubles, bank, count, distribution == "uniform", address(out, torch.float64))
    return True


Twisters.fill_faster = _fill


@cache
def _standard(library: Library, distribution: Distribution) -> tuple[int, Any]:
    bounds = {"least": 0, "greatest": 1 - 2**-24} if distribution == "uniform" else _UNBOUNDED
    return library.Distribution[distribution.upper()], library.Stretch(scale=1, shift=0, **bounds)


def _draw(kernel: Callable[..., None], bank: Twisters, count: int, *arguments: Any) -> None:
    with twisters.lock:
        kernel(bank.address, bank.claim(count), count, *arguments, torch.get_num_threads())


def _stretched(out: Spec, bank: Twisters, distribution: Distribution, **by: float) -> Callable[..., Tensor]:
    """Return a kernel that scales and shifts as it draws, since separate steps take longer than a small draw does."""
    library, shape, count = abi.loaded(), out.shape, out.size
    kind, stretch = library.Distribution[distribution.upper()], library.Stretch(**by)

    def kernel(*_: Tensor) -> Tensor:
        draws = torch.empty(shape, dtype=torch.float32)
        _draw(library.relight_draw_floats, bank, count, kind, stretch, draws.data_ptr())
        return draws

    return kernel


def _uniform(out: Spec, low: float, high: float, bank: Twisters) -> Callable[..., Tensor]:
    start, end = torch.tensor([low, high], dtype=torch.float32)
    least, greatest = map(float, uniform_bounds(start, end))
    return _stretched(out, bank, "uniform", scale=float(end - start), shift=low, least=least, greatest=greatest)


def _is_float32(out: Spec) -> bool:
    return has_native_floats([out])


for _suffix in "", "_like":
    registry.get(f"_random_uniform{_suffix}").faster(when=_is_float32, staged=True)(
        lambda out, low, high: _uniform(out, low, high, random.parallel)
    )
    registry.get(f"_random_normal{_suffix}").faster(when=_is_float32, staged=True)(
        lambda out, loc, scale: _stretched(out, random.parallel, "normal", scale=scale, shift=loc, **_UNBOUNDED)
    )


@registry.get("_npi_uniform").faster(when=lambda inputs, out: not inputs and _is_float32(out), staged=True)
def _(out: Spec, low: float, high: float) -> Callable[[], list[Tensor]]:
    kernel = _uniform(out, low, high, random.serial)
    return lambda: [kernel()]


@registry.get("_npi_normal").faster(
    when=lambda inputs, out, scale: not inputs and scale >= 0 and _is_float32(out), staged=True
)
def _(out: Spec, loc: float, scale: float) -> Callable[[], list[Tensor]]:
    kernel = _stretched(out, random.serial, "normal_pairs", scale=scale, shift=loc, **_UNBOUNDED)
    return lambda: [kernel()]


def _is_native(out: Spec) -> bool:
    return abi.library() is not None and is_countable(out) and out.size > 0


@randint.faster(when=lambda out, low, high: _is_native(out) and high - low <= LONGEST_SPAN)
def _(*, low: int, high: int, result: Spec) -> Tensor:
    out = torch.empty(result.shape, dtype=result.dtype.torch)
    places = (out.data_ptr(), None) if out.dtype is torch.int32 else (None, address(out, torch.int64))
    _draw(abi.loaded().relight_draw_integers, random.parallel, result.size, low, high - low, *places)
    return out


@shuffle.faster(when=lambda out: _is_native(out) and out.ndim > 0)
def _(data: Tensor) -> Tensor:
    order = torch.empty(data.shape[0], dtype=torch.int32)
    with twisters.lock:
        random.serial.claim(1)
        abi.loaded().relight_draw_permutation(random.serial.address, len(order), data.ndim == 1, order.data_ptr())
    return data.index_select(0, order)
