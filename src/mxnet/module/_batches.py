"""Dealing a batch out to several contexts, and putting their results together."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet.context import cpu
from mxnet.ndarray import NDArray
from relight._engine import ShapeError


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Return each context's rows. Shares are rounded one by one, and the last context gets what is left."""
    shares = [int(round(load * batch_size / sum(work_load_list))) for load in work_load_list[:-1]]  # noqa: RUF046
    bounds = list(itertools.pairwise([0, *itertools.accumulate(shares), batch_size]))
    if any(start >= stop for start, stop in bounds):
        raise ValueError(f"a batch of {batch_size} is too small to be shared out in the ratio {list(work_load_list)}.")
    return [slice(*pair) for pair in bounds]


def parts_of(whole: NDArray, sizes: Sequence[int], axis: int) -> list[NDArray]:
    """Cut an array into parts of the given sizes. If it has no batch axis, each part is the whole."""
    if len(sizes) == 1 or not 0 <= axis < whole.ndim:
        return [whole] * len(sizes)
    if whole.shape[axis] != sum(sizes):
        raise ShapeError(f"an array of shape {whole.shape} cannot be cut into {list(sizes)} along axis {axis}.")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [whole[start:stop] if axis == 0 else whole.slice_axis(axis, start, stop) for start, stop in bounds]


def parts_like(whole: NDArray, models: Sequence[NDArray], axis: int) -> list[NDArray]:
    """Cut an array into parts as large as `models`."""
    return parts_of(whole, [model.shape[axis] if model.ndim > max(axis, 0) else 1 for model in models], axis)


def scatter(name: str, source: Any, targets: Sequence[NDArray], axis: int) -> None:
    """Copy an array into its parts, or a list of arrays into one part each."""
    parts = source if isinstance(source, list | tuple) else parts_like(source, targets, axis)
    if len(parts) != len(targets):
        raise ValueError(f"{name} comes in {len(parts)} parts, but there are {len(targets)} contexts.")
    for part, target in zip(parts, targets, strict=True):
        if part.shape != target.shape:
            raise ShapeError(f"{name} is bound with shape {target.shape}, but got shape {part.shape}.")
        if isinstance(part, np.ndarray):
            target[...] = part
        else:
            part.copyto(target)


def gather(parts: Sequence[NDArray], axis: int) -> NDArray:
    """Join the parts on the first one's context. If they have no batch axis, the first stands for all."""
    first = parts[0]
    if len(parts) == 1 or not 0 <= axis < first.ndim:
        return first
    return nd.concat(*[part.as_in_context(first.context) for part in parts], dim=axis)


def mean_of(replicas: Sequence[NDArray]) -> NDArray:
    """Return the mean, in enough precision that equal replicas give back their own values."""
    if len(replicas) == 1:
        return replicas[0]
    return nd.add_n(*[replica.as_in_context(cpu()).astype("float64") for replica in replicas]) / len(replicas)
