"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError, UnsupportedError
from relight._core.types.shapes import Shape
from relight._onnx.constants import full
from relight._onnx.rule import Context, Ints, check_room, imports
from relight._onnx.rules.indexing import gather_elements
from relight._onnx.rules.reductions import largest, mean, total
from relight._onnx.rules.shapes import counting, padded, permuted
from relight._onnx.types import numeric
from relight._ops.elementwise.unary import absolute
from relight._ops.internal.casts import reshaped
from relight._ops.nn.convolution import convolution, deconvolution
from relight._ops.nn.pooling import pooling
from relight._ops.tensor.indexing import take

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _halves(whole: int, auto_pad: str) -> tuple[int, int]:
    return (whole // 2, whole - whole // 2) if auto_pad == "SAME_UPPER" else (whole - whole // 2, whole // 2)


class _Window:
    """A window that slides along the axes after the second. `margins` has the padding before and after each."""

    def __init__(
        self, x: Value, kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None, auto_pad: str
    ) -> None:
        count = x.ndim - 2
        self.sizes, self.kernel = x.shape[2:], tuple(kernel)
        self.strides, self.dilations = tuple(strides or [1] * count), tuple(dilations or [1] * count)
        pads, settings = pads or [0] * 2 * count, (self.kernel, self.strides, self.dilations)
        if count < 1 or {len(pads) / 2, *map(len, settings)} != {count} or min(map(min, settings)) < 1 or min(pads) < 0:
            raise ShapeError(f"kernel, strides and dilations {settings} and pads {pads} do not suit shape {x.shape}.")
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilations, strict=True)]
        self.margins = list(zip(pads[:count], pads[count:], strict=True))
        if auto_pad.startswith("SAME"):
            axes = zip(self.sizes, self.spans, self.strides, strict=True)
            self.margins = [_halves(max(span - (size - 1) % step - 1, 0), auto_pad) for size, span, step in axes]
        check_room([*x.shape[:2], *(size + sum(pair) for size, pair in zip(self.sizes, self.margins, strict=True))])

    def overhangs(self) -> list[int]:
        """Return how far past the padding a last window would reach, if it starts before the padding does."""
        found = []
        for size, span, step, (before, after) in zip(self.sizes, self.spans, self.strides, self.margins, strict=True):
            room = before + size + after - span
            found.append(-room % step if room + -room % step < before + size else 0)
        return found

    def gathered(self, x: Value) -> Value:
        """Return the elements of each window of padded data, along a new last axis."""
        count = len(self.kernel)
        for at in reversed(range(count)):
            if (room := x.shape[2 + at] - self.spans[at]) < 0:
                raise ShapeError(f"a window of size {self.spans[at]} does not fit an axis of size {x.shape[2 + at]}.")
            check_room([x.spec.size // self.strides[at], self.kernel[at]])
            starts = counting(x, room // self.strides[at] + 1, 0, 2) * self.strides[at]
            x = take(x, starts + counting(x, self.kernel[at]) * self.dilations[at], axis=2 + at)
        x = permuted(x, perm=(0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)))
        return reshaped(x, (*x.shape[: 2 + count], math.prod(self.kernel)))


def _with_margins(x: Value, margins: Sequence[tuple[int, int]], number: float = 0) -> Value:
    before, after = zip((0, 0), (0, 0), *margins, strict=True)
    return padded(x, before, after, number)


def _filter_shape(w: Value, kernel_shape: Ints | None) -> Shape:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}.")
    return w.shape[2:]


@imports("Conv")
def convolved(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Convolve. The engine pads both sides alike, so whatever one has more is added first."""
    window = _Window(x, _filter_shape(w, kernel_shape), strides, dilations, pads, auto_pad)
    x, *weights = numeric(x, w, *filter(None, [b]))
    even = tuple(map(min, window.margins))
    x = _with_margins(
        x, [(first - both, last - both) for (first, last), both in zip(window.margins, even, strict=True)]
    )
    settings = {"kernel": window.kernel, "stride": window.strides, "dilate": window.dilations, "pad": even}
    return convolution(x, *weights, **settings, num_filter=w.shape[0], num_group=group, no_bias=b is None)


@imports("ConvTranspose")
def _conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    window = _Window(x, _filter_shape(w, kernel_shape), strides, dilations, pads, "NOTSET")
    x, w, *bias = numeric(x, w, *filter(None, [b]))
    extras, filters = output_padding or [0] * len(window.sizes), w.shape[1] * group
    axes = list(zip(window.sizes, window.strides, window.spans, extras, strict=True))
    whole = [(size - 1) * step + span + extra for size, step, span, extra in axes]
    check_room([x.shape[0], filters, *whole])
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(axes) :] if output_shape else [size * step for size, step, *_ in axes]
        surplus = [have - want for have, want in zip(whole, wanted, strict=True)]
        window.margins = [_halves(each, auto_pad) if each > 0 else (0, each) for each in surplus]
    settings = {"kernel": window.kernel, "stride": window.strides, "dilate": window.dilations}
    settings |= {"num_filter": filters, "num_group": group}  # type: ignore[dict-item]
    cuts = [(before, after - extra) for (before, after), extra in zip(window.margins, extras, strict=True)]
    if all(0 <= before - after < step for (before, after), step in zip(cuts, window.strides, strict=True)):
        pad, adj = zip(*[(before, before - after) for before, after in cuts], strict=True)
        return deconvolution(x, w, *bias, **settings, pad=pad, adj=adj, no_bias=b is None)
    y = _with_margins(deconvolution(x, w, **settings, no_bias=True), [(-before, -after) for before, after in cuts])
    return y + reshaped(bias[0], (filters, *[1] * len(axes))) if bias else y


class _Pool(_Window):
    """A pooling window. `outer` are the margins with the overhang that `ceil_mode` allows."""

    def __init__(self, x: Value, ceil_mode: int, *settings: Any) -> None:
        super().__init__(x, *settings)
        more = self.overhangs() if ceil_mode else [0] * len(self.sizes)
        self.outer = [(first, last + extra) for (first, last), extra in zip(self.margins, more, strict=True)]
        self._overhangs, self._has_kernel = any(more), x.dtype.is_float and x.ndim <= 5 and max(self.dilations) == 1
        # The engine rounds up on all axes or on none, and keeps a last window that starts in the padding.
        axes = zip(self.sizes, self.outer, self.spans, self.strides, strict=True)
        is_even = not self._overhangs or all((size + sum(pair) - span) % step == 0 for size, pair, span, step in axes)
        #: Whether the engine's pooling places the windows itself.
        self.is_plain = self._has_kernel and is_even and all(first == last for first, last in self.margins)

    def plain(self, x: Value, **attributes: Any) -> Value:
        """Pool, if `is_plain`."""
        placement = {"pad": [first for first, _ in self.margins], "kernel": self.kernel, "stride": self.strides}
        return pooling(x, **placement, pooling_convention="full" if self._overhangs else "valid", **attributes)[0]

    def reduced(self, x: Value, kind: Literal["max", "sum"]) -> Value:
        """Pool data that has been padded."""
        if self._has_kernel:
            return pooling(x, kernel=self.kernel, stride=self.strides, pool_type=kind)[0]
        found = (largest if kind == "max" else total)(self.gathered(x), (x.ndim,))
        return reshaped(found, found.shape[:-1])


@imports("MaxPool", outputs=2)
def _max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    storage_order: Literal[0, 1] = 0,
    node: Context,
) -> list[Value]:
    pool = _Pool(x, ceil_mode, kernel_shape, strides, dilations, pads, auto_pad)
    if node.output_count == 1 and pool.is_plain:
        return [pool.plain(x)]
    whole = _with_margins(x, pool.outer, -math.inf if x.dtype.is_float else np.iinfo(x.dtype.numpy).min)
    if node.output_count == 1:
        return [pool.reduced(whole, "max")]
    places = reshaped(counting(x, x.spec.size), (*x.shape[:2], *x.shape[2:][:: -1 if storage_order else 1]))
    places = permuted(places, perm=(0, 1, *range(x.ndim - 1, 1, -1))) if storage_order else places
    values, places = pool.gathered(whole), pool.gathered(_with_margins(places, pool.outer, -1))
    best = get("_npi_argmax")(values, axis=-1, keepdims=True)
    return [reshaped(gather_elements(each, best, axis=-1), best.shape[:-1]) for each in (values, places)]


@imports("AveragePool")
def _average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    pool = _Pool(x, ceil_mode, kernel_shape, strides, dilations, pads, auto_pad)
    if pool.is_plain:
        return pool.plain(x, pool_type="avg", count_include_pad=bool(count_include_pad))
    if count_include_pad and max(pool.dilations) > 1 and pool.outer != pool.margins:
        # ONNX's reference counts the taps that lie beyond the padding, and ONNX Runtime does not.
        raise UnsupportedError(
            "count_include_pad has no agreed meaning for a dilated window that overhangs the padding."
        )
    counted = _with_margins(full(x, (1, 1, *x.shape[2:]), 1), pool.margins, count_include_pad)
    counted = _with_margins(counted, [(0, b[1] - a[1]) for a, b in zip(pool.margins, pool.outer, strict=True)])
    return pool.reduced(_with_margins(x, pool.outer), "sum") / pool.reduced(counted, "sum")


@imports("LpPool")
def _lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: float = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    pool = _Pool(x, ceil_mode, kernel_shape, strides, dilations, pads, auto_pad)
    return pool.reduced(_with_margins(absolute(x) ** p, pool.outer), "sum") ** (1 / p)


@imports("GlobalAveragePool")
def _global_average_pool(x: Value) -> Value:
    return mean(x, tuple(range(2, x.ndim)))


@imports("GlobalMaxPool")
def _global_max_pool(x: Value) -> Value:
    return largest(x, tuple(range(2, x.ndim)))


@imports("GlobalLpPool")
def _global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return total(absolute(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)
