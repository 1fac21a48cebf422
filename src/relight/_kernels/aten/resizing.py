"""Enlarging images whose channels come first, for which ATen computes one pixel at a time."""

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._ops.vision.bilinear import Taps, linear_taps, sample
from relight._ops.vision.resizing import bilinear_resize

_SHORTEST_ROW = 16  # A shorter one does not fill a vector.


def _applies(data: Spec, out: Spec) -> bool:
    return float32_on_cpu([data]) and out.shape[2] >= 2 * data.shape[2] - 1 and out.shape[3] >= _SHORTEST_ROW


@bilinear_resize.faster(when=_applies)
def enlarge_by_rows(data: Tensor, like: Tensor | None = None, *, align_corners: bool, result: Spec) -> Tensor:
    """Widen the few rows that there are, and then blend whole rows."""
    if not data.is_contiguous():
        return bilinear_resize.kernel(data, align_corners=align_corners, result=result)
    (batch, channels, height, width), old_height = result.shape, data.shape[2]
    rows = torch.ops.aten.upsample_bilinear2d.default(data, (old_height, width), align_corners).reshape(-1, width)
    steps = torch.arange(height, dtype=data.dtype)
    if align_corners:
        positions = steps * ((old_height - 1) / max(height - 1, 1))
    else:
        positions = (steps + 0.5) * (old_height / height) - 0.5
    taps = linear_taps(positions, old_height, torch.ones(height, dtype=torch.bool))
    places = taps.places + torch.arange(batch * channels).view(batch, channels, 1, 1) * old_height
    return sample(rows, Taps(places, taps.weights.expand(places.shape)))
