"""Native kernels for the layers whose weights a compiled graph has prepared.

oneDNN's fused convolution is not used, for three reasons: its ReLU turns NaN into zero, its packed
weights depend on the size of the input, and each call costs more than a small layer's arithmetic.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan
from relight._core.system.layouts import in_c_order
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.layers import CHANNELS_LAST, Descriptions, Kernel, layer_kernel
from relight._kernels.native.winograd import prepare as winograd_weights
from relight._ops.internal.fused import Method, prepare_layer, prepared_layer
from relight._ops.nn.convolution import Geometry
from relight._ops.quantized.canonical import BYTES

_MIN_ROUNDED = 128  # With fewer channels or filters, memory is the limit.
MIN_GROUP_FILTERS = 8  # Fewer would leave the vectors of a product nearly empty.


def _applies(filters: Spec, geometry: Geometry) -> bool:
    """Both kernels must decide alike, so this looks only at what both of them see."""
    return len(geometry.kernel) == 2 and has_native_floats([filters])


def is_depthwise(channels: int, filters: int, geometry: Geometry) -> bool:
    """Whether each channel has one filter of its own."""
    return channels == filters == geometry.groups > 1


def is_thin(filters: int, channels: int, geometry: Geometry) -> bool:
    """Whether a convolution is better summed along its channels than across its filters."""
    lanes, depth = abi.loaded().relight_lanes(), channels * math.prod(geometry.kernel)
    is_long = depth >= 8 * lanes and channels * (geometry.kernel[1] if geometry.dilate[1] == 1 else 1) >= lanes
    return geometry.groups == 1 and 2 * filters <= lanes and is_long


def gathers_well(data: Shape, out: Shape, geometry: Geometry) -> bool:
    """Whether `relight_convolve_transposed` would fill its vectors, and meet little padding."""
    is_filled = math.prod(out[2:]) <= 2 * math.prod(data[2:] + geometry.stride)
    return is_filled and out[1] >= MIN_GROUP_FILTERS * geometry.groups


def is_narrow(filters: int, channels: int, geometry: Geometry) -> bool:
    """Whether a convolution has groups that `relight_convolve_narrow` takes."""
    width = channels // geometry.groups
    is_width = any(width == each <= abi.loaded().relight_lanes() for each in (2, 4, 8, 16))
    return geometry.groups > 1 and filters == channels and is_width


def by_partner(weight: Tensor) -> Tensor:
    """Lay out a weight as `relight_convolve_narrow` reads it."""
    return weight.flatten().index_select(0, _partner_places(weight.shape, abi.loaded().relight_lanes()))


@lru_cache(64)
def _partner_places(shape: Shape, lanes: int) -> Tensor:
    places, channels, width = torch.arange(math.prod(shape)).view(shape), torch.arange(shape[0]), shape[1]
    partners = places[channels ^ torch.arange(width)[:, None], channels % width].flatten(2).transpose(1, 2)
    return torch.cat([part.flatten() for part in partners.split(lanes, 2)]).int()


def by_tap(weight: Tensor) -> Tensor:
    """Lay out a weight as `relight_convolve_thin` reads it."""
    return weight.permute(0, 2, 3, 1).contiguous()


@prepare_layer.faster(when=_applies)
def pack_layer(*tensors: Tensor, geometry: Geometry, method: Method, may_round: bool, **arguments: Any) -> list[Tensor]:
    """Fold, and then lay the weights out in the order in which the native kernel reads them."""
    weight, bias = prepare_layer.kernel(*tensors, geometry=geometry, method=method, **arguments)
    if is_depthwise(weight.shape[1] * geometry.groups, len(weight), geometry):
        return [weight.flatten(1).T.contiguous(), bias.contiguous()]
    if arrange := {"narrow": by_partner, "thin": by_tap, "winograd": winograd_weights}.get(method):
        return [arrange(weight), bias.contiguous()]
    if may_round:
        words = in_words(weight.flatten(2).bfloat16())
        return [packed_weight(words, geometry.groups), packed_bias(bias, geometry.groups)]
    is_finite = bool(weight.sum().isfinite())  # A sum that overflows errs on the safe side.
    return [packed_weight(weight, geometry.groups), packed_bias(bias, geometry.groups, is_finite)]


def in_words(weight: Tensor) -> Tensor:
    """Join the adjacent channels of a weight, which is `(filters, channels, taps)`, as the bits of float32."""
    by_tap = functional.pad(weight.transpose(1, 2), (0, -weight.shape[1] % (4 // weight.itemsize))).flatten()
    return by_tap.clone().view(torch.float32).view(len(weight), weight.shape[2], -1).transpose(1, 2)


def rounding_pays(channels: int, image: Shape, geometry: Geometry) -> bool:
    """Whether a dense layer or a direct convolution that makes an image of this shape is faster in bfloat16."""
    is_wide = min(channels, image[1]) >= _MIN_ROUNDED * geometry.groups and channels % (2 * geometry.groups) == 0
    return is_wide and abi.loaded().relight_multiplies_bfloat16()


def packed_bias(bias: Tensor, groups: int, may_skip: bool = False) -> Tensor:
    """Lay out a bias as `relight_convolve` reads it. Zeros among the data may be skipped if all weights are finite."""
    return functional.pad(
        _in_panels(bias, groups, abi.loaded().relight_panel_width()).flatten(), (0, 1), value=may_skip
    )


def packed_weight(weight: Tensor, groups: int) -> Tensor:
    """Lay out a weight as `relight_convolve` reads it."""
    return _in_panels(weight, groups, abi.loaded().relight_panel_pitch(len(weight) // groups))


def _in_panels(values: Tensor, groups: int, width: int) -> Tensor:
    values = values.reshape(groups, len(values) // groups, values.shape[1:2].numel(), -1)
    if missing := -values.shape[1] % width:
        values = functional.pad(values, (0, 0, 0, 0, 0, missing))
    channels, taps = values.shape[2:]
    panels = in_c_order(values.reshape(-1, width, channels * taps).transpose(1, 2))
    return panels.view(-1, channels, taps, width).transpose(1, 2).contiguous()


def native_layer(
    data: Spec, geometry: Geometry, image: Shape, shape: Shape, method: Method, may_round: bool, epilogue: Plan | None
) -> tuple[Any, Descriptions]:
    """Return the native function that a prepared layer runs, and its first argument."""
    library = abi.loaded()
    if method == "dense":
        given: Shape = image[0], data.size // image[0], 1, 1
        then = Epilogue(epilogue, shape, tuple(range(len(shape))), image[1], data=data.dtype)
    else:
        given, then = data.shape, Epilogue(epilogue, image, CHANNELS_LAST, image[1], data=data.dtype)
    name = {"dense": "", "direct": "_depthwise" * is_depthwise(given[1], image[1], geometry)}.get(method, f"_{method}")
    function = getattr(library, f"relight_convolve{name}{'_bytes' * (data.dtype in BYTES)}{'_bfloat16' * may_round}")
    return function, Descriptions(given, image, geometry, then)


@prepared_layer.faster(when=_applies, staged=True)
def _(call: Call, data: Spec, method: Method, epilogue: Plan | None) -> Kernel:
    function, layers = native_layer(data, **call.attrs, epilogue=epilogue)

    def arrange(data: Tensor, filters: Tensor) -> tuple[Any, Tensor, Tensor]:
        data = data.reshape(layers.data) if method == "dense" else data
        return layers[data.stride()], data, filters

    return layer_kernel(function, arrange, layers.epilogue)
