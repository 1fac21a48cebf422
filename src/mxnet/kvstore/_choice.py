"""Which store a training loop uses, and whether the optimizer runs in it."""

import math
import os
from collections.abc import Iterable, Sequence

from mxnet.kvstore._interface import KVStoreBase, _is_distributed
from mxnet.kvstore.base import create
from mxnet.kvstore.kvstore import KVStore

#: A 'local' store updates on the CPU, which is too slow for a weight with more elements than this.
_LARGE = 2**24


def for_dense_weights(
    kvstore: str | KVStoreBase | None, num_devices: int, shapes: Iterable[Sequence[int]]
) -> tuple[KVStoreBase | None, bool]:
    """Return the store, unless one device needs none, and whether it should update the weights."""
    if not isinstance(kvstore, str | KVStoreBase | None):
        raise TypeError(f"kvstore must be a store, the name of one, or None, not {type(kvstore).__name__}.")
    if kvstore is None or (isinstance(kvstore, str) and num_devices == 1 and not _is_distributed(kvstore)):
        return None, False
    store = create(kvstore) if isinstance(kvstore, str) else kvstore
    too_large = kvstore == "local" and any(math.prod(shape) > _LARGE for shape in shapes)
    wanted = os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0"
    return store, wanted and not too_large and bool(store.is_capable(KVStoreBase.OPTIMIZER))


def for_sparse_weights(kvstore: str | KVStoreBase | None) -> KVStore:
    """Return the store, which always updates the weights: devices fetch from it the rows that they need."""
    store = create(kvstore) if isinstance(kvstore, str) else kvstore
    if not isinstance(store, KVStore):
        raise TypeError(f"row_sparse weights need a built-in store, such as 'local' or 'device', not {kvstore!r}.")
    return store
