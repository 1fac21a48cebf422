"""Sending only the large elements of gradients (Aji and Heafield, 2017)."""

import math

import torch
from torch import Tensor

from relight._core.runtime.array import Array
from relight._core.types.sparse import RowSparse
from relight._distributed.collectives import Labelled, all_sum
from relight._distributed.group import Group


def sum_largest(group: Group, arrays: Labelled, residual: Array | None, bar: float, is_share: bool) -> None:
    """Replace the arrays with the sum of each worker's large elements.

    Those are the ones whose magnitude is at least `bar`, or with `is_share` that share of all the arrays' elements.
    `residual` is added first, and keeps what is not sent.
    """
    flat = torch.cat([array.tensor.view(-1) for array in arrays.values()])
    if residual is not None:
        flat += residual.tensor.view(-1)
    places = _largest(flat, bar, is_share)
    sent = Array.wrap(RowSparse((len(flat),), flat[places], places), next(iter(arrays.values())).spec.device)
    (total,) = all_sum(group, {f"the large elements of {' and '.join(arrays)}": sent}).arrays
    if residual is not None:
        residual.write(flat.index_fill_(0, places, 0).view(residual.shape))
    runs = total.tensor.to_dense().split([array.spec.size for array in arrays.values()])
    for array, run in zip(arrays.values(), runs, strict=True):
        array.write(run.view(array.shape))


def _largest(flat: Tensor, bar: float, is_share: bool) -> Tensor:
    """Return the positions to send, in order. A NaN is among them, or it would sit unseen in the residual."""
    if is_share:
        return flat.abs().topk(math.ceil(bar * len(flat)), sorted=False).indices.sort().values
    return (~(flat.abs() < bar) & (flat != 0)).nonzero().flatten()
