"""The store whose workers update the weights without waiting for each other."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mxnet import autograd
from mxnet.context import cpu
from mxnet.kvstore._arrays import Key
from mxnet.kvstore._distributed import DistributedKVStore
from mxnet.kvstore.kvstore import KVStore
from mxnet.ndarray import NDArray
from mxnet.optimizer import Updater
from relight._engine.distributed import JobError, board_of
from relight._engine.formats import array_from_bytes, array_to_bytes


class AsynchronousKVStore(DistributedKVStore):
    """Applies each push by itself, to the latest value.

    The job's board stands in for MXNet's servers. A worker that pushes takes the value and its optimizer state from
    there, makes the update, and puts both back. Only `init` and `_barrier` wait for the other workers.
    """

    # A worker's gradients, and what it knows of them, are its own affair.
    _sums, _on_any_worker = KVStore._sums, KVStore._on_any_worker

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy the latest values into `out`. With `ignore_sparse`, sparse arrays are left for `row_sparse_pull`."""
        self._refresh(list(self._checked(key, out)))
        super().pull(key, out, priority, ignore_sparse)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Fill row_sparse arrays with some rows of the latest values."""
        self._refresh(list(self._checked(key, out)))
        super().row_sparse_pull(key, out, priority, row_ids)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Update each key with the sum of this worker's gradients."""
        if self._updater is None:
            raise JobError(f"a {self.type!r} store needs an optimizer, so call set_optimizer on every worker.")
        super().push(key, value, priority)

    def _start_from(self, values: Mapping[Key, NDArray]) -> None:
        """New keys start from the first worker's values. For the others, this worker's values replace the job's."""
        known = [key for key in values if key in self._values]
        if new := {key: value for key, value in values.items() if key not in known}:
            super()._start_from(new)
        with board_of(self._group).turn():
            for key in known:
                self._values[key] = values[key]
                self._write(self._label(key), [values[key]])

    def _apply(self, sums: Mapping[Key, NDArray]) -> None:
        updater = self._updater if isinstance(self._updater, Updater) else None
        with board_of(self._group).turn():
            for key in sums:
                self._read(self._label(key), [self._values[key]])
                if updater:
                    state = _arrays_in(updater._state_of(key, self._values[key]))
                    if (count := self._read(f"state of {self._label(key)}", state)) is not None:
                        updater._count_as(self._values[key])._index_update_count[key] = count
            KVStore._apply(self, sums)
            for key in sums:
                self._write(self._label(key), [self._values[key]])
                if updater:
                    count = updater._count_as(self._values[key])._index_update_count.get(key, 0)
                    self._write(f"state of {self._label(key)}", _arrays_in(updater.states[key]), count)

    def _allreduce(self, groups: Mapping[Key, list[NDArray]]) -> None:
        raise JobError(f"a {self.type!r} store cannot sum the workers' gradients; let it update the weights.")

    def _refresh(self, keys: Sequence[Key]) -> None:
        with autograd.pause(), board_of(self._group).turn():
            for key in keys:
                self._read(self._label(key), [self._values[key]])

    def _write(self, name: str, arrays: Sequence[NDArray], count: int = 0) -> None:
        """Post some arrays, after a line that gives a number of updates and the arrays' lengths."""
        parts = [array_to_bytes(array.as_in_context(cpu()).handle, True) for array in arrays]
        header = json.dumps([count, *map(len, parts)]).encode()
        board_of(self._group).write(name, b"".join([header, b"\n", *parts]))

    def _read(self, name: str, arrays: Sequence[NDArray]) -> int | None:
        """If another worker has posted newer values, copy them into the arrays and return their number of updates."""
        if (data := board_of(self._group).read(name)) is None:
            return None
        start = data.index(b"\n") + 1
        count, *lengths = json.loads(data[:start])
        if len(lengths) != len(arrays):
            raise JobError(f"the workers differ on the {name}. Every worker must set the same optimizer.")
        for array, length in zip(arrays, lengths, strict=True):
            NDArray(array_from_bytes(data[start : start + length])).copyto(array)
            start += length
        return count


def _arrays_in(state: Any) -> list[NDArray]:
    if isinstance(state, list | tuple):
        return [array for part in state for array in _arrays_in(part)]
    return [state] if isinstance(state, NDArray) else []
