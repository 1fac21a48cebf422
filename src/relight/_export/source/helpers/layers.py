"""Layers in which MXNet differs from PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from relight._export.source.helpers.tensors import sample_pixels


def fix_gamma(norm: nn.Module) -> nn.Module:
    """Keep a batch norm's scale at one, so that only its shift is trained."""
    norm.get_parameter("weight").requires_grad_(False)
    return norm


class GlobalStatsBatchNorm(nn.BatchNorm2d):
    """A batch norm that uses its running statistics in training too, and keeps them."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Normalise groups of channels, with one scale and one shift for each group."""
    groups = x.reshape(x.size(0), weight.size(0), -1)
    return F.group_norm(groups, weight.size(0), weight, bias, eps).reshape_as(x)


class GroupNorm(nn.Module):
    """Like nn.GroupNorm, but with weights for each group and not for each channel."""

    def __init__(
        self, num_groups: int, eps: float = 1e-5, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(num_groups, dtype=dtype))
        self.bias = nn.Parameter(torch.zeros(num_groups, dtype=dtype))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.weight, self.bias, self.eps)


class SharedDropout(nn.Module):
    """Dropout with one draw for all elements along `dims`; `always` even in eval."""

    def __init__(
        self, p: float, dims: tuple[int, ...] = (), always: bool = False
    ) -> None:
        super().__init__()
        self.p, self.dims, self.always = p, dims, always

    def forward(self, x: Tensor) -> Tensor:
        shape = [1 if dim in self.dims else size for dim, size in enumerate(x.shape)]
        return x * F.dropout(x.new_ones(shape), self.p, self.training or self.always)


class Pool(nn.Module):
    """Pooling whose windows PyTorch's own layers cannot place.

    The convention "valid" drops a last window that does not fit, "full" keeps it, and
    "same" has a window for each stride. The modes "max" and "max_with_zeros" differ
    in whether the padding counts. "sum" adds, and the other modes divide that by the
    size of the "kernel", of its part in the "padded" input, or of its part "inside".
    """

    def __init__(
        self,
        mode: str,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        convention: str = "valid",
    ) -> None:
        super().__init__()
        self.mode, self.convention = mode, convention
        self.axes = list(zip(kernel_size, stride, padding, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        if self.mode.startswith("max"):
            lowest = torch.finfo(x.dtype).min
            border = lowest if self.mode == "max" else 0
            return self.windows(x, border, lowest).amax(-1)
        windows = self.windows(x, 0, 0)
        if self.mode in ("sum", "kernel"):
            return windows.sum(-1) if self.mode == "sum" else windows.mean(-1)
        counted = self.windows(torch.ones_like(x[:1, :1]), self.mode == "padded", 0)
        return windows.sum(-1) / counted.sum(-1).clamp(min=1)

    def windows(self, x: Tensor, border: float, beyond: float) -> Tensor:
        """Return the elements of each window along a new last axis."""
        borders: list[int] = []
        overhangs: list[int] = []
        for size, (kernel, stride, padding) in zip(x.shape[2:], self.axes, strict=True):
            full = (kernel - size - 2 * padding) % stride
            overhang = {"valid": 0, "full": full, "same": kernel - 1}[self.convention]
            borders, overhangs = [padding, padding, *borders], [0, overhang, *overhangs]
        x = F.pad(F.pad(x, borders, value=border), overhangs, value=beyond)
        for dim, (kernel, stride, _) in enumerate(self.axes, start=2):
            x = x.unfold(dim, kernel, stride)
        return x.flatten(-len(self.axes))


class DeformableConv2d(nn.Conv2d):
    """A convolution whose taps are moved by `offset`, and scaled by any `mask`."""

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        batch, _, height, width = x.shape
        rows, columns = offset.shape[2:]
        taps = self.kernel_size[0] * self.kernel_size[1]
        # Each group of channels that has offsets of its own is treated as an image.
        moves = offset.reshape(-1, *self.kernel_size, 2, rows, columns).unbind(3)
        images = x.reshape(moves[0].size(0), -1, height, width)
        down = moves[0] + self.places(0, rows, x)[:, None, :, None]
        across = moves[1] + self.places(1, columns, x)[:, None, :]
        down, across = down.flatten(1, 3), across.flatten(1, 3)
        if mask is None:
            mask = (down >= 0) & (down < height) & (across >= 0) & (across < width)
            samples = sample_pixels(images, down, across, "border")
        else:
            samples = sample_pixels(images, down, across, "zeros")
        samples = samples * mask.reshape_as(down).unsqueeze(1)
        patches = samples.reshape(batch, self.in_channels * taps, rows, columns)
        weight = self.weight.reshape(self.out_channels, -1, 1, 1)
        return F.conv2d(patches, weight, self.bias, groups=self.groups)

    def places(self, dim: int, count: int, like: Tensor) -> Tensor:
        """Return where each tap of each window is along one axis, before it moves."""
        taps = torch.arange(self.kernel_size[dim]) * self.dilation[dim]
        starts = torch.arange(count) * self.stride[dim] - int(self.padding[dim])
        return (taps[:, None] + starts).to(like)
