"""Arrays, and operators that run at once. Also known as `mx.nd`."""

import typing as _typing

from mxnet.base import _missing_attribute
from mxnet.ndarray import _functions, _internal, contrib, image, linalg, ndarray, op, random, sparse
from mxnet.ndarray._cached_op import CachedOp
from mxnet.ndarray._functions import *
from mxnet.ndarray.ndarray import _DTYPE_MX_TO_NP, _DTYPE_NP_TO_MX, _STORAGE_TYPE_STR_TO_ID, NDArray
from mxnet.ndarray.op import *
from mxnet.ndarray.utils import load, load_frombuffer, save

if _typing.TYPE_CHECKING:
    from mxnet._stubs.ndarray import *

# MXNet defines these beside the class, and programs import them from there.
vars(ndarray).update({name: getattr(_functions, name) for name in _functions.__all__})

__getattr__ = _missing_attribute(__name__)
