"""Linear algebra on stacks of matrices."""

from typing import TYPE_CHECKING

from mxnet.base import _missing_attribute
from mxnet.ndarray.ndarray import _operators

_functions = _operators.namespace(__name__, "_linalg_")
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.ndarray_linalg import *  # noqa: F403
else:
    __all__ = list(_functions)

__getattr__ = _missing_attribute(__name__)
