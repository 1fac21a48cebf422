"""The built-in store, for the devices of one process."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mxnet import autograd
from mxnet import ndarray as nd
from mxnet.context import Context, cpu
from mxnet.kvstore._arrays import Key, by_key, spread, total
from mxnet.kvstore._compression import TwoBitCompression
from mxnet.kvstore._interface import _check_capability, _InOneProcess, _is_distributed
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer, Updater, get_updater
from relight._engine import ArgumentError, DTypeError, ShapeError, UnsupportedError
from relight._engine.formats import Path, reading, replacing

__all__ = ["KVStore"]


class KVStore(_InOneProcess):
    """Holds an array for each key. Make one with `mx.kv.create`.

    The keys are all ints or all strs. A method takes one key with an array or a list of them, one for each device,
    or a list of keys with a list of those. Calls take effect at once, so `priority` changes nothing.
    """

    def __init__(self, name: str = "local") -> None:
        if type(self) is KVStore and _is_distributed(name):
            raise UnsupportedError(f"a KVStore serves one process. Make a {name!r} store with mx.kv.create.")
        self._type = name.lower()
        self._on_device = "device" in self._type or "nccl" in self._type
        self._values: dict[Key, NDArray] = {}
        self._updater: Any = None
        self._compression: TwoBitCompression | None = None
        self._warned: set[Key] = set()

    @property
    def type(self) -> str:
        """The name under which the store was created."""
        return self._type

    def is_capable(self, capability: str) -> bool:
        """Say that it can update weights."""
        _check_capability(capability)
        return True

    def init(self, key: Any, value: Any) -> None:
        """Store a copy of one value for each new key. In a job, that is the first worker's."""
        groups = by_key(key, value)
        self._check_new([each for each, arrays in groups.items() for _ in arrays])
        with autograd.pause():
            self._start_from(
                {each: array.copyto(array.context if self._on_device else cpu()) for each, (array,) in groups.items()}
            )

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum each key's values. The sum replaces what is stored, or is its gradient if an optimizer is set."""
        groups = self._checked(key, value)
        if "csr" in [array.stype for arrays in groups.values() for array in arrays]:
            raise DTypeError("only dense and row_sparse arrays can be pushed, not csr ones.")
        with autograd.pause():
            sums = self._sums(groups)
            if self._updater is not None:
                self._apply(sums)
                return
            for each, summed in sums.items():
                self._values[each] = summed.copy() if summed is groups[each][0] else summed

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy what is stored into `out`. With `ignore_sparse`, sparse arrays are left for `row_sparse_pull`."""
        with autograd.pause():
            for each, targets in self._checked(key, out).items():
                wanted = [target for target in targets if target.stype == "default" or not ignore_sparse]
                if len(wanted) < len(targets) and each not in self._warned:
                    self._warned.add(each)
                    logging.getLogger(__name__).warning(
                        "pull leaves the sparse arrays of key %r alone; use row_sparse_pull or Module.prepare.", each
                    )
                spread(self._values[each], wanted)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Do `init`, and then `pull`."""
        self.init(key, value)
        self.pull(key, out, priority)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Do `push`, and then `pull` into `out`, or else into the values themselves."""
        if out is not None:
            self._checked(key, out)  # Before the push changes anything.
        self.push(key, value, priority)
        self.pull(key, value if out is None else out, priority)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Fill row_sparse arrays with some rows of row_sparse values.

        `row_ids` is laid out as `out` is, or is one array for all. Ids may repeat, and come in any order and shape.
        """
        groups = self._checked(key, out)
        if isinstance(row_ids, list | tuple) and len(row_ids) == 1 and isinstance(row_ids[0], NDArray):
            (row_ids,) = row_ids
        if isinstance(row_ids, NDArray):
            wanted = {each: [row_ids] * len(targets) for each, targets in groups.items()}
        else:
            wanted = by_key(key, row_ids)
        for each, targets in groups.items():
            if len(wanted.get(each, ())) != len(targets):
                raise AssertionError(f"the {len(targets)} arrays of key {each!r} need as many arrays of row_ids.")
            if any(array.stype != "row_sparse" for array in (self._values[each], *targets)):
                raise DTypeError(f"row_sparse_pull needs both the value of key {each!r} and out to be row_sparse.")
        with autograd.pause():
            for each, targets in groups.items():
                stored = self._values[each]
                for target, rows in zip(targets, wanted[each], strict=True):
                    nd.sparse.retain(stored, rows.as_in_context(stored.context)).copyto(target)

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Round pushed gradients as `{"type": "2bit", "threshold": 0.5}` says, and carry the error into later ones."""
        if "device" not in self._type:
            raise UnsupportedError(
                f"gradient compression needs a 'device' or 'dist_sync' store, but this one is {self._type!r}."
            )
        self._compression = TwoBitCompression(compression_params)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on take pushed values as gradients, with which the optimizer updates the stored weights."""
        self._set_updater(get_updater(optimizer))

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Save the optimizer's states, and with `dump_optimizer` its settings too."""
        contents = self._optimizer_updater().get_states(dump_optimizer)
        with replacing(fname) as file:
            file.write(contents)

    def load_optimizer_states(self, fname: Path) -> None:
        """Load what `save_optimizer_states` saved."""
        updater = self._optimizer_updater()
        with reading(fname) as file:
            updater.set_states(file.read())

    # Private names that programs use.

    def _set_updater(self, updater: Callable[[Any, NDArray, NDArray], object]) -> None:
        """Have each push call `updater(key, pushed, stored)`. As in MXNet, a str key arrives as bytes."""
        self._updater = updater

    def _barrier(self) -> None:
        """Wait for the other workers, of which there are none."""

    # For a Trainer or a Module, whose first replica of a weight serves as the stored value.

    def _borrow(self, key: Key, array: NDArray) -> None:
        self._values[key] = array

    def _forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._values.pop(key, None)

    # What the store of a job does together with its other workers.

    def _on_any_worker(self, action: str, flags: Sequence[bool]) -> list[bool]:
        return list(flags)

    def _start_from(self, values: Mapping[Key, NDArray]) -> None:
        """Keep these very arrays, after giving them the first worker's values."""
        self._values.update(values)

    def _sums(self, groups: Mapping[Key, list[NDArray]]) -> dict[Key, NDArray]:
        return {
            key: total(terms if self._compression is None else self._compression(key, terms), self._home(key, terms))
            for key, terms in groups.items()
        }

    def _apply(self, sums: Mapping[Key, NDArray]) -> None:
        if type(self._updater) is Updater:  # All at once, so that it can fuse the updates.
            self._updater(list(sums), list(sums.values()), [self._values[key] for key in sums])
            return
        for key, summed in sums.items():
            self._updater(key.encode() if isinstance(key, str) else key, summed, self._values[key])

    def _check_new(self, keys: Iterable[Key]) -> None:
        added: set[Key] = set()
        for key in keys:
            if key in self._values or key in added:
                raise ArgumentError(f"the key {key!r} is initialized twice; init and broadcast take each key once.")
            other = next(iter(self._values or added), key)
            if isinstance(key, str) != isinstance(other, str):
                raise ArgumentError(f"a store's keys must be all ints or all strs, not {other!r} and {key!r}.")
            added.add(key)

    def _checked(self, keys: Any, arrays: Any) -> dict[Key, list[NDArray]]:
        groups = by_key(keys, arrays)
        for key, group in groups.items():
            if key not in self._values:
                raise ArgumentError(f"the key {key!r} is not in the store; give it a value with init first.")
            shape = self._values[key].shape
            for array in group:
                if array.shape != shape:
                    raise ShapeError(f"the key {key!r} has shape {shape}, not {array.shape}.")
        return groups

    def _home(self, key: Key, terms: Sequence[NDArray]) -> Context:
        """Return where a key is summed. A 'device' store moves its value to the GPU that first sends a term."""
        stored = self._values[key]
        if self._on_device and terms[0].handle.spec.device.is_gpu and not stored.handle.spec.device.is_gpu:
            stored = self._values[key] = stored.as_in_context(terms[0].context)
        return stored.context

    def _optimizer_updater(self) -> Updater:
        if not hasattr(self._updater, "get_states"):
            raise AssertionError("this store has no optimizer, and so no states; call set_optimizer first.")
        return self._updater
