"""Symbols that draw random numbers whenever they run."""

from typing import TYPE_CHECKING, Any

from mxnet._samplers import Samplers
from mxnet.base import _missing_attribute
from mxnet.symbol.symbol import Symbol, _apply, _operators

_samplers = Samplers(_apply, Symbol, default_shape=None)
_functions = _operators.namespace(__name__, "_random_") | _samplers.namespace()
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.symbol_random import *  # noqa: F403
else:
    __all__ = list(_functions)
__getattr__ = _missing_attribute(__name__)


def multinomial(data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any) -> Symbol:
    """Draw indices as `mx.nd.random.multinomial` does, except that `get_prob` is on by default."""
    return _samplers.multinomial(data, shape, get_prob, dtype=dtype, **kwargs)
