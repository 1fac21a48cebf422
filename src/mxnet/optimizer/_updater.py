"""The object that holds an optimizer's state for each weight."""

from typing import Any

from mxnet._kinds import as_classic, is_numpy
from mxnet.context import Context
from mxnet.ndarray import NDArray
from mxnet.optimizer import _states
from mxnet.optimizer._base import Index, Optimizer


class Updater:
    """Applies an optimizer to the weights on one device, making each weight's state when it is first needed."""

    #: Under which number the optimizer counts these updates, if not the device's.
    _replica: int | None = None
    aggregate_updates = False

    def __init__(self, optimizer: Optimizer) -> None:
        self.states: dict[Index, Any] = {}
        #: Whether each state is known to be on its weight's device. One that was just loaded is not.
        self.states_synced: dict[Index, bool] = {}
        self._adopt(optimizer)

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update a weight in place, or a sequence of them."""
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        if not index:
            return
        if is_numpy(weight[0]):  # Optimizers, and users' own too, are written for NDArrays.
            grad, weight = as_classic(grad), as_classic(weight)
        optimizer = self._count_as(weight[0])
        keys = [key.decode() if isinstance(key, bytes) else key for key in index]
        if not len(keys) == len(grad) == len(weight):
            raise ValueError(f"there are {len(keys)} indices, {len(grad)} gradients and {len(weight)} weights.")
        states = list(map(self._state_of, keys, weight))
        # A weight that is listed twice takes its second step from where its first ended.
        if optimizer._takes_batches() and len(set(keys)) == len({each.handle for each in weight}) == len(keys):
            optimizer._update_all(keys, weight, grad, states)
            return
        rows = list(zip(keys, weight, grad, states, strict=True))
        if optimizer._takes_batches() or not self.aggregate_updates:
            for row in rows:
                optimizer.update_multi_precision(*row)
            return
        size = max(optimizer.aggregate_num, 1)
        for group in _by_dtype_and_device(rows):
            for start in range(0, len(group), size):
                optimizer.update_multi_precision(*zip(*group[start : start + size], strict=True))

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """Return a state with all of its arrays on a device."""
        if isinstance(state, list | tuple):
            parts = [self.sync_state_context(part, context) for part in state]
            return parts if isinstance(state, list) else tuple(parts)
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """Return the states as a pickle that MXNet can read, with the optimizer if asked."""
        return _states.encode(self.states, self.optimizer, dump_optimizer)

    def set_states(self, states: bytes) -> None:
        """Replace the states with those from `get_states`, and the optimizer too if it is among them.

        This runs no code from the pickle. A custom optimizer or scheduler must have been imported already.
        """
        self.states, optimizer = _states.decode(states, self.optimizer)
        self.states_synced = dict.fromkeys(self.states, False)
        if optimizer is not None:
            self._adopt(optimizer)

    def _adopt(self, optimizer: Optimizer) -> None:
        self.optimizer, self.aggregate_updates = optimizer, optimizer.aggregate_num > 0

    def _count_as(self, weight: NDArray) -> Optimizer:
        """Return the optimizer, switched to the counts of updates that it keeps for this weight's device."""
        self.optimizer._set_current_context(weight.handle.spec.device.id if self._replica is None else self._replica)
        return self.optimizer

    def _state_of(self, key: Index, weight: NDArray) -> Any:
        if key not in self.states:
            self.states[key] = self.optimizer.create_state_multi_precision(key, weight)
        elif self.states_synced.get(key):
            return self.states[key]
        else:
            self.states[key] = self.sync_state_context(self.states[key], weight.context)
        self.states_synced[key] = True
        return self.states[key]


def _by_dtype_and_device(rows: list[Any]) -> list[list[Any]]:
    """Group the arguments of several updates by their weights."""
    groups: dict[object, list[Any]] = {}
    for row in rows:
        spec = row[1].handle.spec
        groups.setdefault((spec.dtype, spec.device), []).append(row)
    return list(groups.values())


def get_updater(optimizer: Optimizer) -> Updater:
    """Return a function `update(index, grad, weight)` that applies the optimizer."""
    return Updater(optimizer)
