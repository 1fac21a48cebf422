"""A module's parameters, as users see them."""

import warnings
from collections.abc import Mapping
from typing import Any

from mxnet import ndarray as nd
from mxnet.context import cpu
from mxnet.initializer import InitDesc
from mxnet.kvstore import KVStore
from mxnet.module._checkpoints import Params
from mxnet.module.executor_group import DataParallelExecutorGroup
from mxnet.ndarray import NDArray
from relight._engine import ShapeError

_Given = Mapping[str, NDArray] | None


class Parameters:
    """Copies, on the CPU, of the arrays that executors compute with. Modules that share those arrays share this."""

    def __init__(self) -> None:
        self.arguments: Any = None
        self.states: Any = None
        #: Whether the executors' arrays have changed since they were copied.
        self.dirty = False
        #: The store in which the weights are updated, if it is one of ours.
        self.store: KVStore | None = None
        #: The row_sparse weights that it holds, and those of them that have changed since any rows were pulled.
        self._sparse: set[str] = set()
        self.stale: set[str] = set()

    def allocate(self, group: DataParallelExecutorGroup) -> None:
        """Make room for a copy of each of a group's parameters."""
        self.arguments, self.states = (
            {name: nd.zeros(first.shape, cpu(), first.dtype, first.stype) for name, (first, *_) in kind.items()}
            for kind in _replicas(group)
        )

    def restore(self, group: DataParallelExecutorGroup) -> None:
        """Give a new group the values that were loaded, or that an earlier one had."""
        group.set_params(self.arguments, self.states)
        known = self.arguments.keys() | self.states.keys()
        if absent := [n for n in (*group.param_names, *group.aux_names) if n not in known and not n.endswith("label")]:
            warnings.warn(f"no values were loaded for {absent!r:.500}, which are left as zeros.", stacklevel=3)
        self._publish(group, self.arguments)

    def fill(
        self, group: DataParallelExecutorGroup, initializer: Any, arguments: _Given, states: _Given, allow_missing: bool
    ) -> None:
        """Copy in the given values, and initialise the rest if there is an initializer."""
        kinds = list(zip(_replicas(group), (arguments, states), strict=True))
        for replicas, given in kinds:
            _check(replicas, given or {}, complete=not allow_missing and (given is not None or initializer is None))
        attrs = group.symbol.attr_dict() if initializer is not None else {}
        filled: tuple[Params, Params] = {}, {}
        for (replicas, given), copies, done in zip(kinds, (self.arguments, self.states), filled, strict=True):
            for name, (first, *_) in sorted(replicas.items()):
                if (value := (given or {}).get(name)) is None and initializer is None:
                    continue
                if name not in copies:
                    copies[name] = nd.zeros(first.shape, cpu(), first.dtype, first.stype)
                if value is None:
                    initializer(InitDesc(name, attrs.get(name)), copies[name])
                elif value is not copies[name]:
                    copies[name][...] = value
                done[name] = copies[name]
        group.set_params(*filled)
        self._publish(group, filled[0])
        if sum(map(len, filled)) == len(self.arguments) + len(self.states):  # No copy is left behind its replicas.
            self.dirty = False

    def read(self, group: DataParallelExecutorGroup) -> None:
        """Bring the copies up to date."""
        self.pull(group, dict.fromkeys(self._sparse))
        group.get_params(self.arguments, self.states)
        self.dirty = False

    def keep_in(self, store: Any, group: DataParallelExecutorGroup) -> None:
        """Note the store in which the weights are updated from now on, or `None`."""
        self.store = store if isinstance(store, KVStore) else None
        replicas = _replicas(group)[0] if self.store else {}
        self._sparse, self.stale = {name for name in replicas if replicas[name][0].stype == "row_sparse"}, set()
        self._publish(group, replicas.keys() - self._sparse)

    def mark_updated(self) -> None:
        """Note that an optimizer has changed the weights."""
        self.dirty, self.stale = True, self._sparse.copy()

    def pull(self, group: DataParallelExecutorGroup, rows: Mapping[str, NDArray | None]) -> None:
        """Fetch some rows, or with `None` all rows, of weights that the store holds. The others are always whole."""
        for name in self._sparse.intersection(rows, group.param_names):
            assert self.store is not None
            replicas = group.param_arrays[group.param_names.index(name)]
            if rows[name] is None:
                self.store.pull(name, out=replicas, ignore_sparse=False)
            else:
                self.store.row_sparse_pull(name, replicas, row_ids=rows[name])
            self.stale.discard(name)

    def _publish(self, group: DataParallelExecutorGroup, names: Any) -> None:
        """Tell the store of values that did not come from it, or its next update would undo them."""
        if self.store is not None:
            replicas = _replicas(group)[0]
            for name in names:
                # A dense weight is updated where its first replica lies. A sparse one's replicas come to lack rows.
                first = replicas[name][0]
                self.store._borrow(name, first.copyto(cpu()) if name in self._sparse else first)


def _replicas(group: DataParallelExecutorGroup) -> tuple[dict[str, list[NDArray]], dict[str, list[NDArray]]]:
    arguments = dict(zip(group.param_names, group.param_arrays, strict=True))
    return arguments, dict(zip(group.aux_names, group.aux_arrays, strict=True))


def _check(replicas: Mapping[str, list[NDArray]], given: Mapping[str, NDArray], complete: bool) -> None:
    """Raise before anything is overwritten."""
    if complete and (missing := [name for name in replicas if name not in given]):
        raise RuntimeError(f"no value was given for {', '.join(missing):.500}; allow_missing=True allows that.")
    for name, (first, *_) in replicas.items():
        if name in given and given[name].shape != first.shape:
            raise ShapeError(f"{name} has shape {first.shape}, but its given value has shape {given[name].shape}.")
