"""Running an optimizer's formula on one weight or on many.

A formula changes its first argument and its state in place, and leaves its second, the gradient, alone. It never sees
half precision. It gets tensors and numbers, or on a GPU the lists and vectors of `tensor_lists.py`.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._ops.optim.tensor_lists import TensorList, Workspace, copy_all, dtype_of, working_dtype

Formula = Callable[..., None]

_GRADIENT = 1
#: The elements that are updated together. It bounds the temporaries, and is enough to hide the launches.
_MAX_ELEMENTS = 1 << 25


def update_one(formula: Formula, tensors: Sequence[Tensor], settings: Mapping[str, Any]) -> None:
    """Apply a formula to one weight. State is used before it is rounded, since a small square would vanish."""
    dtype = working_dtype(tensors[0].dtype)
    wide = [tensor if tensor.dtype is dtype else tensor.to(dtype) for tensor in tensors]
    formula(*wide, **settings)
    for at, (tensor, copy) in enumerate(zip(tensors, wide, strict=True)):
        if copy is not tensor and at != _GRADIENT:
            tensor.copy_(copy)


class Updates:
    """The arguments of a formula for many weights on one device.

    `columns` holds the weights, the gradients and each kind of state. A setting that is a list or a tuple, or a vector
    on the device, has a value for each weight.
    """

    def __init__(self, columns: Sequence[Sequence[Tensor]], settings: Mapping[str, Any]) -> None:
        self.columns = columns
        #: The settings that are the same for all weights, and the others.
        self.shared: dict[str, Any] = {}
        self.varying: dict[str, Any] = {}
        for name, value in settings.items():
            if isinstance(value, Tensor) and value.ndim and not value.is_cuda:
                value = value.tolist()
            if isinstance(value, list | tuple) and value.count(value[0]) == len(value):
                self.shared[name] = value[0]
            elif isinstance(value, list | tuple) or (isinstance(value, Tensor) and value.ndim):
                self.varying[name] = value
            else:
                self.shared[name] = value

    def apply(self, formula: Formula) -> None:
        """Update all weights: together on a GPU, and in turn in main memory, where each then stays in the cache."""
        if not self.columns[0][0].is_cuda:
            return self.apply_in_turn(formula)
        for batch in self._batches():
            if len(batch.columns[0]) == 1 and not batch.varying:
                batch.apply_in_turn(formula)
            else:
                batch._apply_together(formula)

    def apply_in_turn(self, formula: Formula) -> None:
        """Update one weight after another."""
        for at, tensors in enumerate(zip(*self.columns, strict=True)):
            update_one(formula, tensors, self.shared | {name: values[at] for name, values in self.varying.items()})

    def has_only(self, dtype: torch.dtype) -> bool:
        """Whether every tensor has this dtype."""
        return set(map(dtype_of, itertools.chain(*self.columns))) == {dtype}

    def _apply_together(self, formula: Formula) -> None:
        dtype = working_dtype(self.columns[0][0].dtype)
        vectors = {name: each if isinstance(each, Tensor) else np.array(each) for name, each in self.varying.items()}
        with Workspace() as workspace:
            lists = [
                TensorList(column, workspace)
                if set(map(dtype_of, column)) == {dtype}
                else workspace.converted(column, dtype)
                for column in self.columns
            ]
            formula(*lists, **self.shared, **vectors)
            for at, (column, wide) in enumerate(zip(self.columns, lists, strict=True)):
                if wide.parts is not column and at != _GRADIENT:
                    copy_all(column, wide.parts)

    def _batches(self) -> Iterator["Updates"]:
        """Split the weights into batches of one working dtype and at most `_MAX_ELEMENTS`, or of one larger weight."""
        weights = self.columns[0]
        is_uniform = len({working_dtype(dtype) for dtype in set(map(dtype_of, weights))}) == 1
        if is_uniform and sum(map(Tensor.numel, weights)) <= _MAX_ELEMENTS:
            yield self
            return
        for dtype in torch.float32, torch.float64:
            positions: list[int] = []
            size = 0
            for at, weight in enumerate(weights):
                if working_dtype(weight.dtype) is not dtype:
                    continue
                if positions and size + weight.numel() > _MAX_ELEMENTS:
                    yield self._part(positions)
                    positions, size = [], 0
                positions.append(at)
                size += weight.numel()
            if positions:
                yield self._part(positions)

    def _part(self, positions: list[int]) -> "Updates":
        def picked(values: Any) -> Any:
            if not isinstance(values, Tensor):
                return [values[at] for at in positions]
            return values.index_select(0, torch.tensor(positions).to(values.device, non_blocking=True))

        varying = {name: picked(values) for name, values in self.varying.items()}
        return Updates([picked(column) for column in self.columns], self.shared | varying)
