"""The functions that serve both arrays and symbols, one family to a module. This package exports them all."""

from typing import TYPE_CHECKING, Any

from mxnet.numpy._calls import exported
from mxnet.numpy._functions import creation, elementwise, joining, products, reductions, searching, shapes, statistics

_functions = exported(creation, elementwise, joining, products, reductions, searching, shapes, statistics)
globals().update(_functions)
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
