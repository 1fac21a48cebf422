"""Convolution and its transpose, in one to three dimensions.

`sum(head * convolve(data, weight))` is linear in each of its three arrays. Its gradients for them
are the three internal operators here, so the gradients of each are the other two, to any order.
Deconvolution is the gradient for `data`, run forwards.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.call import Call
from relight._core.errors import ArgumentError, ShapeError
from relight._core.operator import Op, op
from relight._core.shapes import UNKNOWN, Shape
from relight._core.specs import Slot, Spec
from relight._core.value import Value
from relight._ops.plumbing import given_shape, reshaped, sum_to

_Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]
_Tuning = Literal["fastest", "limited_workspace", "off"]


class Geometry(NamedTuple):
    """How a window moves over an array, with every default filled in."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilate: Shape
    groups: int
    channels_last: bool  # The order of the axes, for weights too; not their order in memory.

    @classmethod
    def of(cls, call: Call) -> "Geometry":
        """Read and check the attributes that place a window. An operator without filters has one group."""
        attrs: dict[str, Any] = {"layout": None, "num_group": 1, "num_filter": 1} | call.attrs
        kernel, layout, groups = attrs["kernel"], attrs["layout"], attrs["num_group"]
        if not 1 <= len(kernel) <= 3 or (layout and len(layout) != len(kernel) + 2):
            raise ArgumentError(f"kernel {kernel} needs 1 to 3 sizes, one for each spatial axis of the layout.")
        if min(groups, attrs["num_filter"]) < 1 or attrs["num_filter"] % groups:
            raise ArgumentError(f"num_filter {attrs['num_filter']} is not a positive multiple of num_group {groups}.")
        smallest = {"kernel": 1, "stride": 1, "pad": 0, "dilate": 1}
        kernel, stride, pad, dilate = (_per_axis(call, name, least) for name, least in smallest.items())
        return cls(kernel, stride, pad, dilate, groups, channels_last=bool(layout) and layout.endswith("C"))

    @property
    def spans(self) -> Shape:
        """How far the dilated window reaches along each axis."""
        return tuple(gap * (size - 1) + 1 for size, gap in zip(self.kernel, self.dilate, strict=True))

    def join(self, first: int, channels: int, sizes: Shape) -> Shape:
        """Return a shape in this layout."""
        return (first, *sizes, channels) if self.channels_last else (first, channels, *sizes)

    def split(self, shape: Shape) -> tuple[int, int, Shape]:
        """Undo `join`."""
        return (shape[0], shape[-1], shape[1:-1]) if self.channels_last else (shape[0], shape[1], shape[2:])

    def output_sizes(self, sizes: Shape) -> Shape:
        """Return how many places the window has along each axis."""
        room = [size + 2 * pad - span for size, pad, span in zip(sizes, self.pad, self.spans, strict=True)]
        if any(each < 0 for each in room):
            raise ShapeError(f"the window spans {self.spans}, which is more than the input's {sizes} and its padding.")
        return tuple(each // stride + 1 for each, stride in zip(room, self.stride, strict=True))

    def covered_sizes(self, places: Shape) -> Shape:
        """Return the smallest sizes in which the window has this many places."""
        axes = zip(places, self.stride, self.spans, self.pad, strict=True)
        return tuple((count - 1) * stride + span - 2 * pad for count, stride, span, pad in axes)

    def to_torch(self, tensor: Tensor) -> Tensor:
        """Move the channels to axis 1."""
        return tensor.movedim(-1, 1) if self.channels_last else tensor

    def from_torch(self, tensor: Tensor) -> Tensor:
        """Undo `to_torch`."""
        return tensor.movedim(1, -1) if self.channels_last else tensor


def _per_axis(call: Call, name: str, least: int) -> Shape:
    rank = len(call.attrs["kernel"])
    values: Shape = call.attrs[name] or (least,) * rank
    if len(values) != rank or min(values) < least:
        raise ArgumentError(f"{name} needs {rank} values of at least {least}, but is {values}.")
    return values


def convolve_tensors(
    data: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, extra: Shape | None = None
) -> Tensor:
    """Convolve, or if `extra` sizes are given for the far ends of the output, run the transpose."""
    _, stride, pad, dilate, groups, _ = geometry
    data = geometry.to_torch(data)
    axes = zip(data.shape[2:], pad, dilate, geometry.spans, strict=True)
    if extra is None and any(margin >= span or (margin and size < gap) for size, margin, gap, span in axes):
        # A window may see nothing but padding. If all of a row's do, oneDNN crashes (PyTorch 2.13).
        data, pad = functional.pad(data, [margin for margin in pad[::-1] for _ in range(2)]), (0,) * len(pad)
    operands = data, geometry.to_torch(weight), bias
    return geometry.from_torch(
        torch.convolution(*operands, stride, pad, dilate, extra is not None, extra or (0,) * len(pad), groups)
    )


def _backward(head: Tensor, other: Tensor, geometry: Geometry, shape: Shape, of_data: bool) -> Tensor:
    """Return the gradient of the data or of the weight, given its shape and the other of the two."""
    head, other = geometry.to_torch(head), geometry.to_torch(other)
    # ATen never reads the operand whose gradient it computes, but takes the memory layout from it.
    first, channels, sizes = geometry.split(shape)
    if head.stride(1) == 1:
        blank = head.new_empty(first, *sizes, channels).movedim(-1, 1)
    else:
        blank = head.new_empty(first, channels, *sizes)
    _, stride, pad, dilate, groups, _ = geometry
    operands = (blank, other) if of_data else (other, blank)
    found = torch.ops.aten.convolution_backward.default(
        head, *operands, None, stride, pad, dilate, False, (0,) * len(pad), groups, (of_data, not of_data, False)
    )
    return geometry.from_torch(found[not of_data])


_LINEAR: dict[str, Any] = {"internal": True, "shape": given_shape, "widen": "on_cpu", "fresh": True}


@op("_convolve", **_LINEAR)
def convolve(data: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Convolve, without a bias."""
    return convolve_tensors(data, weight, None, geometry)


@op("_backward_convolution_data", **_LINEAR)
def data_gradient(head: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Return a convolution's gradient for its data."""
    return _backward(head, weight, geometry, shape, of_data=True)


@op("_backward_convolution_weight", **_LINEAR)
def weight_gradient(head: Tensor, data: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Return a convolution's gradient for its weight."""
    return _backward(head, data, geometry, shape, of_data=False)


@convolve.gradient("data")
def _(grad: Value, data: Spec, weight: Value, geometry: Geometry) -> Value:
    return data_gradient(grad, weight, geometry=geometry, shape=data.shape)


@convolve.gradient("weight")
def _(grad: Value, data: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(grad, data, geometry=geometry, shape=weight.shape)


@data_gradient.gradient("head")
def _(grad: Value, head: Spec, weight: Value, geometry: Geometry) -> Value:
    return convolve(grad, weight, geometry=geometry, shape=head.shape)


@data_gradient.gradient("weight")
def _(grad: Value, head: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(head, grad, geometry=geometry, shape=weight.shape)


@weight_gradient.gradient("head")
def _(grad: Value, head: Spec, data: Value, geometry: Geometry) -> Value:
    return convolve(data, grad, geometry=geometry, shape=head.shape)


@weight_gradient.gradient("data")
def _(grad: Value, head: Value, data: Spec, geometry: Geometry) -> Value:
    return data_gradient(head, grad, geometry=geometry, shape=data.shape)


def _layer_shape(data: Slot, bias: Slot | None, call: Call) -> tuple[Geometry, int, int, Shape]:
    """State what both layers need, and return the geometry with the data's batch, channels and sizes."""
    geometry = Geometry.of(call)
    if data.ndim != len(geometry.kernel) + 2:
        raise ShapeError(f"a kernel of {geometry.kernel} needs data with {len(geometry.kernel) + 2} axes.")
    if bias is not None:
        bias.has_shape((call.attrs["num_filter"],))
    batch, channels, sizes = geometry.split(data.shape)
    if channels % geometry.groups:
        raise ShapeError(f"data has {channels} channels, which num_group {geometry.groups} does not divide.")
    return geometry, batch, channels, sizes


def convolution_shape(data: Slot, weight: Slot, bias: Slot | None, out: Slot, call: Call, num_filter: int) -> None:
    """The shape rule of a convolution."""
    geometry, batch, channels, sizes = _layer_shape(data, bias, call)
    weight.has_shape(geometry.join(num_filter, channels // geometry.groups, geometry.kernel))
    out.has_shape(geometry.join(batch, num_filter, geometry.output_sizes(sizes)))
    # With a stride above 1, several input sizes give the same output.
    batch, _, places = geometry.split(out.shape)
    pairs = zip(geometry.covered_sizes(places), geometry.stride, strict=True)
    data.has_shape(geometry.join(batch, UNKNOWN, tuple(size if stride == 1 else UNKNOWN for size, stride in pairs)))


_LAYER: dict[str, Any] = {"uses": {"bias": lambda no_bias: not no_bias}, "widen": "on_cpu", "fresh": True}


@op("Convolution", "_npx_convolution", shape=convolution_shape, derived={"geometry": Geometry.of}, **_LAYER)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: _Tuning | None = None,
    cudnn_off: bool = False,
    layout: _Layout | None = None,
    geometry: Geometry,
) -> Tensor:
    """Slide `num_filter` filters over `data`. `workspace` and the cuDNN settings are hints."""
    return convolve_tensors(data, weight, bias, geometry)


convolution_v1 = Op(
    "Convolution_v1", convolution.kernel, shape=convolution_shape, derived=convolution.derived, **_LAYER
)


def _transposed(call: Call, data: Spec | Slot) -> tuple[Geometry, Shape]:
    """Return a deconvolution's geometry, and the extra size at the far end of each axis."""
    geometry, extra = Geometry.of(call), _per_axis(call, "adj", 0)
    if any(call.attrs["target_shape"]):
        target = _per_axis(call, "target_shape", 1)
        unpadded = geometry._replace(pad=(0,) * len(target)).covered_sizes(geometry.split(data.shape)[2])
        surplus = [size - wanted for size, wanted in zip(unpadded, target, strict=True)]
        if any(each < 0 for each in surplus):
            raise ShapeError(f"target_shape {target} is more than the {unpadded} that the windows cover.")
        geometry, extra = geometry._replace(pad=tuple((n + 1) // 2 for n in surplus)), tuple(n % 2 for n in surplus)
    if any(more >= stride for more, stride in zip(extra, geometry.stride, strict=True)):
        raise ShapeError(f"the extra sizes {extra}, from adj or target_shape, must be less than the stride.")
    return geometry, extra


def _deconvolution_shape(data: Slot, weight: Slot, bias: Slot | None, out: Slot, call: Call, num_filter: int) -> None:
    geometry, batch, channels, places = _layer_shape(data, bias, call)
    weight.has_shape(geometry.join(channels, num_filter // geometry.groups, geometry.kernel))
    geometry, extra = _transposed(call, data)
    sizes = tuple(size + more for size, more in zip(geometry.covered_sizes(places), extra, strict=True))
    out.has_shape(geometry.join(batch, num_filter, sizes))
    data.has_shape(geometry.join(out.shape[0], weight.shape[0], (UNKNOWN,) * len(sizes)))


@op(
    "Deconvolution",
    "_npx_deconvolution",
    shape=_deconvolution_shape,
    derived={
        "geometry": lambda call, data: _transposed(call, data)[0],
        "extra": lambda call, data: _transposed(call, data)[1],
    },
    **_LAYER,
)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: _Tuning | None = None,
    cudnn_off: bool = False,
    layout: _Layout | None = None,
    geometry: Geometry,
    extra: Shape,
) -> Tensor:
    """Run a convolution's transpose. `adj` enlarges the output; `target_shape` sets it and `pad` to get a size."""
    return convolve_tensors(data, weight, bias, geometry, extra)


@deconvolution.gradient("data")
def _(grad: Value, data: Spec, weight: Value, geometry: Geometry) -> Value:
    return convolve(grad, weight, geometry=geometry, shape=data.shape)


@deconvolution.gradient("weight")
def _(grad: Value, data: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(data, grad, geometry=geometry, shape=weight.shape)


def _bias_rule(grad: Value, bias: Spec, geometry: Geometry) -> Value:
    return reshaped(sum_to(grad, shape=geometry.join(1, bias.size, (1,) * len(geometry.kernel))), bias.shape)


for _layer in convolution, convolution_v1:
    _layer.rules.extend(convolve.rules)
for _layer in convolution, convolution_v1, deconvolution:
    _layer.gradient("bias")(_bias_rule)
