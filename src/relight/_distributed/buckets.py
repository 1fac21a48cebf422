"""Which dense arrays travel together.

With three workers or more, the order in which a ring adds an element's terms depends on its place in its bucket. So the
layout follows from the arrays of one call alone, never from timing or from earlier steps, which a resumed job lacks.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._distributed.group import Group

#: Small arrays travel together, in buckets of up to so many elements.
BUCKET_SIZE = 1 << 21
#: This many elements are worth a message of their own.
MESSAGE_SIZE = 1 << 18


class Bucket(NamedTuple):
    """The labels of some arrays, and the device and dtype of the tensor in which they travel."""

    labels: tuple[str, ...]
    device: torch.device
    dtype: torch.dtype

    def pack(self, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Copy the arrays' tensors into a new one. Return that, and each one's view of it."""
        sizes = [tensor.numel() for tensor in tensors]
        packed = torch.empty(sum(sizes), dtype=self.dtype, device=self.device)
        views = [run.view(tensor.shape) for tensor, run in zip(tensors, packed.split(sizes), strict=True)]
        torch._foreach_copy_(views, [tensor.to(self.device) for tensor in tensors])
        return packed, views


def summed_as(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which values travel and are added."""
    return torch.float32 if dtypes.BY_TORCH[dtype].is_half else dtype


def lay_out(group: Group, tensors: Mapping[str, Tensor], wire: DType | None, in_place: bool) -> Iterator[Bucket]:
    """Yield the buckets of all tensors that have elements. They travel as `wire` if that is given.

    The first buckets are small. They hold a network's first layers, whose gradients come last, when no computing is
    left to hide their journey behind. `in_place` sends large tensors alone, which spares them two copies.
    """
    filling: dict[tuple[torch.device, torch.dtype], tuple[list[str], int]] = {}
    done = 0
    for label, tensor in tensors.items():
        kind = group.post_for(tensor.device), summed_as(tensor.dtype) if wire is None else wire.torch
        limit = min(max(done, MESSAGE_SIZE), BUCKET_SIZE)
        if tensor.numel() >= (MESSAGE_SIZE if in_place else limit):
            yield Bucket((label,), *kind)
            done += tensor.numel()
        elif tensor.numel():
            labels, size = filling.pop(kind, ([], 0))
            if size + tensor.numel() > limit:
                yield Bucket(tuple(labels), *kind)
                done += size
                labels, size = [], 0
            labels.append(label)
            filling[kind] = labels, size + tensor.numel()
    for kind, (labels, _) in filling.items():
        yield Bucket(tuple(labels), *kind)
