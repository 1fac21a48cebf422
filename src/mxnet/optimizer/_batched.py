"""The bases of the built-in optimizers, which update all weights in one call."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, Optimizer
from mxnet.optimizer._batch import Batch
from relight._engine import float16


class BatchedOptimizer(Optimizer):
    """A subclass defines `_update_batch`. If a user's subclass defines `update`, that gets one weight at a time."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change a weight and its state in place."""
        self._update_batch(Batch([index], [weight], [grad], [state], [None]))

    def _update_batch(self, batch: Batch) -> None:
        raise NotImplementedError

    def _takes_batches(self) -> bool:
        return self._keeps(BatchedOptimizer, "update", "update_multi_precision")

    def _update_all(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        masters: Sequence[NDArray | None] = [None] * len(indices)
        if self.multi_precision:
            pairs = [
                self._master_first(state) if weight.handle.spec.dtype is float16 else (None, state)
                for weight, state in zip(weights, states, strict=True)
            ]
            masters, states = zip(*pairs, strict=True)
        self._update_batch(Batch(indices, weights, grads, states, masters))

    def _keeps(self, base: type, *methods: str) -> bool:
        """Whether neither a subclass nor this object has replaced any of these methods of a base class."""
        return all(getattr(getattr(self, name), "__func__", None) is getattr(base, name) for name in methods)

    def _begin_updates(self, indices: Sequence[Index]) -> dict[str, Any]:
        """Count an update of each weight, and return the settings that every step takes."""
        lrs, wds = self._count_and_rate(indices)
        return {"lr": list(lrs), "wd": list(wds), **self._gradient_settings()}

    def _count_and_rate(self, indices: Sequence[Index]) -> tuple[Sequence[float], Sequence[float]]:
        """Return the learning rates and the decays. As in MXNet, each weight's are found right after it is counted."""
        if len(indices) > 1 and self._keeps(Optimizer, "_update_count", "_get_lr", "_get_wd", "_get_lrs", "_get_wds"):
            self._update_count(indices[0])
            counts = self._index_update_count
            latest = max([counts.get(index, self.begin_num_update) for index in indices[1:]])
            if latest < self.num_update or self.lr_scheduler is None:  # Then counting the others changes no rate.
                self._update_count(tuple(indices[1:]))
                return self._get_lrs(indices), self._get_wds(indices)
            rates, indices = [(self._get_lr(indices[0]), self._get_wd(indices[0]))], indices[1:]
        else:
            rates = []
        for index in indices:
            self._update_count(index)
            rates.append((self._get_lr(index), self._get_wd(index)))
        return [lr for lr, _ in rates], [wd for _, wd in rates]

    def _steps(self, indices: Sequence[Index]) -> list[int]:
        """Return how often each weight has been updated."""
        return [self._index_update_count[index] for index in indices]


class DirectOptimizer(BatchedOptimizer):
    """Its `update_multi_precision` bypasses `update`, as in MXNet's SGD, NAG, LARS and LAMB.

    So a subclass's `update` has never run in training, and calling it would change what that program learns.
    """

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update a weight, or a sequence of weights of one dtype on one device."""
        self._update_impl(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Like `update`, for states from `create_state_multi_precision`. Trainers and modules call this one."""
        first = weight[0] if isinstance(index, list | tuple) else weight
        self._update_impl(index, weight, grad, state, multi_precision=self._has_master(first))

    def _update_impl(self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False) -> None:
        indices, weights, grads, states = _as_columns(indices, weights, grads, states)
        if multi_precision:
            self._update_all(indices, weights, grads, states)
        else:
            self._update_batch(Batch(indices, weights, grads, states, [None] * len(indices)))

    def _takes_batches(self) -> bool:
        if not self._keeps(DirectOptimizer, "update") and self._keeps(DirectOptimizer, "update_multi_precision"):
            advice = "Define update_multi_precision to change its steps."
            warnings.warn(f"as in MXNet, training never calls {type(self).__name__}.update. {advice}", stacklevel=1)
        return self._keeps(DirectOptimizer, "update_multi_precision", "_update_impl")


class AggregatingOptimizer(DirectOptimizer):
    """It counts a group of weights before it finds their rates, as MXNet's SGD, LARS and LAMB do."""

    def _count_and_rate(self, indices: Sequence[Index]) -> tuple[Sequence[float], Sequence[float]]:
        self._update_count(tuple(indices))
        return self._get_lrs(indices), self._get_wds(indices)


def aggregation_size(default: int) -> int:
    """Return `aggregate_num`. It is for subclasses, and for MXNet, whose kernels have a limit."""
    return int(os.environ.get("MXNET_OPTIMIZER_AGGREGATION_SIZE", default))


def _as_columns(index: Any, *others: Any) -> tuple[Any, ...]:
    """Return the arguments for one weight, or for several, as sequences."""
    return (index, *others) if isinstance(index, list | tuple) else tuple([each] for each in (index, *others))
