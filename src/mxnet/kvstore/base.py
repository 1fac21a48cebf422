"""Making a store by its name, and the base class of custom stores."""

import warnings
from typing import Any

from mxnet import autograd
from mxnet.kvstore._arrays import by_key, spread, total
from mxnet.kvstore._interface import (
    KVStoreBase,
    _check_capability,
    _factory,
    _InOneProcess,
    _is_asynchronous,
    _is_distributed,
)
from mxnet.kvstore.kvstore import KVStore

__all__ = ["KVStoreBase", "create"]


@KVStoreBase.register
class TestStore(_InOneProcess):
    """The least that a custom store can be: it sums and copies, and keeps nothing."""

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Copy `value` into `out`."""
        self.pushpull(key, value, out, priority)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sum the values into `out`, or else into the values themselves."""
        targets = by_key(key, value if out is None else out)
        with autograd.pause():
            for each, terms in by_key(key, value).items():
                spread(total(terms, terms[0].context), targets[each])

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Say that it cannot update weights."""
        _check_capability(capability)
        return False

    @property
    def type(self) -> str:
        """Always "teststore"."""
        return "teststore"


def create(name: str = "local") -> KVStoreBase:
    """Make a key-value store, which sums gradients over devices or workers.

    `gluon.Trainer` and `Module.fit` take the same names as their `kvstore`, and make the store themselves.

    Args:
        name: `"local"` sums on the CPU, and `"device"` and `"nccl"` sum where the gradients are. `"dist_sync"` and
            `"dist_device_sync"` then also sum over the workers of a job, which the first such store joins. With
            `"dist_async"` each worker updates alone. The name of a registered class makes one of that class.

    Example:
        >>> import mxnet as mx
        >>> store, total = mx.kv.create("local"), mx.nd.zeros(2)
        >>> store.init("weight", total)
        >>> store.push("weight", [mx.nd.ones(2, mx.cpu(number)) for number in range(3)])
        >>> store.pull("weight", out=total)
        >>> print(total.asnumpy())
        [3. 3.]
    """
    if not isinstance(name, str):
        raise TypeError(f"the name of a kvstore must be a str, not {type(name).__name__}.")
    if name.lower() in KVStoreBase.kv_registry:
        return _factory.create(name)
    if name.lower() in ("horovod", "byteps"):
        warnings.warn(
            f"no kvstore is registered as {name!r}, so it serves this process alone, as in MXNet 1.9.1. "
            "To train in several processes, use 'dist_sync'.",
            stacklevel=2,
        )
    if not _is_distributed(name):
        return KVStore(name)
    # They are slow to import.
    from mxnet.kvstore._asynchronous import AsynchronousKVStore
    from mxnet.kvstore._distributed import DistributedKVStore

    return AsynchronousKVStore(name) if _is_asynchronous(name) else DistributedKVStore(name)
