"""Calling those of PyTorch's functions that begin with an LU factorisation."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MAX_BATCHED_SIDE = 64


def by_lu(function: Callable[..., Any], A: Tensor, *others: Tensor) -> Any:
    """Return `function(A, *others)` for stacks of one length, taking large matrices one at a time.

    After `torch.set_num_threads`, MKL starts threads inside those that share out a stack, and silently gives wrong
    factors (PyTorch 2.13, from 150 rows on).
    """
    batch = A.shape[:-2]
    if not A.is_cpu or math.prod(batch) < 2 or A.shape[-1] <= _MAX_BATCHED_SIDE:
        return function(A, *others)
    results = list(map(function, *[each.flatten(0, -3) for each in (A, *others)]))
    if isinstance(results[0], Tensor):
        return torch.stack(results).unflatten(0, batch)
    return [torch.stack(parts).unflatten(0, batch) for parts in zip(*results, strict=True)]
