"""Arrays, and operators that run at once. Also known as `mx.nd`."""

from typing import TYPE_CHECKING, Any

from mxnet.ndarray import _internal, contrib, image, op
from mxnet.ndarray._cached_op import CachedOp
from mxnet.ndarray._functions import *
from mxnet.ndarray.ndarray import _DTYPE_MX_TO_NP, _DTYPE_NP_TO_MX, NDArray
from mxnet.ndarray.op import *
from mxnet.ndarray.utils import load, load_frombuffer, save

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
