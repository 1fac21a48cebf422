"""The base of optimizers that update many weights in one call."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, Optimizer


class Group(NamedTuple):
    """Weights of one dtype on one device, and all that goes with each."""

    indices: Sequence[Index]
    weights: Sequence[NDArray]
    grads: Sequence[NDArray]
    states: Sequence[Any]
    #: The float32 copies of the weights, if they have any.
    masters: Sequence[NDArray] | None
    lrs: Sequence[float]
    wds: Sequence[float]


def aggregation_size(default: int) -> int:
    """Return `aggregate_num`. It is for subclasses, and for MXNet, whose kernels have a limit."""
    return int(os.environ.get("MXNET_OPTIMIZER_AGGREGATION_SIZE", default))


class GroupedOptimizer(Optimizer):
    """Its methods take one weight, or sequences. A subclass's own `update` still gets one weight at a time."""

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update a weight, or a sequence of weights of one dtype on one device."""
        self._update_impl(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Like `update`, for states from `create_state_multi_precision`."""
        columns = _as_columns(index, weight, grad, state)
        if self._overrides("update"):
            for row in zip(*columns, strict=True):
                super().update_multi_precision(*row)
        else:
            self._update_impl(index, weight, grad, state, multi_precision=self._has_master(columns[1][0]))

    def _update_impl(self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False) -> None:
        indices, weights, grads, states = _as_columns(indices, weights, grads, states)
        masters = None
        if multi_precision:
            masters, states = zip(*map(self._master_first, states), strict=True)
        self._update_count(indices)
        lrs, wds = self._rates(indices)
        self._update_group(Group(indices, weights, grads, states, masters, lrs, wds))

    def _update_group(self, group: Group) -> None:
        raise NotImplementedError

    def _rates(self, indices: Sequence[Index]) -> tuple[list[float], list[float]]:
        """Return the learning rates and the decays."""
        return self._get_lrs(indices), self._get_wds(indices)

    def _group_size(self) -> int:
        # Our kernels take any number of weights, but a subclass may count on `aggregate_num`.
        if self._overrides("update_multi_precision") or self._overrides("_update_impl"):
            return self.aggregate_num
        return sys.maxsize

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(GroupedOptimizer, method)


def by_dtype_and_device(rows: Sequence[tuple[Any, ...]]) -> list[list[tuple[Any, ...]]]:
    """Group the arguments of several updates by their weights."""
    groups: dict[object, list[tuple[Any, ...]]] = {}
    for row in rows:
        spec = row[1].handle.spec
        groups.setdefault((spec.dtype, spec.device), []).append(row)
    return list(groups.values())


def _as_columns(index: Any, *others: Any) -> tuple[Any, ...]:
    """Return the arguments for one weight, or for several, as sequences."""
    return (index, *others) if isinstance(index, list | tuple) else tuple([each] for each in (index, *others))
