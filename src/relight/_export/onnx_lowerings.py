"""Operators that ONNX has and ATen lacks, whose plain kernels sort regions by size in Python, or defines otherwise."""

from typing import Any

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._export.lowerings import lowering


def _pooled(name: str, data: Tensor, rois: Tensor, inputs: list[Tensor], bins: Shape, **attributes: Any) -> Tensor:
    """Apply one of ONNX's operators. A region whose image has a negative number gets zeros."""
    shape = rois.shape[0], data.shape[1], *bins
    pooled = torch.onnx.ops.symbolic(name, [data, *inputs], attributes, dtype=data.dtype, shape=shape)
    return pooled.where((rois[:, 0] > -1)[:, None, None, None], 0)


@lowering("_contrib_ROIAlign", when=lambda position_sensitive: not position_sensitive, target="onnx")
def _roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float, sample_ratio: int, aligned: bool
) -> Tensor:
    return _pooled(
        "RoiAlign",
        data,
        rois,
        [rois[:, 1:], rois[:, 0].long().clamp_min(0)],
        pooled_size,
        output_height=pooled_size[0],
        output_width=pooled_size[1],
        sampling_ratio=max(sample_ratio, 0),
        spatial_scale=float(spatial_scale),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@lowering("ROIPooling", target="onnx")
def _roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    rois = rois.masked_fill(rois[:, :1] >= data.shape[0], -1)
    inside = torch.cat([rois[:, :1].clamp_min(0), rois[:, 1:]], 1)
    settings = {"pooled_shape": list(pooled_size), "spatial_scale": float(spatial_scale)}
    return _pooled("MaxRoiPool", data, rois, [inside], pooled_size, **settings)


@lowering(
    "_power", "broadcast_power", when=lambda lhs, rhs: not (lhs.dtype.is_float or rhs.dtype.is_float), target="onnx"
)
def _whole_power(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Give 0 for zero to a negative power, as the plain kernel does. Runtimes cast an infinity there."""
    return lhs.pow(rhs).masked_fill((lhs == 0) & (rhs < 0), 0)
