"""Functions of tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor


def round_half_away(x: Tensor) -> Tensor:
    """Round halves away from zero. torch.round takes them to the even number."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


def modulo(x: Tensor | float, divisor: Tensor) -> Tensor:
    """Return `x % divisor`, or zero where the divisor is zero."""
    is_zero = divisor == 0
    return (x % divisor.masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


def gamma_function(x: Tensor) -> Tensor:
    """Return the gamma function, which left of zero changes sign at each integer."""
    is_negative = (x < 0) & (x.floor() % 2 == 1)
    return torch.where(is_negative, -1, 1) * x.lgamma().exp()


def assigned(x: Tensor, key: tuple[slice | Tensor, ...], new: Tensor | float) -> Tensor:
    """Return a copy of `x` after `x[key] = new`."""
    x = x.clone()
    x[key] = new
    return x


def slice_like(x: Tensor, like: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Cut `x` down to the sizes that `like` has on some axes."""
    for dim in dims:
        x = x.narrow(dim, 0, like.size(dim))
    return x


def index_array(x: Tensor) -> Tensor:
    """Return the position of each element, along a new last axis."""
    ranges = [torch.arange(size, device=x.device) for size in x.shape]
    return torch.stack(torch.meshgrid(ranges, indexing="ij"), dim=-1)


def stable_topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """Do what torch.topk does, but take the first of equal values first."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def eigen_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return eigenvectors as rows whose largest element is positive, and the values."""
    values, columns = torch.linalg.eigh(x)
    rows = columns.mT
    return rows * rows.gather(-1, rows.abs().argmax(-1, keepdim=True)).sign(), values


def depth_to_space(x: Tensor, size: int) -> Tensor:
    """Spread channels over blocks of pixels. F.pixel_shuffle has another order."""
    return F.pixel_shuffle(F.channel_shuffle(x, size * size), size)


def space_to_depth(x: Tensor, size: int) -> Tensor:
    """Gather blocks of pixels into channels. F.pixel_unshuffle has another order."""
    return F.channel_shuffle(F.pixel_unshuffle(x, size), x.size(1))


def scaled_size(size: int, scale: float) -> int:
    """Scale the side of an image, rounding as MXNet did: in float32, and then down."""
    return int(torch.tensor(size, dtype=torch.float32) * scale)


def resize_bilinear(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize images. A side that shrinks to one pixel keeps its first."""
    rows, columns = (1 if each == 1 else None for each in size)
    return F.interpolate(x[..., :rows, :columns], size, mode="bilinear")


def flow_grid(flow: Tensor) -> Tensor:
    """Turn a flow of (x, y) in pixels into positions from -1 to 1."""
    height, width = flow.shape[2:]
    x = flow[:, 0] + torch.arange(width, device=flow.device)
    y = flow[:, 1] + torch.arange(height, device=flow.device)[:, None]
    return torch.stack([x / max(width - 1, 1), y / max(height - 1, 1)], dim=1) * 2 - 1


def sample_pixels(images: Tensor, y: Tensor, x: Tensor, padding_mode: str) -> Tensor:
    """Read images bilinearly at positions in pixels, of shape (batch, rows, cols)."""
    height, width = images.shape[2:]
    grid = torch.stack([(2 * x + 1) / width, (2 * y + 1) / height], dim=-1) - 1
    return F.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def correlation(
    first: Tensor,
    second: Tensor,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """Compare patches of two images, with a channel for each displacement."""
    first, second = (F.pad(each, [pad_size] * 4) for each in (first, second))
    height, width = (size - 2 * max_displacement for size in first.shape[2:])
    first = first.narrow(2, max_displacement, height).narrow(3, max_displacement, width)
    starts = range(max_displacement % stride2, 2 * max_displacement + 1, stride2)
    scores = []
    for top in starts:
        for left in starts:
            moved = second.narrow(2, top, height).narrow(3, left, width)
            terms = first * moved if is_multiply else (first - moved).abs()
            scores.append(terms.mean(1))
    return F.avg_pool2d(torch.stack(scores, dim=1), kernel_size, stride1)
