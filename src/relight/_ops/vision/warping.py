"""Operators that read images at learned positions: spatial transformers and deformable convolutions."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.casts import given_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float
from relight._ops.nn.convolution import Geometry, convolution_shape
from relight._ops.tensor.joining import concat
from relight._ops.tensor.slicing import slice_axis
from relight._ops.vision.bilinear import PIECE, counting, crossed, linear_taps, sample, table_of

_WARP: dict[str, Any] = {"dtype": all_same_float, "widen": "always", "needs_blas": True}
_Layout = Literal["NCHW", "NHWC"]


def _step(size: int) -> float:
    return 2 / max(size - 1, 1)


def _normalized(pixels: Tensor, size: int) -> Tensor:
    """Map the first pixel of an axis to -1, and the last to 1."""
    return pixels * _step(size) - 1


def _affine_grid(matrices: Tensor, sizes: Shape) -> Tensor:
    y, x = (_normalized(counting(size, matrices), size) for size in sizes)
    of_x, of_y, shift = matrices.reshape(matrices.shape[0], 2, 3, 1, 1).unbind(2)
    return of_x * x + (of_y * y[:, None] + shift)


def _affine_sizes(matrices: Slot, target_shape: Shape) -> Shape:
    if len(target_shape) != 2 or min(target_shape) < 1:
        raise ArgumentError(
            f"an affine transform needs a positive height and width, but target_shape is {target_shape}."
        )
    matrices.has_shape((UNKNOWN, 6))
    return target_shape


def _grid_shape(data: Slot, out: Slot, transform_type: str, target_shape: Shape) -> None:
    if transform_type == "affine":
        sizes = _affine_sizes(data, target_shape)
        out.has_shape((data.shape[0], 2, *sizes))
    else:
        data.has_shape((UNKNOWN, 2, UNKNOWN, UNKNOWN))
        same_shape(data, out)


@op("GridGenerator", shape=_grid_shape, **_WARP)
def grid_generator(data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)) -> Tensor:
    """Make a grid for `BilinearSampler`: of `target_shape` from 2x3 affine matrices, or from a flow in pixels."""
    if transform_type == "affine":
        return _affine_grid(data, target_shape)
    height, width = data.shape[2:]
    x, y = data[:, 0] + counting(width, data), data[:, 1] + counting(height, data)[:, None]
    return torch.stack([_normalized(x, width), _normalized(y, height)], 1)


@op("_backward_affine_grid", internal=True, shape=given_shape, **_WARP)
def _affine_gradient(out_grad: Tensor, *, shape: Shape) -> Tensor:
    y, x = (_normalized(counting(size, out_grad), size) for size in out_grad.shape[2:])
    by_row = out_grad.sum(3)
    return torch.stack([out_grad.sum(2) @ x, by_row @ y, by_row.sum(2)], -1).view(shape)


@grid_generator.gradient("data", when=lambda transform_type: transform_type == "affine")
def _(grad: Value, data: Spec) -> Value:
    return _affine_gradient(grad, shape=data.shape)


@grid_generator.gradient("data", when=lambda transform_type: transform_type == "warp")
def _(grad: Value) -> Value:
    x, y = (slice_axis(grad, axis=1, begin=at, end=at + 1) * _step(grad.shape[3 - at]) for at in range(2))
    return concat(x, y, dim=1)


@_affine_gradient.gradient("out_grad")
def _(grad: Value, out_grad: Spec) -> Value:
    return grid_generator(grad, transform_type="affine", target_shape=out_grad.shape[2:])


def _sampler_shape(data: Slot, grid: Slot, out: Slot) -> None:
    data.has_ndim(4)
    grid.has_shape((data.shape[0], 2, UNKNOWN, UNKNOWN))
    out.has_shape((grid.shape[0], data.shape[1], *grid.shape[2:]))


@op("BilinearSampler", shape=_sampler_shape, **_WARP)
def bilinear_sampler(data: Tensor, grid: Tensor, *, cudnn_off: bool | None = None) -> Tensor:
    """Read images at the (x, y) that `grid` holds. They span -1 to 1, and are zero outside."""
    return torch.grid_sampler_2d(data, grid.movedim(1, -1), 0, 0, True)  # Bilinear, zeros outside, corners aligned.


def _gradients_shape(data: Slot, grid: Slot, outs: list[Slot]) -> None:
    same_shape(data, outs[0])
    same_shape(grid, outs[1])


@op("_backward_bilinear_sampler", internal=True, shape=_gradients_shape, outputs=["of_data", "of_grid"], **_WARP)
def _sampler_gradients(out_grad: Tensor, data: Tensor, grid: Tensor) -> list[Tensor]:
    bilinear = zeros = 0  # ATen's codes for the interpolation and the padding.
    backward = torch.ops.aten.grid_sampler_2d_backward.default
    of_data, of_grid = backward(out_grad, data, grid.movedim(1, -1), bilinear, zeros, True, (True, True))
    return [of_data, of_grid.movedim(-1, 1)]


def _sampler_gradients_formula(out_grad: Tensor, data: Tensor, grid: Tensor) -> Sequence[Tensor]:
    """The same through taps, since not every version of PyTorch can differentiate that kernel."""
    data, grid = (each.clone() if each.requires_grad else each.detach().requires_grad_() for each in (data, grid))
    batch, _, height, width = data.shape
    down = linear_taps((grid[:, 1] + 1) * (height - 1) / 2, height)
    across = linear_taps((grid[:, 0] + 1) * (width - 1) / 2, width)
    taps = crossed(torch.arange(batch, device=data.device).view(batch, 1, 1), down, across, (height, width))
    total = (sample(table_of(data), taps) * out_grad.movedim(1, -1)).sum()
    return torch.autograd.grad(total, (data, grid), create_graph=True)


bilinear_sampler.gradient("data", "grid")(lambda grad, data, grid: _sampler_gradients(grad, data, grid))
derive_gradient(_sampler_gradients, "out_grad", "data", "grid", formula=_sampler_gradients_formula)


def _transformer_shape(data: Slot, loc: Slot, out: Slot, target_shape: Shape) -> None:
    data.has_ndim(4)
    loc.has_shape((data.shape[0], 6))
    out.has_shape((loc.shape[0], data.shape[1], *_affine_sizes(loc, target_shape)))


@op("SpatialTransformer", shape=_transformer_shape, **_WARP)
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    cudnn_off: bool | None = None,
) -> Tensor:
    """Resample each image to `target_shape`, through the 2x3 affine matrix in its row of `loc`."""
    return bilinear_sampler.kernel(data, _affine_grid(loc, target_shape))


@spatial_transformer.gradient("data", "loc")
def _(grad: Value, data: Value, loc: Value, target_shape: Shape) -> tuple[Value, Value]:
    grid = grid_generator(loc, transform_type="affine", target_shape=target_shape)
    of_data, of_grid = _sampler_gradients(grad, data, grid)
    return of_data, _affine_gradient(of_grid, shape=loc.shape)


def _deformable_shape(
    data: Slot, offset: Slot, weight: Slot, bias: Slot | None, out: Slot, call: Call, inputs: list[Slot]
) -> None:
    kernel, groups = call.attrs["kernel"], call.attrs["num_deformable_group"]
    if len(kernel) != 2 or groups < 1:
        raise ArgumentError(f"needs a kernel of two sizes and a positive num_deformable_group, not {kernel}, {groups}.")
    convolution_shape(data, weight, bias, out, call, call.attrs["num_filter"])
    geometry = Geometry.of(call)
    if (channels := geometry.split(data.shape)[1]) % groups:
        raise ShapeError(f"data has {channels} channels, which num_deformable_group {groups} does not divide.")
    batch, _, places = geometry.split(out.shape)
    offset.has_shape(geometry.join(batch, 2 * groups * math.prod(kernel), places))
    if "mask" in call.inputs:
        inputs[call.inputs.index("mask")].has_shape(geometry.join(batch, groups * math.prod(kernel), places))


def _deformed_patches(data: Tensor, offset: Tensor, mask: Tensor | None, geometry: Geometry) -> Tensor:
    """Return what each window reads, with the axes (image, row, column, place in the window, channel)."""
    kernel, sizes, places = geometry.kernel, data.shape[2:], offset.shape[2:]
    groups = offset.shape[1] // (2 * math.prod(kernel))
    # Each group of channels moves on its own, and so is an image of its own.
    count = data.shape[0] * groups
    moves = offset.reshape(count, *kernel, 2, *places).permute(3, 0, 4, 5, 1, 2)
    taps = []
    for axis, (move, size) in enumerate(zip(moves, sizes, strict=True)):
        starts = counting(places[axis], move) * geometry.stride[axis] - geometry.pad[axis]
        regular = starts[:, None] + counting(kernel[axis], move) * geometry.dilate[axis]
        moved = move + (regular[:, None, :, None] if axis == 0 else regular[:, None, :])
        # The first version of the layer stops dead at an image's edge; the modulated one fades to zero.
        taps.append(linear_taps(moved, size, (moved >= 0) & (moved < size) if mask is None else None))
    found = crossed(torch.arange(count, device=data.device).view(count, 1, 1, 1, 1), taps[0], taps[1], sizes)
    if mask is not None:
        found = found.scaled(mask.reshape(count, *kernel, *places).permute(0, 3, 4, 1, 2))
    samples = sample(table_of(data.reshape(count, data.shape[1] // groups, *sizes)), found)
    return samples.unflatten(0, (data.shape[0], groups)).movedim(1, -2).flatten(-2).flatten(3, 4)


def _convolve_deformed(
    data: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None, geometry: Geometry
) -> Tensor:
    data, offset, weight = map(geometry.to_torch, (data, offset, weight))
    filters = weight.flatten(2).unflatten(0, (geometry.groups, -1))
    step = PIECE // (weight[0].numel() * geometry.groups * math.prod(offset.shape[2:]) or 1) + 1
    pieces = []
    parts = [slice(at, at + step) for at in range(0, len(data) or 1, step)] if has_values(data) else [slice(None)]
    for part in parts:
        factors = None if mask is None else geometry.to_torch(mask)[part]
        patches = _deformed_patches(data[part], offset[part], factors, geometry)
        patches = patches.unflatten(-1, (geometry.groups, weight.shape[1]))
        pieces.append(torch.einsum("nyxkgc,gfck->nyxgf", patches, filters).flatten(-2))
    out = torch.cat(pieces)
    return geometry.from_torch((out if bias is None else out + bias).movedim(-1, 1))


def _geometry(kernel: Shape, stride: Shape, dilate: Shape, pad: Shape, groups: int, layout: str | None) -> Geometry:
    return Geometry(kernel, stride or (1, 1), pad or (0, 0), dilate or (1, 1), groups, layout == "NHWC")


_DEFORMABLE: dict[str, Any] = {"shape": _deformable_shape, "uses": {"bias": lambda no_bias: not no_bias}, **_WARP}


@op("_contrib_DeformableConvolution", **_DEFORMABLE)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: _Layout | None = None,
) -> Tensor:
    """Convolve, with each place of each window moved by a (y, x) in `offset`, for each deformable group of channels."""
    geometry = _geometry(kernel, stride, dilate, pad, num_group, layout)
    return _convolve_deformed(data, offset, None, weight, bias, geometry)


@op("_contrib_ModulatedDeformableConvolution", **_DEFORMABLE)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: _Layout | None = None,
) -> Tensor:
    """Convolve like `DeformableConvolution`, with each value that is read multiplied by its factor in `mask`."""
    geometry = _geometry(kernel, stride, dilate, pad, num_group, layout)
    return _convolve_deformed(data, offset, mask, weight, bias, geometry)


derive_gradient(deformable_convolution, *deformable_convolution.inputs, jointly=True)
derive_gradient(modulated_deformable_convolution, *modulated_deformable_convolution.inputs, jointly=True)
