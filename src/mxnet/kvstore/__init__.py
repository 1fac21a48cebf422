"""Stores through which devices and workers share weights and sum their gradients. Also known as `mx.kv`."""

from mxnet.base import _missing_attribute
from mxnet.kvstore import base, kvstore, kvstore_server
from mxnet.kvstore.base import KVStoreBase, create
from mxnet.kvstore.kvstore import KVStore
from mxnet.kvstore.kvstore_server import KVStoreServer

__all__ = ["KVStore", "KVStoreBase", "KVStoreServer", "create"]
__getattr__ = _missing_attribute(__name__)
