"""Convolution and its transpose, in one to three dimensions.

`sum(out_grad * convolve(data, weight))` is linear in each of its three arrays. Its gradients for them
are the three internal operators here, so the gradients of each are the other two, to any order.
Deconvolution is the gradient for `data`, run forwards.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.state.cuda_settings import CudnnUse
from relight._core.system.exporting import has_values
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, is_known
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import given_shape, reshaped, sum_to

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
    cudnn: CudnnUse = "default"  # It is here so that the gradients' kernels get it too.

    @classmethod
    @lru_cache(1024)  # Each new shape of the input asks again.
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
        return cls(kernel, stride, pad, dilate, groups, bool(layout) and layout.endswith("C"), _cudnn_use(call))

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

    @property
    def turned(self) -> "Geometry | None":
        """Without a stride, the data's gradient is a convolution by turned filters, with this geometry."""
        pad = tuple([span - 1 - pad for span, pad in zip(self.spans, self.pad, strict=True)])
        return self._replace(pad=pad) if max(self.stride) == 1 and min(pad) >= 0 else None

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


def _cudnn_use(call: Call) -> CudnnUse:
    if call.attrs.get("cudnn_off"):
        return "off"
    tuning = call.attrs.get("cudnn_tune")
    return "default" if tuning is None else "heuristic" if tuning == "off" else "autotune"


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
    _, stride, pad, dilate, groups, *_ = geometry
    data, weight = geometry.to_torch(data), geometry.to_torch(weight)
    axes = zip(data.shape[2:], pad, dilate, geometry.spans, strict=True)
    if extra is None and any(margin >= span or (margin and size < gap) for size, margin, gap, span in axes):
        # A window may see nothing but padding. If all of a row's do, oneDNN crashes (PyTorch 2.13).
        data, pad = _padded(data, pad), (0,) * len(pad)
    has_lone_channels = extra is None and has_values(data) and data.is_cpu and weight.shape[1] == 1
    if has_lone_channels and (data.ndim == 5 or data.shape[-1] + 2 * pad[-1] < geometry.spans[-1] + stride[-1]):
        # oneDNN sums a volume or a single column wrongly if such channels seem to come last (PyTorch 2.13).
        data, weight = (each.flatten().view(each.shape) for each in (data, weight))
    operands = data, weight, bias
    return geometry.from_torch(
        torch.convolution(*operands, stride, pad, dilate, extra is not None, extra or (0,) * len(pad), groups)
    )


def _padded(data: Tensor, pad: Shape) -> Tensor:
    return functional.pad(data, [margin for margin in pad[::-1] for _ in range(2)])


def _backward(out_grad: Tensor, other: Tensor, geometry: Geometry, shape: Shape, of_data: bool) -> Tensor:
    """Return the gradient of the data or of the weight, given its shape and the other of the two."""
    out_grad, other = geometry.to_torch(out_grad), geometry.to_torch(other)
    # ATen never reads the operand whose gradient it computes, but takes the memory layout from it.
    first, channels, sizes = geometry.split(shape)
    if out_grad.stride(1) == 1:
        blank = out_grad.new_empty(first, *sizes, channels).movedim(-1, 1)
    else:
        blank = out_grad.new_empty(first, channels, *sizes)
    _, stride, pad, dilate, groups, *_ = geometry
    if not of_data and other.dtype is torch.bfloat16 and any(pad):
        # In a small image, some taps may see nothing but padding. oneDNN gives those garbage (PyTorch 2.13).
        axes = zip(other.shape[2:], geometry.spans, stride, strict=True)
        if any(size < span + step - 1 for size, span, step in axes):
            other, pad = _padded(other, pad), (0,) * len(pad)
    operands = (blank, other) if of_data else (other, blank)
    found = torch.ops.aten.convolution_backward.default(
        out_grad, *operands, None, stride, pad, dilate, False, (0,) * len(pad), groups, (of_data, not of_data, False)
    )
    return geometry.from_torch(found[not of_data])


#: The properties of an operator that convolves. Where cuDNN is off or does not apply, ATen multiplies matrices.
CONVOLVES: dict[str, Any] = {"needs_blas": True, "cudnn": lambda geometry: geometry.cudnn, "fresh": True}
_LINEAR: dict[str, Any] = {"internal": True, "shape": given_shape, "widen": "on_cpu", **CONVOLVES}


