"""Applying an optimizer to the replicas of a module's parameters. Programs import the functions from `mx.model`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from mxnet.kvstore import KVStore
from mxnet.kvstore._choice import for_dense_weights
from mxnet.ndarray import NDArray
from mxnet.optimizer import Updater

#: A list of replicas for each parameter. One that is not learned has `None` for its gradients.
_Replicas = Sequence[Sequence[Any]]


class StateKeys:
    """The keys under which an optimizer knows the parameters. Modules that share an optimizer share these.

    A store's optimizer knows them by name. Otherwise replica `k` of parameter `i` is `i * replicas + k`.
    """

    def __init__(self, names: Sequence[str], learned: Sequence[str], replicas: int, by_name: bool) -> None:
        self.names, self._learned = list(names), set(learned)
        self._replicas, self._by_name = 1 if by_name else replicas, by_name
        #: Whether the states come from a file, which may have been saved on another number of contexts.
        self.foreign = False

    def idx2name(self) -> dict[int | str, str]:
        """Return the name behind each number."""
        return self._numbered(self._replicas)

    def arranged(self, names: Sequence[str], replicas: _Replicas) -> _Replicas:
        """Put one module's arrays in our order. A bucket may list its parameters in another, or lack some."""
        if names == self.names:
            return replicas
        named = dict(zip(names, replicas, strict=True))
        self.names += [name for name in names if name not in self.names]
        return [named.get(name, [None]) for name in self.names]

    def adopt(self, updater: Updater) -> None:
        """File loaded states under our keys. Left as they are, they would be ignored, or go to the wrong weights."""
        self.foreign, states = False, updater.states
        if all(isinstance(key, str) for key in states):
            found: Mapping[Any, Any] = states
        else:
            replicas = len(states) // max(len(self._learned), 1)
            theirs = {key: name for key, name in self._numbered(replicas).items() if name in self._learned}
            if theirs.keys() != states.keys() or (replicas == self._replicas and not self._by_name):
                return
            found = {name: states[key] for key, name in theirs.items()}
        ours = {name: name for name in found} if self._by_name else self.idx2name()
        updater.states = {key: copy.deepcopy(found[name]) for key, name in ours.items() if name in found}
        updater.states_synced = dict.fromkeys(updater.states, False)

    def _numbered(self, replicas: int) -> dict[int | str, str]:
        return dict(enumerate(name for name in self.names for _ in range(replicas)))


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Mapping[str, NDArray]) -> tuple[Any, bool]:
    return for_dense_weights(kvstore, num_device, [array.shape for array in arg_params.values()])


def batches_per_update(store: Any) -> int:
    """Return how many batches' gradients a store sums. As in MXNet, it depends on the store's name."""
    return store.num_workers if store is not None and "dist" in store.type and "_sync" in store.type else 1


def _initialize_kvstore(
    kvstore: Any,
    param_arrays: _Replicas,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    named = dict(zip(param_names, param_arrays, strict=True))
    if isinstance(kvstore, KVStore) and kvstore.num_workers > 1:
        # Wherever the weights are updated, they must start from the first worker's.
        kvstore.init(list(named), [arg_params[name].tostype(replicas[0].stype) for name, replicas in named.items()])
        kvstore.pull(list(named), [[arg_params[name], *named[name]] for name in named], ignore_sparse=False)
        return
    for name, replicas in named.items():
        if not hasattr(kvstore, "init") or (update_on_kvstore and replicas[0].stype == "default"):
            kvstore.broadcast(name, arg_params[name], out=replicas)
        else:
            kvstore.init(name, arg_params[name].tostype(replicas[0].stype))


def _update_params_on_kvstore(
    param_arrays: _Replicas, grad_arrays: _Replicas, kvstore: Any, param_names: Sequence[str]
) -> None:
    due = [row for row in zip(param_names, param_arrays, grad_arrays, strict=True) if row[2][0] is not None]
    if dense := [row for row in due if row[1][0].stype == "default"]:
        names, weights, grads = map(list, zip(*dense, strict=True))
        kvstore.pushpull(names, grads, out=weights)
    for name, replicas, parts in due:
        if replicas[0].stype != "default":  # Its rows are pulled when a batch needs them.
            kvstore.push(name, parts)


def _update_params(
    param_arrays: _Replicas,
    grad_arrays: _Replicas,
    updater: Any,
    num_device: int,
    kvstore: Any = None,
    param_names: Sequence[str] = (),
) -> None:
    due = [index for index, grads in enumerate(grad_arrays) if grads[0] is not None]
    if kvstore:
        kvstore._allreduce({param_names[index]: list(grad_arrays[index]) for index in due})
    if not due:
        return
    for replica in range(num_device):
        keys = [index * num_device + replica for index in due]
        updater(keys, [grad_arrays[index][replica] for index in due], [param_arrays[index][replica] for index in due])
