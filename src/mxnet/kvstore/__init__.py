"""Stores through which devices share weights and sum their gradients. Also known as `mx.kv`."""

from mxnet.base import _missing_attribute
from mxnet.kvstore import base, kvstore
from mxnet.kvstore.base import KVStoreBase, create
from mxnet.kvstore.kvstore import KVStore

__all__ = ["KVStore", "KVStoreBase", "create"]
__getattr__ = _missing_attribute(__name__)