@op("_convolve", takes_epilogue=True, **_LINEAR)
def convolve(data: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Convolve, without a bias."""
    return convolve_tensors(data, weight, None, geometry)


@op("_backward_convolution_data", takes_epilogue=True, **_LINEAR)
def data_gradient(out_grad: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Return a convolution's gradient for its data."""
    return _backward(out_grad, weight, geometry, shape, of_data=True)


@op("_backward_convolution_weight", **_LINEAR)
def weight_gradient(out_grad: Tensor, data: Tensor, *, geometry: Geometry, shape: Shape) -> Tensor:
    """Return a convolution's gradient for its weight."""
    return _backward(out_grad, data, geometry, shape, of_data=False)


@convolve.gradient("data")
def _data_rule(grad: Value, data: Spec, weight: Value, geometry: Geometry) -> Value:
    return data_gradient(grad, weight, geometry=geometry, shape=data.shape)


@convolve.gradient("weight")
def _weight_rule(grad: Value, data: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(grad, data, geometry=geometry, shape=weight.shape)


@data_gradient.gradient("out_grad")
def _(grad: Value, out_grad: Spec, weight: Value, geometry: Geometry) -> Value:
    return convolve(grad, weight, geometry=geometry, shape=out_grad.shape)


@data_gradient.gradient("weight")
def _(grad: Value, out_grad: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(out_grad, grad, geometry=geometry, shape=weight.shape)


@weight_gradient.gradient("out_grad")
def _(grad: Value, out_grad: Spec, data: Value, geometry: Geometry) -> Value:
    return convolve(data, grad, geometry=geometry, shape=out_grad.shape)


@weight_gradient.gradient("data")
def _(grad: Value, out_grad: Value, data: Spec, geometry: Geometry) -> Value:
    return data_gradient(out_grad, grad, geometry=geometry, shape=data.shape)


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
    if is_known(data.shape):
        return
    # With a stride above 1, several input sizes give the same output.
    batch, _, places = geometry.split(out.shape)
    pairs = zip(geometry.covered_sizes(places), geometry.stride, strict=True)
    data.has_shape(geometry.join(batch, UNKNOWN, tuple(size if stride == 1 else UNKNOWN for size, stride in pairs)))


_LAYER: dict[str, Any] = {"uses": {"bias": lambda no_bias: not no_bias}, "widen": "on_cpu", **CONVOLVES}


@op(
    "Convolution",
    "_npx_convolution",
    shape=convolution_shape,
    derived={"geometry": Geometry.of, "extra": lambda: None},
    takes_epilogue=True,
    **_LAYER,
)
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
    """Slide `num_filter` filters over `data`."""
    return convolve_tensors(data, weight, bias, geometry)


convolution.respelled("Convolution_v1")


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


def _transposed_data_rule(grad: Value, data: Spec, weight: Value, geometry: Geometry) -> Value:
    return convolve(grad, weight, geometry=geometry, shape=data.shape)


def _transposed_weight_rule(grad: Value, data: Value, weight: Spec, geometry: Geometry) -> Value:
    return weight_gradient(data, grad, geometry=geometry, shape=weight.shape)


def _bias_rule(grad: Value, bias: Spec, geometry: Geometry) -> Value:
    return reshaped(sum_to(grad, shape=geometry.join(1, bias.size, (1,) * len(geometry.kernel))), bias.shape)


# On a GPU, where each call costs the host more than a small layer's arithmetic, one call finds all the gradients.


def _backward_shape(out_grad: Slot, data: Slot, weight: Slot, outs: list[Slot], geometry: Geometry) -> None:
    for out, shape in zip(outs, [data.shape, weight.shape, (geometry.split(out_grad.shape)[1],)], strict=False):
        out.has_shape(shape)


@op(
    "_backward_convolution",
    internal=True,
    shape=_backward_shape,
    outputs=lambda of_bias: ("of_data", "of_weight", "of_bias")[: 2 + of_bias],
    **CONVOLVES,
)
def convolution_backward(
    out_grad: Tensor, data: Tensor, weight: Tensor, *, geometry: Geometry, extra: Shape | None, of_bias: bool
) -> list[Tensor]:
    """Return the gradients of a convolution, or if `extra` sizes are given, of a deconvolution."""
    _, stride, pad, dilate, groups, *_ = geometry
    out_grad, data, weight = map(geometry.to_torch, (out_grad, data, weight))
    window = stride, pad, dilate, extra is not None, extra or (0,) * len(pad), groups
    found = torch.ops.aten.convolution_backward.default(
        out_grad, data, weight, [out_grad.shape[1]], *window, (True, True, of_bias)
    )
    return [*map(geometry.from_torch, found[:2]), *found[2 : 2 + of_bias]]


@convolution_backward.gradient("out_grad")
def _(grads: list[Value], out_grad: Spec, data: Value, weight: Value, geometry: Geometry, extra: Shape | None) -> Value:
    layer = convolve if extra is None else data_gradient
    pairs = (grads[0], weight), (data, grads[1])
    first, second = (layer(*pair, geometry=geometry, shape=out_grad.shape) for pair in pairs)
    per_filter = geometry.join(1, -1, (1,) * len(geometry.kernel))
    return first + second + reshaped(grads[2], per_filter) if len(grads) == 3 else first + second


@convolution_backward.gradient("data")
def _(grads: list[Value], out_grad: Value, data: Spec, geometry: Geometry, extra: Shape | None) -> Value:
    return (_data_rule if extra is None else _transposed_data_rule)(out_grad, data, grads[1], geometry)


@convolution_backward.gradient("weight")
def _(grads: list[Value], out_grad: Value, weight: Spec, geometry: Geometry, extra: Shape | None) -> Value:
    return (_weight_rule if extra is None else _transposed_weight_rule)(out_grad, grads[0], weight, geometry)


def _in_one_call(out: Spec, needed: set[str]) -> bool:
    return out.device.is_gpu and out.dtype.is_float and out.size > 0 and needed >= {"data", "weight"}


def _joint_rule(
    grad: Value, data: Value, weight: Value, geometry: Geometry, extra: Shape | None, needed: set[str], call: Call
) -> list[Value | None]:
    found = convolution_backward(grad, data, weight, geometry=geometry, extra=extra, of_bias="bias" in needed)
    return [*found, None][: len(call.op.inputs)]


def add_layer_rules(layer: Op, transposed: bool) -> None:
    """Give its gradients to a layer whose inputs are data, a weight and perhaps a bias. It must derive `extra`."""
    layer.gradient(*layer.inputs, when=_in_one_call)(_joint_rule)
    rules: Any = (_transposed_data_rule, _transposed_weight_rule) if transposed else (_data_rule, _weight_rule)
    for name, rule in zip(layer.inputs, (*rules, _bias_rule), strict=False):
        layer.gradient(name, when=lambda out, needed: not _in_one_call(out, needed))(rule)


add_layer_rules(convolution, transposed=False)
add_layer_rules(deconvolution, transposed=True)
