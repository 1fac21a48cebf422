"""Summing and broadcasting arrays over the workers. Every worker ends with the very same bits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import Work

from relight._core.runtime import deferred
from relight._core.runtime.array import Array
from relight._core.types.dtypes import DType
from relight._core.types.sparse import RowSparse, to_storage
from relight._distributed.buckets import Bucket, lay_out, summed_as
from relight._distributed.group import Group, digest, finish
from relight._distributed.overlap import EarlySums, Terms
from relight._kernels.sparse.entries import merge

#: Arrays under labels, by which the workers check that they mean the same ones, and errors name them.
#: If all workers list those of a sum in one order, neighbours travel together.
Labelled = Mapping[str, Array]


class Sums(NamedTuple):
    """The sum of each array, and what each worker sent along."""

    arrays: list[Array]
    notes: list[Any]


class Overlap(NamedTuple):
    """What may have begun a sum during the backward pass, and the buffers of which each array is the total."""

    early: EarlySums
    terms: Mapping[str, Terms]


def all_sum(group: Group, arrays: Labelled, note: Any = None, overlap: Overlap | None = None) -> Sums:
    """Return the sums as new arrays. Of row_sparse ones, only the stored rows travel."""
    return _sum(group, arrays, note, None, in_place=False, overlap=overlap)


def all_sum_in_place(group: Group, arrays: Labelled, wire: DType | None = None, overlap: Overlap | None = None) -> None:
    """Replace each array with its sum. Dense ones travel, and are added, as `wire` if that is given."""
    sums = _sum(group, arrays, None, wire, in_place=True, overlap=overlap)
    for array, total in zip(arrays.values(), sums.arrays, strict=True):
        array.write(total.tensor)


def broadcast(group: Group, arrays: Labelled) -> None:
    """Overwrite each array with the first worker's."""
    tensors = [_as_rows(array.tensor) for array in arrays.values()]
    sparse = [tensor for tensor in tensors if isinstance(tensor, RowSparse)]
    with group.handshake("sharing first values", _items(arrays), [len(each.indices) for each in sparse]) as counts:
        for tensor, count in zip(sparse, counts[0], strict=True):
            if group.rank:
                tensor.values = tensor.values.new_empty(count, *tensor.shape[1:])
            tensor.indices = tensor.indices.new_empty(count) if group.rank else tensor.indices.clone()
        parts = [tensor for tensor in tensors if isinstance(tensor, Tensor)]
        parts += [part for tensor in sparse for part in (tensor.indices, tensor.values)]
        # As bytes, since gloo lacks some dtypes.
        raw = {str(number): part.view(-1).view(torch.uint8) for number, part in enumerate(parts) if part.numel()}
        buckets = list(lay_out(group, raw, None, in_place=True))
        for label, values in _in_buckets(group, raw, buckets, True, group.start_broadcast, {}).items():
            if values is not raw[label]:
                raw[label].copy_(values)
    for array, received in zip(arrays.values(), tensors, strict=True):
        array.write(received)


def _sum(
    group: Group, arrays: Labelled, note: Any, wire: DType | None, in_place: bool, overlap: Overlap | None
) -> Sums:
    if deferred.tasks:
        deferred.wait_for([array.tensor for array in arrays.values()])
    dense = {label: array.tensor for label, array in arrays.items() if array.spec.stype == "default"}
    sparse = {label: arrays[label].tensor for label in sorted(arrays.keys() - dense.keys())}
    overlap = overlap if dense else None  # A Module sends its sparse gradients in calls of their own.
    action = "summing" if wire is None else f"summing in {wire}"
    action += " in place" if in_place else ""  # The buckets depend on it.
    said = [note, digest(list(dense)), overlap.early.reports(overlap.terms) if overlap else None]
    items = _items(dict(sorted(arrays.items())))
    with group.handshake(action, items, [*said, *(len(each.indices) for each in sparse.values())]) as heard:
        notes, orders, reports, *counts = zip(*heard, strict=True)
        if len(set(orders)) > 1:
            dense = dict(sorted(dense.items()))
        buckets = list(lay_out(group, dense, wire, in_place))
        started = overlap.early.take(buckets, overlap.terms, reports) if overlap else {}
        sums: dict[str, Any] = _in_buckets(group, dense, buckets, in_place, group.start_sum, started)
        for (label, rows), lengths in zip(sparse.items(), counts, strict=True):
            sums[label] = _sum_rows(group, rows, lengths)
    return Sums([Array(sums[label], array.spec) for label, array in arrays.items()], list(notes))


def _items(arrays: Labelled) -> list[str]:
    specs = {label: array.spec for label, array in arrays.items()}
    return [
        f"{label}, a {spec.dtype} {spec.shape} {spec.stype.replace('default', 'dense')} array"
        f"{' on a GPU' if spec.device.is_gpu else ''}"
        for label, spec in specs.items()
    ]


def _as_rows(stored: Any) -> Tensor | RowSparse:
    return stored if isinstance(stored, Tensor) else to_storage(stored, "row_sparse")


def _in_buckets(
    group: Group,
    tensors: Mapping[str, Tensor],
    buckets: Sequence[Bucket],
    in_place: bool,
    start: Callable[[Tensor], Work],
    started: Mapping[Bucket, list[Tensor]],
) -> dict[str, Tensor]:
    """Apply a collective to the buckets that have not been started yet. One is sent while the next is filled.

    A result is a view of its bucket, or with `in_place` may be its input.
    """
    results, works = dict(tensors), []
    for bucket in buckets:
        members = [tensors[label] for label in bucket.labels]
        if bucket in started:
            members = started[bucket]
        elif in_place and len(members) == 1 and (members[0].device, members[0].dtype) == (bucket.device, bucket.dtype):
            works.append(start(members[0]))
        else:
            packed, members = bucket.pack(members)
            works.append(start(packed))
        results.update(zip(bucket.labels, members, strict=True))
    finish(*works)
    group.finish_offered()
    return {label: results[label].to(tensor.device, tensor.dtype) for label, tensor in tensors.items()}


def _sum_rows(group: Group, own: RowSparse, counts: Sequence[int]) -> RowSparse:
    device = own.values.device
    post = group.post_for(device)
    gathered = zip(group.gather(own.values.to(post), counts), group.gather(own.indices.to(post), counts), strict=True)
    terms = [RowSparse(own.shape, values.to(summed_as(own.dtype)), indices) for values, indices in gathered]
    total, slots = merge(terms)
    assert isinstance(total, RowSparse)
    for term, places in zip(terms, slots, strict=True):  # One at a time, so that a GPU too adds in a fixed order.
        total.values.index_add_(0, places, term.values)
    return total.with_values(total.values.to(own.dtype)).to(device)
