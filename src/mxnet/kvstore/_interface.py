"""The interface of stores, and their registry."""

import builtins
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from mxnet.kvstore._arrays import Key
from mxnet.ndarray import NDArray
from mxnet.registry import _Class, _Factory
from relight._engine.formats import Path

if TYPE_CHECKING:
    from mxnet.optimizer import Optimizer


class KVStoreBase:
    """What a store must offer to serve a Trainer. `priority` is a hint about which keys are needed first."""

    __module__ = "mxnet.kvstore.base"

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, builtins.type]]

    @staticmethod
    def register(klass: _Class) -> _Class:
        """Let `create` make a subclass by its name, in any case."""
        return _factory.register(klass)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Copy the first worker's `value` into every worker's `out`."""
        raise self._lacks("broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sum the values of all devices and workers into `out`, or else into the values themselves."""
        raise self._lacks("pushpull")

    def is_capable(self, capability: str) -> bool:
        """Say whether the store has a capability. The only one is `OPTIMIZER`: it can update weights itself."""
        raise self._lacks("is_capable")

    def set_optimizer(self, optimizer: "Optimizer") -> None:
        """From now on take pushed values as gradients, with which the optimizer updates the stored weights."""
        raise self._lacks("set_optimizer")

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Save the optimizer's states, and with `dump_optimizer` its settings too."""
        raise self._lacks("save_optimizer_states")

    def load_optimizer_states(self, fname: Path) -> None:
        """Load what `save_optimizer_states` saved."""
        raise self._lacks("load_optimizer_states")

    @property
    def type(self) -> str:
        """The name under which the store was created."""
        raise self._lacks("type")

    @property
    def rank(self) -> int:
        """This worker's number, from 0."""
        raise self._lacks("rank")

    @property
    def num_workers(self) -> int:
        """The number of processes that share the store."""
        raise self._lacks("num_workers")

    def _allreduce(self, groups: Mapping[Key, list[NDArray]]) -> None:
        """Replace all of a step's gradients with their sums."""
        for position, (key, grads) in enumerate(groups.items()):
            if grads[0].stype != "default" and hasattr(self, "push") and hasattr(self, "pull"):
                self.push(key, grads, priority=-position)
                self.pull(key, grads, priority=-position, ignore_sparse=False)
            else:
                self.pushpull(key, grads, priority=-position)

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}.")


_factory = _Factory(KVStoreBase, "kvstore")
KVStoreBase.kv_registry = _factory.classes


class _InOneProcess(KVStoreBase):
    @property
    def rank(self) -> int:
        """Always 0."""
        return 0

    @property
    def num_workers(self) -> int:
        """Always 1."""
        return 1


def _check_capability(capability: str) -> None:
    if capability.lower() != KVStoreBase.OPTIMIZER:
        raise ValueError(f"the only capability of a store is {KVStoreBase.OPTIMIZER!r}, not {capability!r}.")


def _is_distributed(name: str) -> bool:
    return "dist" in name.lower()


def _is_asynchronous(name: str) -> bool:
    return _is_distributed(name) and "async" in name.lower()
