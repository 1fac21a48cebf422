"""Summing and broadcasting arrays over the workers. Every worker ends with the very same bits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import Work

from relight._core import backlog, dtypes
from relight._core.array import Array
from relight._core.dtypes import DType
from relight._core.sparse import RowSparse, to_storage
from relight._distributed.group import Group, finish
from relight._kernels.sparse.entries import merge

#: Small arrays travel together, in buckets of up to so many elements. One is sent while the next is filled.
BUCKET_SIZE = 1 << 21
#: An array of this many elements is worth a message of its own, if that spares it the copies to and from a bucket.
_ALONE = 1 << 18

#: Arrays under labels, by which the workers check that they mean the same ones, and errors name them.
Labelled = Mapping[str, Array]


class Sums(NamedTuple):
    """The sum of each array, and what each worker sent along."""

    arrays: list[Array]
    notes: list[Any]


def all_sum(group: Group, arrays: Labelled, note: Any = None) -> Sums:
    """Return the sums as new arrays. Of row_sparse ones, only the stored rows travel."""
    return _sum(group, arrays, note, None, overwrite=False)


def all_sum_in_place(group: Group, arrays: Labelled, wire: DType | None = None) -> None:
    """Replace each array with its sum. Dense ones travel, and are added, as `wire` if that is given."""
    for array, total in zip(arrays.values(), _sum(group, arrays, None, wire, overwrite=True).arrays, strict=True):
        array.write(total.tensor)


def broadcast(group: Group, arrays: Labelled) -> None:
    """Overwrite each array with the first worker's."""
    tensors = [_as_rows(array.tensor) for array in arrays.values()]
    sparse = [tensor for tensor in tensors if isinstance(tensor, RowSparse)]
    with group.meeting("sharing first values", _items(arrays), [len(each.indices) for each in sparse]) as counts:
        for tensor, count in zip(sparse, counts[0], strict=True):
            if group.rank:
                tensor.values = tensor.values.new_empty(count, *tensor.shape[1:])
            tensor.indices = tensor.indices.new_empty(count) if group.rank else tensor.indices.clone()
        parts = [tensor for tensor in tensors if isinstance(tensor, Tensor)]
        parts += [part for tensor in sparse for part in (tensor.indices, tensor.values)]
        raw = [part.view(-1).view(torch.uint8) for part in parts if part.numel()]  # gloo lacks some dtypes.
        for target, values in zip(raw, _in_buckets(group, raw, None, True, group.start_broadcast), strict=True):
            if values is not target:
                target.copy_(values)
    for array, received in zip(arrays.values(), tensors, strict=True):
        array.write(received)


def _sum(group: Group, arrays: Labelled, note: Any, wire: DType | None, overwrite: bool) -> Sums:
    if backlog.tasks:
        backlog.wait_for([array.tensor for array in arrays.values()])
    dense = [array.tensor for array in arrays.values() if array.spec.stype == "default"]
    sparse = [array.tensor for array in arrays.values() if array.spec.stype != "default"]
    action = "summing" if wire is None else f"summing in {wire}"
    action += " in place" if overwrite else ""  # The buckets depend on it.
    with group.meeting(action, _items(arrays), [note, *(len(each.indices) for each in sparse)]) as heard:
        notes, *counts = zip(*heard, strict=True)
        dense_sums = iter(_in_buckets(group, dense, wire, overwrite, group.start_sum))
        sparse_sums = iter([_sum_rows(group, *each) for each in zip(sparse, counts, strict=True)])
    specs = [array.spec for array in arrays.values()]
    return Sums([Array(next(dense_sums if each.stype == "default" else sparse_sums), each) for each in specs], [*notes])


def _items(arrays: Labelled) -> list[str]:
    specs = {label: array.spec for label, array in arrays.items()}
    return [
        f"{label}, a {spec.dtype} {spec.shape} {spec.stype.replace('default', 'dense')} array"
        f"{' on a GPU' if spec.device.is_gpu else ''}"
        for label, spec in specs.items()
    ]


def _as_rows(stored: Any) -> Tensor | RowSparse:
    return stored if isinstance(stored, Tensor) else to_storage(stored, "row_sparse")


def _summed_as(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtypes.BY_TORCH[dtype].is_half else dtype


def _in_buckets(
    group: Group, tensors: Sequence[Tensor], wire: DType | None, overwrite: bool, start: Callable[[Tensor], Work]
) -> list[Tensor]:
    """Apply a collective to dense tensors. A result is a view of its bucket, or with `overwrite` may be its input."""
    results, works = list(tensors), []
    for (post, dtype), members in _buckets(group, tensors, wire, overwrite):
        bucket = tensors[members[0]]
        if not (overwrite and len(members) == 1 and (bucket.device, bucket.dtype) == (post, dtype)):
            sizes = [tensors[member].numel() for member in members]
            bucket = torch.empty(sum(sizes), dtype=dtype, device=post)
            for member, run in zip(members, bucket.split(sizes), strict=True):
                results[member] = run.view(tensors[member].shape)
            sources = [tensors[member].to(post) for member in members]
            torch._foreach_copy_([results[member] for member in members], sources)
        works.append(start(bucket))
    finish(*works)
    return [result.to(tensor.device, tensor.dtype) for result, tensor in zip(results, tensors, strict=True)]


def _buckets(
    group: Group, tensors: Sequence[Tensor], wire: DType | None, overwrite: bool
) -> Iterator[tuple[tuple[torch.device, torch.dtype], list[int]]]:
    """Yield each bucket's device and dtype, and the positions of its tensors."""
    filling: dict[tuple[torch.device, torch.dtype], tuple[list[int], int]] = {}
    for position, tensor in enumerate(tensors):
        kind = group.post_for(tensor.device), _summed_as(tensor.dtype) if wire is None else wire.torch
        if tensor.numel() >= (_ALONE if overwrite else BUCKET_SIZE):
            yield kind, [position]
        elif tensor.numel():
            members, size = filling.pop(kind, ([], 0))
            if size + tensor.numel() > BUCKET_SIZE:
                yield kind, members
                members, size = [], 0
            members.append(position)
            filling[kind] = members, size + tensor.numel()
    for kind, (members, _) in filling.items():
        yield kind, members


def _sum_rows(group: Group, own: RowSparse, counts: Sequence[int]) -> RowSparse:
    device = own.values.device
    post = group.post_for(device)
    gathered = zip(group.gather(own.values.to(post), counts), group.gather(own.indices.to(post), counts), strict=True)
    terms = [RowSparse(own.shape, values.to(_summed_as(own.dtype)), indices) for values, indices in gathered]
    total, slots = merge(terms)
    assert isinstance(total, RowSparse)
    for term, places in zip(terms, slots, strict=True):  # One at a time, so that a GPU too adds in a fixed order.
        total.values.index_add_(0, places, term.values)
    return total.with_values(total.values.to(own.dtype)).to(device)
